import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import fedbus
from fedbus.planning import make_plan
from support import command, table

MEMBERS = ("alpha", "beta", "gamma")


@pytest.fixture
def simulate(run, tmp_path):
    inputs = run.parent

    def simulate(*arguments, files=None, public=True):
        files = files or [inputs / f"{name}.csv" for name in MEMBERS]
        fixed = ["--set", "rounds=3", "--out", tmp_path / "out"]
        fixed += ["--public", inputs / "public.csv"] * public
        return command("simulate", *files, *fixed, *arguments)

    return simulate


def test_a_run_writes_its_folder_and_reports_what_its_saved_models_score(run):
    result = json.loads((run / "result.json").read_text())
    assert sorted(path.name for path in run.iterdir()) == [
        *("audit.jsonl", "audit.pub", "blobs", "members", "report.html", "result.json")
    ]
    assert 2.999 < result["epsilon"] <= 3
    assert (result["rounds"], result["picks"]) == (3, dict.fromkeys(MEMBERS, 3))
    test = table("test")
    for name in MEMBERS:
        printed = command("predict", run / "members" / name, run.parent / "test.csv").out
        measured = average_precision_score(test.label, pd.read_csv(io.StringIO(printed)).score)
        assert measured == pytest.approx(result["members"][name]["scores"]["federated"])
        assert measured > 0.85


def test_the_command_and_data_frames_agree_and_show_a_table(simulate, run, tmp_path):
    done = simulate("--test", run.parent / "test.csv", "--seed", 4711)
    assert done.code == 0
    assert "round 3 of 3" in done.err
    for text in ("alone", "federated", "pooled", "3.00", "Excluded: Nobody", "The log verifies"):
        assert text in done.out

    frames = {name: table(name) for name in MEMBERS}
    options = {"set": {"rounds": 3}, "seed": 4711, "out": tmp_path / "frames"}
    result = fedbus.simulate(frames, public=table("public"), test=table("test"), **options)
    assert (
        result.model_dump()["mean"]
        == json.loads((tmp_path / "out/result.json").read_text())["mean"]
    )


def test_a_seed_is_in_no_event_and_the_result_says_what_it_costs(run):
    entries = [json.loads(line) for line in (run / "audit.jsonl").open()]
    numbers = []
    json.loads(json.dumps(entries), parse_int=numbers.append)
    assert "4711" not in numbers
    for name in ("result.json", "report.html"):
        assert "protects nothing" in (run / name).read_text()


@pytest.mark.slow
def test_without_a_seed_the_noise_is_fresh_and_a_second_run_replaces_only_its_own(
    simulate, tmp_path
):
    out, models = tmp_path / "out", []
    for _ in range(2):
        result = json.loads(simulate("--json").out)
        models.append(fedbus.load(out / "members" / "beta").predict(table("test")))
        (out / "notes.txt").touch()
    assert (result["seeded"], result["warning"]) == (False, None)
    assert "cross-validation" in result["scored_on"]
    assert result["mean"]["alone"] > 0.8
    assert not np.array_equal(*models)

    assert simulate("--set", "privacy.epsilon=0.01").code == 2
    assert fedbus.replay(out).exact == 4
    assert len(list(out.iterdir())) == 7


def test_a_second_run_keeps_other_files_among_the_models_and_blobs(simulate, run, tmp_path):
    out = shutil.copytree(run, tmp_path / "out")
    shutil.copytree(out / "members" / "alpha", out / "members" / "approved")
    names = ("members/a.csv", "members/alpha/b.csv", "blobs/c.csv")
    inputs = [shutil.copy(run.parent / "alpha.csv", out / name) for name in names]
    assert simulate(files=inputs).code == 0
    assert all(path.exists() for path in inputs)
    assert fedbus.load(out / "members" / "approved").origin.plan.rounds == 3
    kept = {path.name for path in (out / "members").iterdir()}
    assert kept == {"a", "b", "c", "a.csv", "alpha", "approved"}
    assert (out / "members" / "a").stat().st_mode & 0o777 == 0o700
    assert fedbus.replay(out).exact == 4

    collision = simulate(files=[shutil.copy(inputs[0], tmp_path / "approved.csv"), *inputs[1:]])
    assert (collision.code, "approved" in collision.err) == (2, True)
    assert fedbus.load(out / "members" / "a")


def test_a_folder_that_is_not_a_run_is_not_overwritten(simulate, tmp_path):
    (tmp_path / "out" / "members").mkdir(parents=True)
    done = simulate()
    assert (done.code, "would be lost" in done.err) == (2, True)


@pytest.mark.parametrize("by", ["iid", "dirichlet:0.3", "column:venue"])
def test_one_table_is_dealt_out_with_public_and_test_rows_held_back(simulate, tmp_path, by):
    rows = table("all", 1000).assign(customer=[f"c{n}" for n in range(1000)])
    rows.to_csv(tmp_path / "all.csv", index=False)
    done = simulate("--split", 3, "--by", by, "--json", files=[tmp_path / "all.csv"], public=False)
    result = json.loads(done.out)
    assert sum(member["rows"] for member in result["members"].values()) == 650
    assert result["scored_on"] == "test rows"
    assert "'customer' is left out" in result["notes"][0]


def test_soft_labels_run_with_privacy_off_and_reference_rows_are_scored(simulate, run):
    keys = ["--set", "method=soft-labels", "--set", "privacy.unit=off", "--set", "rounds=2"]
    rows = run.parent / "test.csv"
    result = json.loads(simulate(*keys, "--test", rows, "--reference", rows, "--json").out)
    alpha = result["members"]["alpha"]
    assert result["epsilon"] is alpha["epsilon"] is None
    assert alpha["reference_scores"] == alpha["scores"]
    assert alpha["scores"]["federated"] > 0.85


