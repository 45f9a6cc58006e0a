"""Average precision of the saved models on real data, alone, federated and pooled.

usage: scripts/run --dev python benchmarks/quality.py [--seeds 5] [--data ../shared] [STUDY...]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from statistics import fmean, stdev

import pandas as pd

import fedbus
from fedbus.trades.exchanges import exchange
from fedbus.trades.synthetic import Style

UNEVEN = ("fraud-0", "fraud-1", "fraud-2")
# Outside the styles that synthetic public rows cover. Its rings are often too slow to be marked.
ODD = Style(activity=8, value=1000, volatility=30, haste=0.1, round_lots=3)


def fraud(cases, data, **options):
    for case in (data / "cases" / name for name in cases):
        files = {"public": case / "public.csv", "test": case / "test.csv"}
        yield {"members": sorted(case.glob("exchange-*.csv"))} | files | options


def adult(data, **options):
    def read(name, skip):
        rows = pd.read_csv(data / "data/adult" / name, header=None, skiprows=skip)
        return rows.assign(label=rows.pop(14).str.contains(">50K"))

    yield {"members": read("adult.data", 0), "test": read("adult.test", 1), "split": 8} | options


def nsl_kdd(data, **options):
    def read(name):
        rows = pd.read_csv(data / "data/nsl_kdd" / f"{name}.txt.gz", header=None).drop(columns=42)
        return rows.assign(label=rows.pop(41) != "normal")

    yield {"members": read("KDDTrain+_20Percent"), "test": read("KDDTest+"), "split": 8} | options


def trades(data, public, style):
    """Synthetic trades. `public` is "synthetic", or else rows from the members' own market."""

    def table(number, months=1, seed=7):
        return exchange(number, months=months, accounts=500, seed=seed, style=style).table()

    rows = "synthetic" if public == "synthetic" else table(0, 4, seed=8)
    members = {f"exchange-{number}": table(number) for number in range(1, 7)}
    yield {"members": members, "public": rows, "test": table(0, 4)}


STUDIES = {
    "fraud": partial(fraud, UNEVEN),
    "fraud-epsilon-1": partial(fraud, UNEVEN, set={"privacy.epsilon": 1}),
    "fraud-even": partial(fraud, ["fraud-even"]),
    "fraud-teacher-open": partial(fraud, UNEVEN, set={"privacy.unit": "off"}),
    "fraud-soft-labels-open": partial(
        fraud, UNEVEN, set={"method": "soft-labels", "privacy.unit": "off"}
    ),
    "trades-own-public": partial(trades, public="own", style=None),
    "trades-synthetic-public": partial(trades, public="synthetic", style=None),
    "odd-trades-own-public": partial(trades, public="own", style=ODD),
    "odd-trades-synthetic-public": partial(trades, public="synthetic", style=ODD),
    "adult": partial(adult, by="iid"),
    "adult-dirichlet": partial(adult, by="dirichlet:0.5"),
    "nsl-kdd": partial(nsl_kdd, by="iid"),
    "nsl-kdd-dirichlet": partial(nsl_kdd, by="dirichlet:0.5"),
}


def row(study, data, seeds):
    with tempfile.TemporaryDirectory() as out:
        runs = [
            fedbus.simulate(**inputs, seed=seed, out=out)
            for inputs in STUDIES[study](data)
            for seed in range(seeds)
        ]
    alone, federated, pooled = zip(*(dict(run.mean).values() for run in runs), strict=True)
    spread = stdev(federated) if len(runs) > 1 else 0

    def named(kind, cheating):
        return sum(
            bool(run.members[member].attack) is cheating
            for run in runs
            for member in {incident.member for incident in getattr(run, kind)}
        )

    return (
        f"| {study} | {len(runs)} | {fmean(alone):.4f} | {fmean(federated):.4f} ± {spread:.4f} | "
        f"{fmean(pooled):.4f} | {named('excluded', False) + named('clamped', False)} | "
        f"{named('alerts', False)} | {named('alerts', True)} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(STUDIES))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared")
    arguments = parser.parse_args()
    print(
        "| study | runs | alone | federated | pooled | honest excluded or clipped "
        "| honest alerts | cheats alerted |\n" + "|---" * 8 + "|"
    )
    for study in arguments.studies or STUDIES:
        print(row(study, arguments.data, arguments.seeds), flush=True)
