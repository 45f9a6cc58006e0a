"""Every method beyond yes/no tables, on real data, scored through the saved models.

usage: scripts/run --dev python benchmarks/models.py STUDY [CASE...] [--seeds N] [--set KEY=VALUE]

With --validation it scores on rows held out of the training file, for choosing defaults.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd
from sklearn.metrics import mean_absolute_error, roc_auc_score

import fedbus
from fedbus.data.files import read_table
from fedbus.data.rows import labelled_rows
from fedbus.methods import method_for
from fedbus.models.metrics import quality
from fedbus.runtime.blobs import BlobStore
from fedbus.runtime.stored_rounds import evidence

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
OFF, EPSILON_8 = {"privacy.unit": "off"}, {"privacy.epsilon": 8}
# The assays' usual ranges, in their logarithmic units. None: the label is yes or no.
ASSAYS = {
    "caco2_wang": [-7.5, -3.5],
    "lipophilicity_astrazeneca": [-1.5, 4.5],
    "solubility_aqsoldb": [-10, 2],
    "bbb_martins": None,
    "hia_hou": None,
}
HOUSING = {"method": "elm", "task": "regression", "bounds": [0, 500_000]}
DISGUISES = {
    "elm.hidden_noise": [0, 0.1, 0.316, 1],
    "elm.label_noise": [0, 0.1, 0.2, 0.5],
    "elm.decoys": [0, 0.1, 0.3, 1],
    "privacy.epsilon": [8, 3, 1, 0.3],
}


def simulated(score, members, keys, seed, **options):
    with tempfile.TemporaryDirectory() as out:
        result = fedbus.simulate(members, set=keys | arguments.set, seed=seed, out=out, **options)
        return score(result, Path(out))


def assay(name, keys, seed):
    folder, bounds = DATA / "admet_tdc", ASSAYS[name]
    train, test = (pd.read_csv(folder / name / f"{part}.csv") for part in ("train_val", "test"))
    if arguments.validation:
        train = train.drop((test := train.sample(frac=0.2, random_state=seed)).index)
    others = (folder / other / "train_val.csv" for other in ("pgp_broccatelli", "dili", "herg"))
    keys = keys | {"smiles": "Drug"} | ({"task": "regression", "bounds": bounds} if bounds else {})

    def score(result, out):
        each = [fedbus.load(member).predict(test) for member in (out / "members").iterdir()]
        read, measure = ~np.isnan(each[0]), mean_absolute_error if bounds else roc_auc_score
        return fmean(measure(test["Y"][read], scores[read]) for scores in each)

    public = pd.concat(map(pd.read_csv, others))[["Drug"]]
    return simulated(score, train, keys, seed, label="Y", split=3, public=public, test=test)


def molecules(keys, usual):
    for name in arguments.cases or usual:
        start, scores = time.time(), [assay(name, keys, seed) for seed in range(arguments.seeds)]
        measure, each = "MAE" if ASSAYS[name] else "AUC", (time.time() - start) / len(scores)
        print(f"{name}: {measure} {fmean(scores):.3f} {np.round(scores, 3)}, {each:.0f} s each")


def houses(split, seed):
    """Members of 100, 1,000 and 10,000 rows, each with up to 400 test rows like its own."""
    rows = pd.read_csv(DATA / "california_housing" / "housing.csv").drop(columns="ocean_proximity")
    rows = rows.rename(columns={"median_house_value": "label"}).sample(frac=1, random_state=seed)
    public, rows = rows[:1000].drop(columns="label"), rows[1000:]
    region = np.select([rows.latitude > 40, rows.longitude > -118], [0, 1], 2)
    if split == "random":
        region = np.random.default_rng(seed).permutation(region)
    parts = {f"{n}": (rows[region == r], n) for r, n in enumerate((100, 1000, 10_000))}
    members = {name: own[:size] for name, (own, size) in parts.items()}
    return members, {name: own[size:][:400] for name, (own, size) in parts.items()}, public


def r_squared(split, keys, seed):
    """Each member's on its own test rows: alone, and federated."""
    members, tests, public = houses(split, seed + 100 * arguments.validation)

    def score(result, out):
        for name, own in members.items():
            model, plan = fedbus.load(out / "members" / name), result.plan
            own, test = (labelled_rows(read_table(rows), plan) for rows in (own, tests[name]))
            both = method_for(plan).fit(own, model.lesson, alone=True), model.predictor
            yield [quality(plan.task, test.labels, each.scores(test.features)) for each in both]

    options = {"public": public, "test": tests["100"]}
    return simulated(lambda *run: [*score(*run)], members, HOUSING | keys, seed, **options)


