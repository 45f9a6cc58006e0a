"""Writes the studies' files from the public data sets, as their publishers distribute them.

usage: python examples/studies/prepare.py SOURCE OUT
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

ADULT = (
    "age workclass fnlwgt education education-num marital-status occupation relationship race sex "
    "capital-gain capital-loss hours-per-week native-country label"
)
WRITERS = 205


def prepare(source, out):
    out.mkdir(parents=True, exist_ok=True)
    for name, file, skip in [("adult", "adult.data", 0), ("adult-test", "adult.test", 1)]:
        rows = pd.read_csv(source / "adult" / file, names=ADULT.split(), skiprows=skip)
        rows["label"] = rows["label"].str.contains(">50K")
        rows.drop(columns="fnlwgt").to_csv(out / f"{name}.csv", index=False)

    rows = pd.read_csv(source / "nsl_kdd/KDDTrain+_20Percent.txt.gz", header=None).drop(columns=42)
    rows["label"] = rows.pop(41) != "normal"
    rows.to_csv(out / "nsl-kdd.csv", index=False)

    digits = dict(np.load(source / "mnist_writers/mnist_writers.npz"))
    writers = digits["writer_train"]
    chosen = np.isin(writers, np.argsort(-np.bincount(writers), kind="stable")[:WRITERS])
    few = {name: a[chosen] if name.endswith("_train") else a for name, a in digits.items()}
    np.savez(out / "mnist-writers.npz", **few)

    for file in ("cifar10/cifar10_subset.npz", "fashion_mnist/fashion_mnist.npz"):
        (link := out / Path(file).name).unlink(missing_ok=True)
        link.symlink_to((source / file).resolve())


if __name__ == "__main__":
    prepare(*map(Path, sys.argv[1:]))
