"""fedbus's side of `gpu.py`, on synthetic rows. As a script it prints one job's seconds."""

import statistics
import sys
import time
import tomllib
from itertools import pairwise

import numpy as np
import pandas as pd

from fedbus.data.rows import Rows
from fedbus.leakage.shadows import halves, train_shadows
from fedbus.methods import method_for
from fedbus.planning import make_plan
from fedbus.simulation.job import run_job
from fedbus.simulation.scenario import read_scenario
from fedbus_fairness.shapley import shapley
from fedbus_fairness.valuing import round_game
from fedbus_schemas.events import Limits
from reporting import ROOT, scratch

FRAGMENTS = ["C", "CC", "N", "O", "C(=O)", "C(F)", "c1ccccc1", "C1CCNCC1", "c1ccncc1", "S"]


def create_scenario(source, member_count, keys, **tables):
    plan = make_plan(None, {"method": "fedavg"} | keys)
    return read_scenario(
        source, plan, split=member_count, random=np.random.default_rng(0), **tables
    )


def create_image_scenario(member_count, row_count, keys):
    random, arrays = np.random.default_rng(0), {}
    for part, count in (("train", member_count * row_count), ("test", 200)):
        arrays[f"x_{part}"] = random.integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
        arrays[f"y_{part}"] = np.arange(count) % 10
    with scratch() as directory:
        np.savez(directory / "images.npz", **arrays)
        return create_scenario(directory / "images.npz", member_count, keys)


def read_selection_keys():
    keys = tomllib.loads((ROOT / "examples/studies/selection-full.toml").read_text())["set"]
    return pd.json_normalize(keys).iloc[0].to_dict()


def time_rounds(scenario, on_close=lambda round_number: None):
    """The seconds from each closing to the next, through the real services and the log."""
    times = []

    def record_closing(line):
        if line.startswith(("row counts", "round")):
            times.append(time.perf_counter())
            on_close(len(times) - 1)

    limits = Limits(max_epsilon=1e3, refuse_drowned_plans=False)
    run_job(scenario, None, limits, None, progress=record_closing)
    return [stop - start for start, stop in pairwise(times)]


def time_private_gin():
    random = np.random.default_rng(0)
    smiles = ["".join(random.choice(FRAGMENTS, random.integers(3, 18))) for _ in range(7500)]
    table = pd.DataFrame({"smiles": smiles, "label": [text.count("N") > 1 for text in smiles]})
    scenario = create_scenario(table, 3, {"smiles": "smiles", "privacy.epsilon": 8})
    return sum(time_rounds(scenario))


def time_shadows():
    scenario = create_image_scenario(
        3, 2000, {"privacy.epsilon": 8, "rounds": 20, "rule": "screened"}
    )
    members = [*scenario.rows.values()]
    masks = halves(64, sum(map(len, members)), 0.75, np.random.default_rng(0))
    start = time.perf_counter()
    train_shadows(method_for(scenario.plan), scenario.given, members, masks, "benchmark")
    return time.perf_counter() - start


def time_shapley_values():
    scenario = create_image_scenario(1, 200, {"privacy.unit": "off"})
    method, rows = method_for(scenario.plan), Rows.pooled([*scenario.rows.values()])
    model, random = method.start(scenario.given, []), np.random.default_rng(0)
    updates = random.normal(0, 0.01, (10, len(model["parameters"]))).astype(np.float32)
    examiner, times = method.examiner(scenario.given, rows), []
    for _ in range(4):
        tensors = [{"parameters": update} for update in updates]
        game = round_game(examiner, "multiclass", rows.labels, model, tensors, 0)
        shapley(game, len(updates), None, random)
        times.append(time.perf_counter())
    return statistics.median(stop - start for start, stop in pairwise(times))


JOBS = {
    "gin": ("Private `gin`: 30 rounds, three members of 2,000 molecules", time_private_gin),
    "shadows": ("64 shadow models: private `cnn`, 20 rounds, three members", time_shadows),
    "shapley": ("Exact Shapley values of one round: `cnn`, ten members", time_shapley_values),
}

if __name__ == "__main__":
    print(JOBS[sys.argv[1]][1]())
