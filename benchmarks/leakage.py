"""Leakage and utility on real data, the time for 64 shadows, and what secure aggregation gains.

usage: scripts/run --dev python benchmarks/leakage.py fraud|molecules|shadows|secure [--data DIR]
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import fmean, stdev

import pandas as pd

import fedbus
from fedbus.data.dealing import seeded
from fedbus.data.rows import Rows
from fedbus.leakage.membership import attack
from fedbus.leakage.shadows import halves, train_shadows
from fedbus.methods import method_for
from fedbus.planning import make_plan, revised
from fedbus.simulation.scenario import read_scenario

CASES = ("fraud-0", "fraud-1", "fraud-2")


def case(data, name):
    folder = data / "cases" / name
    files = {"public": folder / "public.csv", "test": folder / "test.csv"}
    return {"members": sorted(folder.glob("exchange-*.csv"))} | files


def show(name, study):
    """Each figure is the best of the four attacks'."""
    for level in study.levels:
        auc = max(found.auc.estimate for found in level.attacks.values())
        rates = [
            max(
                (a.found_at[rate] for a in level.attacks.values()),
                key=lambda f: (f and f.estimate) or 0,
            )
            for rate in ("1%", "0.1%")
        ]
        found = (f"{f.estimate:.2%} ({f.low:.2%} to {f.high:.2%})" if f else "–" for f in rates)
        privacy = f"{level.epsilon:.0f}" if level.epsilon else "off"
        print(f"| {name} | {privacy} | {level.utility:.3f} | {auc:.3f} |", " | ".join(found), "|")
    print(*study.notes[1:], sep="\n", flush=True)


def fraud(data):
    for name in CASES:
        show(name, fedbus.membership(**case(data, name)))


def molecules(data):
    admet = data / "data/admet_tdc"
    others = ("pgp_broccatelli", "dili", "herg")
    public = pd.concat([pd.read_csv(admet / name / "train_val.csv") for name in others])[["Drug"]]
    for name, keys in {
        "bbb_martins": {},
        "caco2_wang": {"task": "regression", "bounds": [-8, -3]},
    }.items():
        files = {"members": admet / name / "train_val.csv", "test": admet / name / "test.csv"}
        keys = keys | {"method": "elm", "smiles": "Drug"}
        show(name, fedbus.membership(**files, label="Y", public=public, split=3, set=keys))


def shadows(data):
    for keys in (
        {},
        {"method": "elm"},
        {"privacy.unit": "off"},
        {"method": "elm", "privacy.unit": "off"},
    ):
        scenario = read_scenario(
            plan=make_plan(None, keys), random=seeded(0), **case(data, CASES[0])
        )
        plan = revised(scenario.plan, rule=scenario.plan.rule.replace("auto", "screened"))
        start, method, hands = time.perf_counter(), method_for(plan), [*scenario.rows.values()]
        basis, rows = method.prepare(scenario.given), Rows.pooled(hands)
        masks = halves(65, len(rows), 0.75, seeded(0))
        models = train_shadows(method, basis, hands, masks, "benchmark")
        rankings, _ = attack(method, basis, rows, (models[1:], masks[1:]), (models[:1], masks[:1]))
        rankings["LiRA online"].exposure()
        print(keys, f"{time.perf_counter() - start:.1f} s", flush=True)


def secure(data):
    variants = {
        "default": {},
        "mean": {"rule": "mean"},
        "secure, pinned": {"secure_aggregation": True},
    }
    for name, keys in variants.items():
        with tempfile.TemporaryDirectory() as out:
            keys = keys | {"privacy.epsilon": 1}
            runs = [
                fedbus.simulate(**case(data, c), set=keys, seed=s, out=out)
                for c in CASES
                for s in range(3)
            ]
        scores = [run.mean.federated for run in runs]
        print(
            name,
            f"{fmean(scores):.3f} ± {stdev(scores):.3f}",
            [round(s, 3) for s in scores],
            flush=True,
        )


if __name__ == "__main__":
    studies = {study.__name__: study for study in (fraud, molecules, shadows, secure)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--data", type=Path, default=Path("../shared"))
    given = parser.parse_args()
    studies[given.study](given.data)