def test_ledgerlens_defaults_are_refused_unless_the_simulation_insists(simulate, monkeypatch, run):
    monkeypatch.setenv("FEDERATED_DP_EPSILON", "1.0")
    monkeypatch.setenv("GRADIENT_CLIP_THRESHOLD", "10.0")
    keys = ["--set", "method=soft-labels", "--set", "rounds=1", "--test", run.parent / "test.csv"]
    refused = simulate(*keys)
    assert (refused.code, refused.out) == (2, "")
    assert "σ = 48.45 on labels in [0, 1]" in refused.err
    assert simulate(*keys, "--allow-drowned").code == 0


def test_flags_beat_the_plan_and_the_plan_beats_the_environment(tmp_path, monkeypatch):
    for name, value in {
        "MIN_PARTICIPANTS": "2",
        "NOISE_MULTIPLIER": "4",
        "DP_EPSILON": "1",
    }.items():
        monkeypatch.setenv(f"FEDERATED_{name}", value)
    monkeypatch.setenv("GRADIENT_OUTLIER_THRESHOLD", "0.1")
    plan = make_plan(None, {})
    assert (plan.quorum, plan.privacy.noise_multiplier, plan.min_cosine) == (2, 4, 0.1)

    (tmp_path / "plan.toml").write_text("quorum = 5\nrounds = 7\n[privacy]\nepsilon = 2\n")
    plan = make_plan(tmp_path / "plan.toml", {"rounds": "9"})
    assert (plan.quorum, plan.rounds, plan.privacy.epsilon, plan.min_cosine) == (5, 9, 2, 0.1)
    assert plan.privacy.noise_multiplier is None


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--set", "epsilon=1"], "'privacy.epsilon'"),
        (["--set", "rounds"], "KEY=VALUE"),
        (["--set", "rounds=many"], "plan key rounds"),
        (["--set", "privacy.epsilon=nan"], "privacy.epsilon"),
        (["--set", "privacy.unit=row"], "'record', 'participant' or 'off'"),
        (["--set", "privacy.epsilon=1", "--set", "privacy.noise_multiplier=1"], "only one"),
        (["--set", "method=magic"], "'teacher', 'soft-labels'"),
        (["--set", "positive=never"], "one class only"),
        (["--plan", "absent.toml"], "absent.toml"),
        (["--label", "fraud"], "alpha.csv has no column 'fraud'"),
        (["--label", "venue"], "line 2: column 'venue'"),
        (["--label", "label", "--label", "venue"], "--label is given 2 times"),
        (["--delimiter", "::"], "delimiter must be one"),
        (["--split", "2001"], "at most 2000, not 2001"),
        (["--set", "fairness.every=1", "--set", "privacy.epsilon=9"], "give no measure"),
        (["--drop", "colour"], "'colour'"),
        (["--attack", "bribe:1"], "'label-flip'"),
        (["--attack", "label-flip:3"], "from 0 to 2"),
        (["--split", "2"], "one table"),
        (["--by", "iid"], "--split"),
        (["--seed", "-1"], "seed"),
        (["--test", "absent.csv"], "cannot read absent.csv"),
    ],
)
def test_bad_input_exits_2_with_one_sentence_that_names_it(simulate, arguments, named):
    done = simulate(*arguments)
    assert (done.code, done.out, done.err.count("\n")) == (2, "", 1)
    assert named in done.err


def test_a_method_without_its_public_rows_exits_2(simulate):
    done = simulate(public=False)
    assert (done.code, "needs public rows" in done.err) == (2, True)


def test_a_bad_variable_is_named(simulate, monkeypatch):
    monkeypatch.setenv("FEDERATED_DP_DELTA", "small")
    assert "FEDERATED_DP_DELTA" in simulate().err


def test_names_stay_text_and_cannot_leave_the_folder(simulate, run, tmp_path):
    names = ["<img src=x onerror=alert(1)>", "[bold red]b", "c"]
    files = [shutil.copy(run.parent / "alpha.csv", tmp_path / f"{name}.csv") for name in names]
    assert "[bold red]b" in simulate("--test", files[2], files=files).out
    assert "<img" not in (tmp_path / "out" / "report.html").read_text()
    with pytest.raises(fedbus.InputError, match="cannot be a member's name"):
        fedbus.simulate({"../up": table("a")}, public=table("public"), out=tmp_path / "other")


def test_the_demo_helps_honest_exchanges_and_excludes_the_cheat(tmp_path):
    done = command("demo", "--out", tmp_path, "--seed", 1)
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["mean"]["alone"] + 0.08 < result["mean"]["federated"] <= result["mean"]["pooled"]
    assert [incident["member"] for incident in result["excluded"]] == ["exchange-1"]
    assert "synthetic" in done.err
    suggested = done.out.splitlines()[-1].split()[2:]
    assert command(*suggested).out.startswith("account,score\n")


def test_help_loads_no_heavy_library():
    code = "import sys, fedbus.cli; print({'numpy', 'pydantic', 'sqlalchemy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_privacy_epsilon_prints_one_number():
    done = command("privacy", "epsilon", "--noise-multiplier", 2, "--rounds", 10)
    assert float(done.out) == pytest.approx(7.51, abs=0.005)
    assert command("privacy", "epsilon", "--noise-multiplier", 0, "--rounds", 10).code == 2
