import json
import runpy
from pathlib import Path

import pytest

import fedbus
from fedbus.planning import make_plan
from fedbus.studies.design import Design
from support import command, shared, table

STUDIES = Path(__file__).parents[2] / "examples/studies"
OURS = """
title = "<b>Mine</b>"
seeds = 2
set = { rounds = 2, privacy.unit = "off", fairness.attributes = "venue", fairness.every = 2 }
cases.one = { files = ["rows.csv"], split = 5, attack = "label-flip:1" }
plans."<i>$few$".set = { selection = "projection", roster_size = 3 }
plans.oracle.honest_only = true
"""


@pytest.mark.slow
def test_a_study_compares_plans_over_seeds_and_draws_them(tmp_path):
    table("rows", 1200).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "study.toml").write_text(OURS)
    done = command("study", tmp_path / "study.toml", "--out", tmp_path / "out")
    assert done.code == 0, done.err
    runs = json.loads((tmp_path / "out/study.json").read_text())["runs"]
    assert [(run["seed"], len(run["picks"])) for run in runs] == [(0, 5), (1, 5), (0, 4), (1, 4)]
    assert runs[0]["curve"] != runs[1]["curve"]
    page = (tmp_path / "out/study.html").read_text()
    assert page.count("<svg") == 5
    assert "&lt;i&gt;$few$</text>" in page
    assert "<i>" not in page and "<b>" not in page


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (OURS.replace("rounds", "ronds"), "unknown plan key 'ronds'"),
        (OURS.replace("split", "splits"), "cases.one.splits"),
        (OURS, "has no rows.csv"),
    ],
)
def test_a_slip_is_named_before_any_job_runs(tmp_path, text, cause):
    (tmp_path / "study.toml").write_text(text)
    done = command("study", tmp_path / "study.toml", "--out", tmp_path / "out")
    assert (done.code, cause in done.err) == (2, True)


@pytest.mark.parametrize("file", sorted(STUDIES.glob("*.toml")), ids=lambda file: file.stem)
def test_every_shipped_plan_is_valid(file):
    design = Design.read(file, quick=False)
    assert all(make_plan(None, design.keys(c, p)) for c in design.cases for p in design.plans)


@pytest.mark.slow
def test_the_quick_forms_run(tmp_path):
    runpy.run_path(str(STUDIES / "prepare.py"))["prepare"](shared("data"), tmp_path)
    fairness = fedbus.study(STUDIES / "fairness.toml", tmp_path, quick=True)
    assert all(run.fairness[-1].f_g and run.fairness[-1].f_o for run in fairness.runs)
    selection = fedbus.study(STUDIES / "selection.toml", tmp_path, quick=True)
    assert all(sum(run.picks.values()) == 12 for run in selection.runs)
