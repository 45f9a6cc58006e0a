"""The manual's commands, run as they are written on synthetic files of the names that they use.

`join` is run by the tutorial and `demo` by test_installing.py. Attacks, studies and networks take
long, so here they are only parsed, by tests/commands/test_docs.py.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import fedbus
from fedbus import rules
from fedbus.rules import ballot
from manual import blocks, fedbus_commands
from support import command, table

pytestmark = pytest.mark.slow


def run(page, *wanted, **placeholders):
    """Those of the page's commands that begin so, in its order. Gives what the last one printed."""
    shown = [c for c in fedbus_commands(page) if " ".join(c[0]).startswith(wanted)]
    assert all(any(" ".join(words).startswith(w) for words, _ in shown) for w in wanted)
    for words, output in shown:
        arguments = []
        for word in words:
            arguments += (
                sorted(Path().glob(word)) if "*" in word else [placeholders.get(word, word)]
            )
        done = command(*arguments)
        assert done.code == 0, (words, done.err)
        if output:
            Path(output).write_text(done.out)
    return done.out


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a", "b", "c", "public", "reference", "exchange-1", "exchange-2", "exchange-3"):
        table(name).to_csv(f"{name}.csv", index=False)
    table("new", 20).rename_axis("account").to_csv("new-accounts.csv")


def test_on_files():
    assert "The log verifies" in run("README.md", "simulate", "predict", "audit")
    assert "contribution" in run("docs/fairness.md", "simulate").lower()
    assert run("docs/privacy.md", "privacy").strip() in "".join(blocks("docs/privacy.md", "sh"))

    assert command("generate", "month").code == 0
    shutil.copytree("month/exchange-1", ".", dirs_exist_ok=True)
    assert run("README.md", "features") == run("docs/features.md", "features") != ""


def test_in_python():
    names = {"frame_a": table("a"), "frame_b": table("b"), "new_frame": table("new", 20)}
    exec(blocks("docs/simulate.md", "python")[0], names)
    assert len(names["scores"]) == len(names["table"]) == len(names["reasons"]) == 20
    (call,) = blocks("docs/poisoning.md", "python")
    assert eval(call, {"fedbus": fedbus, "matrix": np.ones((3, 2))}).tolist() == [1, 1]


def test_in_a_federation(own_server, monkeypatch):
    monkeypatch.setenv("FEDERATED_HOME", str(own_server.home))
    members = [own_server.member(name) for name in "abc"]
    job = run("docs/operating.md", "admit", "job init", "job start").split()[0]
    own_server.finish(members, job)
    assert job in run("docs/operating.md", "job status")
    assert "/console/enter" in run("docs/console.md", "console")

    invitation = own_server.invite("member")[1]
    run("docs/secure-aggregation.md", "key", INVITATION=invitation)
    assert command("audit", "receipts").code == 0
    shutil.copy("member/state/checkpoint", "checkpoint")
    run("docs/auditor.md", "audit receipts", THEIRS="checkpoint")
    invitation = own_server.console.invite("auditor", 0, auditor=True)
    run("docs/auditor.md", "audit tail", "audit export", INVITATION=invitation, JOB=job)
    Path("names").write_text(own_server.console.pseudonyms())
    run("docs/auditor.md", "audit verify", CHECKPOINT="checkpoint", NAMES="names")
    assert "extends" in run("docs/auditor.md", "audit prove", "audit check")
    assert "replay to the same" in run("docs/auditor.md", "audit replay", KEY="run/audit.pub")


def test_the_rule_that_the_architecture_page_adds(monkeypatch):
    monkeypatch.setitem(rules.RULES, "midrange", None)
    exec(blocks("docs/architecture.md", "python")[-1], vars(rules) | vars(ballot))
    assert fedbus.aggregate([[0, 1], [4, 1], [1, 7]], "midrange").tolist() == [2, 4]