def housing():
    for split in ("random", "geographic"):
        means = np.mean([r_squared(split, OFF, seed) for seed in range(arguments.seeds)], axis=0)
        print(split, "alone", means[:, 0].round(3), "federated", means[:, 1].round(3))


def housing_noise():
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, 4, figsize=(11, 3), sharey=True, layout="constrained")
    for plot, (key, levels) in zip(axes, DISGUISES.items(), strict=True):
        private, seeds = key.startswith("privacy"), range(arguments.seeds)
        keys = [{key: level} | ({} if private else OFF) for level in levels]
        found = np.array([[r_squared("random", each, seed)[0] for seed in seeds] for each in keys])
        print(key, levels, found.mean(axis=1).round(3).T.tolist())
        for name, style, line in zip(
            ("alone", "federated"), ("k:", "o-"), found.mean(1).T, strict=True
        ):
            plot.plot([*map(str, levels)], line, style, label=name)
        plot.set(xlabel=key, title="Privacy for each row" if private else "Not privacy")
    axes[0].set(ylabel="R² of the 100-row member")
    axes[0].legend()
    figure.savefig(Path(__file__).parents[1] / "docs" / "elm-noise.png", dpi=90)


def images(name, keys, members, by=None):
    with tempfile.TemporaryDirectory() as folder:
        path = DATA / name / f"{name}.npz"
        if arguments.validation:
            whole, path = np.load(path), Path(folder, "held-out.npz")
            parts = {"train": slice(0, -5000), "test": slice(-5000, None)}
            np.savez(
                path,
                **{f"{a}_{p}": whole[f"{a}_train"][at] for a in "xy" for p, at in parts.items()},
            )

        def score(result, out):
            entries = map(json.loads, (out / "audit.jsonl").read_text().splitlines()[:-1])
            blobs, verdicts = BlobStore(out / "blobs"), (e["event"]["data"] for e in entries)
            sent = (
                evidence(blobs, v["commitment"]).tensors for v in verdicts if v.get("commitment")
            )
            sizes = [blobs.path(digest).stat().st_size for digest in sent if digest]
            dropped = sum(len(incident.rounds) for incident in result.dropped)
            return (
                f"accuracy {result.mean.federated:.4f}, ε {result.epsilon}, {fmean(sizes):,.0f} "
                f"bytes an update, {dropped} dropped, {len(result.alerts)} alerts"
            )

        for seed in range(arguments.seeds):
            start = time.time()
            print(
                simulated(score, path, keys, seed, split=members, by=by),
                f"in {time.time() - start:.0f} s",
            )


def fashion(keys):
    images("fashion_mnist", {"method": "fedavg"} | keys, 10, "dirichlet:0.5")


STUDIES = {
    "gin": lambda: molecules({"method": "fedavg"} | OFF, ASSAYS),
    "molecules": lambda: molecules(
        {"method": "elm", "elm.neurons": 2000} | OFF,
        ["caco2_wang", "lipophilicity_astrazeneca", "bbb_martins"],
    ),
    "molecules-private": lambda: molecules(
        {"method": "elm"} | EPSILON_8, ["caco2_wang", "bbb_martins"]
    ),
    "housing": housing,
    "housing-noise": housing_noise,
    "mnist": lambda: images(
        "mnist_writers", {"method": "elm", "elm.neurons": 5000} | OFF, 3, "writer"
    ),
    "fashion": lambda: fashion(OFF),
    "fashion-top-k": lambda: fashion(OFF | {"compression": "top-k"}),
    "fashion-private": lambda: fashion(EPSILON_8),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="which assays")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--validation", action="store_true")
    arguments = parser.parse_args()
    arguments.set = dict(setting.split("=", 1) for setting in arguments.set)
    STUDIES[arguments.study]()
