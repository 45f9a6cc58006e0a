import json

import pytest

import fedbus
from support import command, table


@pytest.fixture
def files(tmp_path):
    table("all", 4000).to_csv(tmp_path / "all.csv", index=False)
    return [tmp_path / "all.csv", "--split", 5, "--set", "rounds=4", "--out", tmp_path / "out"]


@pytest.mark.slow
def test_the_study_shows_the_mean_ruined_and_the_default_rule_unharmed(files, tmp_path):
    rules = [f"--rule={rule}" for rule in ("mean", "auto", "bulyan", "reference")]
    done = command(
        "attack", "poisoning", *files, *rules, "--attack=sign-flip:20", "--attack=backdoor"
    )
    assert done.code == 0, done.err
    study = json.loads((tmp_path / "out" / "poisoning.json").read_text())
    cells = {(cell["attack"], cell["rule"]): cell for cell in study["cells"]}
    assert len(cells) == 6
    ruined, kept = cells["sign-flip:20", "mean"], cells["sign-flip:20", "screened"]
    assert ruined["damage"] > 0.03 > 0.01 > kept["damage"]
    assert (ruined["attackers_dropped"], kept["attackers_dropped"]) == (0, 1)
    assert (kept["attackers_named"], kept["honest_named"]) == (1, 0)
    assert "bulyan tolerates 0 attackers among 5" in done.out
    assert "it needs --reference" in done.out
    page = (tmp_path / "out" / "poisoning.html").read_text()
    assert f"{ruined['damage']:.3f}</td>" in page and "screened *" in page


@pytest.mark.slow
def test_without_test_rows_some_of_each_members_are_held_out():
    members = {name: table(name, 400) for name in "abcd"}
    study = fedbus.poisoning(
        members, public=table("public"), attacks=["hide"], rules=["median"], set={"rounds": 2}
    )
    assert [(cell.attack, cell.rule) for cell in study.cells] == [
        ("no attack", "median"),
        ("hide", "median"),
    ]
    assert 0.6 < study.baseline.score < 0.99
    assert "held out" in study.notes[-1]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--attackers", 3], "a quorum of 3 honest"),
        (["--attack", "bribe"], "'little-is-enough'"),
        (["--attack", "hide:2"], "strength from 0 to 1"),
        (["--rule", "vote"], "'multi-krum'"),
        (["--rule", "reference"], "it needs --reference"),
    ],
)
def test_bad_input_is_named_before_any_job_runs(files, arguments, named):
    done = command("attack", "poisoning", *files, *arguments)
    assert (done.code, named in done.err, "job 1" in done.err) == (2, True, False), done.err
