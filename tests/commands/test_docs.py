import re
import subprocess
import sys

import pytest
import typer
import yaml

import fedbus
import reference
from fedbus import cli
from fedbus.planning import make_plan
from fedbus.runtime.service import SERVICES
from fedbus.studies.design import Design
from local_stack import ROOT
from manual import PAGES, blocks, fedbus_commands, shell_lines

FEDBUS = typer.main.get_command(cli.app)


def test_the_event_reference_is_current():
    for name, text in reference.pages().items():
        assert (ROOT / "docs" / name).read_text() == text, "run scripts/reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, _, anchor in re.findall(r"\]\(([\w/.-]+)(#([\w-]+))?\)", page.read_text()):
        text = (page.parent / file).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]


def chosen(words):
    """The command that the first words name, and the rest."""
    command = FEDBUS
    while words and hasattr(command, "commands") and not words[0].startswith("-"):
        command, words = command.commands[words[0]], words[1:]
    return command, words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_is_one_that_exists(page):
    """tests/network/test_manual.py and test_tutorial.py run them."""
    for words, _ in fedbus_commands(page):
        command, arguments = chosen(words)
        assert command.make_context("fedbus", arguments).command.callback, words
    for mention in re.findall(r"`fedbus ([^`]+)`", page.read_text()):
        if not re.search(r" v\d", mention):  # That is the title of something signed.
            command, _ = chosen(mention.split())
            options = {o for p in command.params for o in (*p.opts, *p.secondary_opts)}
            assert set(re.findall(r"--[a-z-]+", mention)) <= options | {"--help"}, mention
    for line in shell_lines(page):
        for path in re.findall(r"\b(?:scripts|benchmarks|examples)/[\w/.-]+", line):
            assert (ROOT / path).exists(), line


def test_every_file_that_is_shown_is_read(tmp_path):
    readers = {
        "docs/plans.md": lambda file: make_plan(file, {}),
        "docs/exchange.md": fedbus.StandingPolicy.read,
        "docs/fairness.md": lambda file: Design.read(file, quick=True),
    }
    for page, read in readers.items():
        (file := tmp_path / "shown.toml").write_text(blocks(page, "toml")[0])
        assert read(file)


@pytest.mark.slow
def test_every_benchmark_loads_and_each_table_has_its_place():
    names = ", ".join(path.stem for path in (ROOT / "benchmarks").glob("*.py"))
    script = f"import {names}; print(*speed.TABLES); print(*scale.TABLES); print(*gpu.TABLES)"
    found = subprocess.check_output(
        [sys.executable, "-c", script], cwd=ROOT / "benchmarks", text=True
    )
    for page, tables in zip(("speed", "scale", "gpu"), found.splitlines(), strict=True):
        text = (ROOT / "docs" / f"{page}.md").read_text()
        assert re.findall(r"<!-- ([\w-]+) -->\n\n\|", text) == tables.split()


def test_every_alert_has_a_runbook_entry():
    (group,) = yaml.safe_load((ROOT / "infra/observability/alerts.yml").read_text())["groups"]
    entries = re.findall(r"^## (\w+)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert [rule["alert"] for rule in group["rules"]] == entries


def test_compose_runs_every_service_with_only_its_own_secrets():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    for role in SERVICES:
        assert services[role]["command"] == ["fedbus", "service", role]
        assert {volume.split(":")[0] for volume in services[role]["volumes"]} <= {role, "blobs"}
