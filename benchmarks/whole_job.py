"""One network on one real case, from no process to saved models, in fedbus and in Flower."""

import os
import subprocess
import time

import pandas as pd
from sklearn.metrics import average_precision_score

import fedbus
from deployments import FEDBUS, deployed, wait_until
from flower import mlp
from flower_runs import flower
from reporting import SHARED, scratch

CASE = SHARED / "cases" / "fraud-1"
TABLES, TEST = sorted(CASE.glob("exchange-*.csv")), CASE / "test.csv"
ROUNDS = 10
PLAN = f"""
public = "{CASE / "public.csv"}"
method = "fedavg"
rule = "mean"
rounds = {ROUNDS}
quorum = {len(TABLES)}
privacy.unit = "off"
"""


def simulated(folder):
    (plan := folder / "plan.toml").write_text(PLAN)
    options = ["--plan", plan, "--public", CASE / "public.csv", "--out", folder]
    subprocess.run([FEDBUS, "simulate", *TABLES, *options], check=True, capture_output=True)
    return time.monotonic(), folder / "members" / TABLES[0].stem


def joined(door, folder):
    (plan := folder / "plan.toml").write_text(PLAN)
    with deployed(door, folder) as deployment:
        members = [deployment.join(table.stem, table, "--trust-operator") for table in TABLES]
        subprocess.run([FEDBUS, "job", "start", plan], check=True, capture_output=True)
        assert not any(member.wait() for member in members)
        return time.monotonic(), folder / TABLES[0].stem / "members" / TABLES[0].stem


def ours(door):
    with scratch() as folder:
        start = time.monotonic()
        end, model = joined(door, folder) if door else simulated(folder)
        return end - start, quality(fedbus.load(model).predict(pd.read_csv(TEST)))


def theirs(way):
    job = {"work": "mlp", "case": str(CASE), "members": len(TABLES), "rounds": ROUNDS}
    with scratch() as folder:
        start = time.monotonic()
        with flower(way, folder, **job) as rounds_done:
            wait_until(lambda: rounds_done() == ROUNDS, "Flower's job", 1200)
            return time.monotonic() - start, quality(mlp.scores(CASE, folder / "model.npz"))


def quality(scores):
    return average_precision_score(pd.read_csv(TEST)["label"], scores)


def table():
    yield "fedbus", "Seconds", "Score", "Flower", "Seconds", "Score", "Lead"
    os.environ["OMP_NUM_THREADS"] = "1"  # Eight members share the cores, on both sides.
    found = {way: theirs(way) for way in ("simulation", "runtime", "direct")}
    own = {door: ours(door) for door in (None, "HTTP", "Kafka")}
    for name, door, way in (
        ("`simulate`", None, "simulation"),
        ("`server` and eight `join`s", "HTTP", "runtime"),
        ("Kafka, PostgreSQL, nine services and eight `join`s", "Kafka", "runtime"),
        ("`server` and eight `join`s", "HTTP", "direct"),
    ):
        yield name, *own[door], way, *found[way], f"**{found[way][0] / own[door][0]:.2g}×**"
    del os.environ["OMP_NUM_THREADS"]
