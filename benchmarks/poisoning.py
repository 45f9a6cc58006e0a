"""The default rule and the alerts on the fraud cases, with two of eight exchanges attacking.

usage: scripts/run --dev python benchmarks/poisoning.py damage [--seeds 3] | alerts [--splits 30]
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from fedbus.attacks import ATTACKS, Attack
from fedbus.parallel import in_processes
from fedbus.simulation.job import run_job
from fedbus.simulation.scenario import read_scenario
from fedbus.studies.trials import HONEST_ONLY, NO_ATTACK, Trial, run_trial
from fedbus_schemas.events import Limits
from fedbus_schemas.plan import Plan

CASES = Path(__file__).parents[2] / "shared" / "cases"
EXCHANGES, ATTACKERS, KINDS = 8, 2, 8
ALERTED = (None, "label-flip", "sign-flip", "hide")


def case(number, rule):
    folder = CASES / f"fraud-{number}"
    files = {name: folder / f"{name}.csv" for name in ("public", "test", "reference")}
    if rule != "reference":
        del files["reference"]
    members = sorted(folder.glob("exchange-*.csv"))
    return read_scenario(members, Plan(), random=np.random.default_rng(0), **files)


def damage(seeds):
    plan = case(0, "screened").plan
    attacks = [name for name, attack in ATTACKS.items() if attack.suits(plan)]
    pairs = [*product((HONEST_ONLY, NO_ATTACK, *attacks), ("reference", "screened"))]
    pairs += [(NO_ATTACK, "mean"), ("backdoor", "mean")]
    trials = [
        Trial(case(number, rule), Limits(), ATTACKERS * (attack != NO_ATTACK), attack, rule, seed)
        for (attack, rule), number, seed in product(pairs, range(3), range(seeds))
    ]
    cells = pd.DataFrame(cell.model_dump() for cell in in_processes(run_trial, trials))
    means = cells.groupby(["rule", "attack"], sort=False).mean()
    for rule in ("reference", "screened"):
        own = means.loc[rule].assign(damage=lambda own: own.score[HONEST_ONLY] - own.score)
        print(f"\n{rule}\n{own.round(4).to_string()}")
    print(f"\nmean\n{means.loc['mean'].drop(columns='damage').round(4).to_string()}")


def fresh_split(seed):
    """As the cases were made: fraud in eight clusters, each dealt out by a Dirichlet(0.3) draw."""
    random, folder = np.random.default_rng(seed), CASES / "fraud-even"
    files = [*sorted(folder.glob("exchange-*.csv")), folder / "test.csv"]
    rows = pd.concat(map(pd.read_csv, files), ignore_index=True).sample(5900, random_state=seed)
    owners, fraud = random.integers(EXCHANGES, size=len(rows)), np.flatnonzero(rows.label)
    ranks = rows.iloc[fraud].drop(columns="label").rank(pct=True)
    kinds = KMeans(KINDS, n_init=1, random_state=seed).fit_predict(ranks)
    for kind in range(KINDS):
        shares = random.dirichlet([0.3] * EXCHANGES)
        owners[fraud[kinds == kind]] = random.choice(EXCHANGES, (kinds == kind).sum(), p=shares)
    members = {f"exchange-{n + 1}": rows[owners == n] for n in range(EXCHANGES)}
    return read_scenario(members, Plan(), random=random, public=folder / "public.csv")


def named(attack, seed):
    chosen = Attack.parse(f"{attack}:{ATTACKERS}", EXCHANGES) if attack else None
    job = run_job(fresh_split(seed), chosen, Limits(), seed)
    alerted = {alert.member for alert in job.chronicle.incidents("alert")}
    return {
        "attack": attack or NO_ATTACK,
        "runs": 1,
        "runs that name both attackers": bool(attack) and alerted >= set(job.attackers),
        "attackers named": len(alerted & set(job.attackers)),
        "runs that name an honest member": bool(alerted - set(job.attackers)),
    }


def alerts(splits):
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        runs = pool.map(named, *zip(*product(ALERTED, range(1000, 1000 + splits)), strict=True))
        print(pd.DataFrame(runs).groupby("attack", sort=False).sum().to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=["damage", "alerts"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--splits", type=int, default=30)
    arguments = parser.parse_args()
    damage(arguments.seeds) if arguments.study == "damage" else alerts(arguments.splits)
