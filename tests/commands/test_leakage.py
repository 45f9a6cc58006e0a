"""The attacks must work where there is something to find, and find nothing where there is not."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

import fedbus
from fedbus.data.dealing import seeded
from fedbus.data.rows import Rows
from fedbus.leakage.canary import lower_bound
from fedbus.leakage.membership import attack
from fedbus.leakage.rates import Ranking
from fedbus.leakage.shadows import halves, train_shadows
from fedbus.methods import method_for
from fedbus.planning import make_plan
from fedbus.privacy import clipping
from fedbus.privacy.gaussian import epsilon_of
from fedbus.privacy.noise import NoiseSource
from fedbus.simulation.scenario import read_scenario
from support import command, slow, table

OVERFITTED = {"method": "elm", "elm.neurons": 400, "privacy.unit": "off"}
MEMBERS = {name: table(name, 100) for name in "abc"}


def noisy(seed, rows=150):
    """Wide rows and doubtful labels, which a large model can only learn by heart."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 12))).add_prefix("x")
    return frame.assign(label=1 * (frame["x0"] + random.normal(size=rows) > 0))


def test_rates_agree_with_scikit_learn_s_and_need_enough_rows():
    random = np.random.default_rng(0)
    truth = random.random((2, 1000)) < 0.5
    scores = (random.normal(size=truth.shape) + truth).round(1)
    found, (false, true, _) = (
        Ranking(scores, truth).exposure(),
        roc_curve(truth.ravel(), scores.ravel()),
    )
    assert found.auc.estimate == pytest.approx(roc_auc_score(truth.ravel(), scores.ravel()))
    assert found.auc.high - found.auc.low == pytest.approx(2 * 1.96 * 0.0106, rel=0.25)
    assert found.found_at["1%"].estimate == pytest.approx(true[false <= 0.01].max())
    assert found.found_at["0.1%"] is None


@pytest.mark.slow
def test_lira_beats_the_threshold_on_an_overfitted_model(tmp_path):
    files = [tmp_path / f"{seed}.csv" for seed in range(4)]
    for seed, file in enumerate(files):
        noisy(seed).to_csv(file, index=False)
    keys = [f"--set={key}={value}" for key, value in OVERFITTED.items()]
    done = command(
        "attack", "membership", *files[:3], "--public", files[3], *keys, "--out", tmp_path
    )
    assert "A rate at 0.1% needs 5,000 withheld rows, and has 555." in done.out
    (level,) = json.loads((tmp_path / "membership.json").read_text())["levels"]
    lira, threshold = level["attacks"]["LiRA online"], level["attacks"]["loss threshold"]
    print(level["attacks"])
    assert lira["auc"]["estimate"] > 0.7
    assert lira["found_at"]["1%"]["estimate"] > 2 * max(
        0.01, threshold["found_at"]["1%"]["estimate"]
    )
    assert all(found["auc"]["low"] > 0.6 for found in level["attacks"].values())
    assert (tmp_path / "membership.html").read_text().count("<svg") == 1


@pytest.mark.slow
def test_against_rows_that_no_target_saw_every_attack_is_at_chance():
    scenario = read_scenario(
        [noisy(0, 600), noisy(1, 400)],
        make_plan(None, OVERFITTED),
        random=seeded(0),
        public=noisy(2),
    )
    method, (rows, others), random = method_for(scenario.plan), scenario.rows.values(), seeded(0)
    basis, masks = method.prepare(scenario.given), halves(16, len(rows), 0.5, random)
    shadows = train_shadows(method, basis, [rows], masks, "shadows")
    targets = train_shadows(method, basis, [others], halves(6, len(others), 0.5, random), "targets")
    claimed = random.random((6, len(rows))) < 0.5
    rankings, _ = attack(method, basis, Rows.pooled([rows]), (shadows, masks), (targets, claimed))
    for found in (ranking.exposure() for ranking in rankings.values()):
        assert abs(found.auc.estimate - 0.5) < 0.03
        assert found.found_at["1%"].estimate < 0.025


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {"task": "multiclass", "label": "venue"},
        {"task": "regression", "label": "spread", "secure_aggregation": True},
        {"method": "soft-labels", "rounds": 1},
        {"method": "ditto", "compression": "top-k", "network.steps": 1},
        {"method": "fedminmax", "network.steps": 1},
    ],
    ids=str,
)
def test_the_sweep_runs_for_every_kind_of_plan(keys):
    members = {name: table(name) for name in "abc"}
    tables = {"public": table("public", 100), "test": table("test")}
    study = fedbus.membership(
        members, epsilons=[None, 8], shadows=4, runs=1, set={"rounds": 2} | keys, **tables
    )
    assert study.levels[0].epsilon is None
    assert len(study.levels) == 2 or "would drown" in study.notes[1]
    assert all(0.3 < a.auc.estimate < 0.9 for level in study.levels for a in level.attacks.values())


@pytest.mark.parametrize("gaussian", [True, False])
def test_the_bound_is_below_a_gaussian_mechanism_s_true_epsilon(gaussian):
    draws = np.random.default_rng(0).normal(size=(40, 2, 2000))
    bounds = [lower_bound(a + 1, b, 1e-5, 0.95, gaussian=gaussian) for a, b in draws]
    assert np.mean(np.array(bounds) > epsilon_of(1, 1e-5)) <= 0.05
    assert np.median(bounds) > (3 if gaussian else 1.2)


STEPS = {"rounds": 1, "network.steps": 1, "network.sample_rate": 0.8, "privacy.epsilon": 1.5}
PRIVATE = {
    "teacher": {},
    "elm": {"method": "elm"},
    "soft-labels": {"method": "soft-labels", "clip": 0.2, "rounds": 2},
    "secure": {"secure_aggregation": True, "rounds": 2, "privacy.epsilon": 2},
    "participant": {"method": "fedavg", "privacy.unit": "participant", "clip": 0.01, "rounds": 1},
    **{name: {"method": name} | STEPS for name in ("fedavg", "qfedavg", "ditto", "fedminmax")},
}


def a_tenth_of_the_noise(monkeypatch):
    for name in ("add", "add_discrete"):
        whole = getattr(NoiseSource, name)
        monkeypatch.setattr(
            NoiseSource,
            name,
            lambda own, x, sigma, whole=whole, **named: whole(own, x, sigma / 10, **named),
        )


def no_clipping(monkeypatch):
    monkeypatch.setattr(
        clipping.clip_shares, "__code__", (lambda lengths, clip: lengths * 0 + 1).__code__
    )


@pytest.mark.parametrize("fault", [None, a_tenth_of_the_noise, no_clipping])
@pytest.mark.parametrize("name", [*list(PRIVATE)[:2], *slow(list(PRIVATE)[2:])])
def test_the_empirical_epsilon_passes_the_charge_only_if_the_mechanism_is_broken(
    name, fault, monkeypatch
):
    if fault:
        fault(monkeypatch)
    bound = fedbus.canary(
        MEMBERS, public=table("public", 120), set=PRIVATE[name], trials=300, seed=0
    )
    print(name, fault, bound)
    assert bound.refutes == bool(fault)


@pytest.mark.slow
def test_the_command_fails_for_a_broken_trainer(run, monkeypatch):
    ask = (
        "attack",
        "canary",
        run.parent / "alpha.csv",
        "--public",
        run.parent / "public.csv",
        "--trials",
        100,
    )
    assert command(*ask).code == 0
    a_tenth_of_the_noise(monkeypatch)
    done = command(*ask)
    assert (done.code, "gives away more" in done.err) == (1, True)
