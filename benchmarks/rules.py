"""`fedbus.aggregate` beside Flower and ByzFL, on standard normal float32 updates.

A fifth of the members count as attackers. Each library gets its input as it likes it best, made
outside the timed call, and each peer counts by the fastest of its forms.
"""

import importlib.util
import json
import logging
import os
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import numpy as np

from environments import QUIET, environment

RULES = ("mean", "median", "trimmed-mean", "krum", "multi-krum", "bulyan", "geometric-median")
SIZES = ("10x1e5", "50x1e6", "15x11e6")
ITERATIONS = 3  # ByzFL's default.
SMALL = 10**6


def attackers(rule, n):
    return (n - 3) // 4 if rule == "bulyan" else n // 5


def ours(matrix):
    import fedbus

    for rule in RULES:
        options = {"byzantine": attackers(rule, len(matrix)), "iterations": ITERATIONS}
        yield (
            rule,
            lambda options=options, rule=rule: partial(fedbus.aggregate, matrix, rule, **options),
        )
    pool, halves = ThreadPoolExecutor(2), np.array_split(matrix.ravel(), 2)
    yield "read", lambda: lambda: [*pool.map(np.max, halves)]


def flower(matrix):
    from flwr import app
    from flwr.server.strategy import aggregate as helpers
    from flwr.serverapp import strategy

    logging.disable(logging.WARNING)
    n, f, few = len(matrix), attackers("krum", len(matrix)), attackers("bulyan", len(matrix))

    def reply(node, row):
        content = {"model": app.ArrayRecord([row]), "size": app.MetricRecord({"num-examples": 1})}
        header = app.Metadata(1, f"{node}", node, 1, "0", "1", time.time(), 3600, "train")
        return app.Message(app.RecordDict(content), metadata=header)

    def through(chosen):
        return partial(
            chosen.aggregate_train, 1, [reply(i + 2, row) for i, row in enumerate(matrix)]
        )

    def direct(helper, *arguments, **options):
        return partial(helper, [([row], 1) for row in matrix], *arguments, **options)

    forms = {
        "mean": (strategy.FedAvg(), [helpers.aggregate]),
        "median": (strategy.FedMedian(), [helpers.aggregate_median]),
        "trimmed-mean": (strategy.FedTrimmedAvg(beta=0.2), [helpers.aggregate_trimmed_avg, 0.2]),
        "krum": (strategy.Krum(num_malicious_nodes=f), [helpers.aggregate_krum, f, 0]),
        "multi-krum": (
            strategy.MultiKrum(num_malicious_nodes=f, num_nodes_to_select=n - f),
            [helpers.aggregate_krum, f, n - f],
        ),
    }
    for rule, (chosen, helper) in forms.items():
        yield rule, partial(through, chosen)
        yield rule, partial(direct, *helper)
    yield "bulyan", partial(through, strategy.Bulyan(num_malicious_nodes=few))
    yield (
        "bulyan",
        partial(direct, helpers.aggregate_bulyan, few, helpers.aggregate_krum, to_keep=0),
    )


def byzfl(matrix):
    import torch

    # Its top level imports torchvision, which the aggregators do not need.
    sys.modules["byzfl"] = importlib.util.module_from_spec(importlib.util.find_spec("byzfl"))
    theirs, f = importlib.import_module("byzfl.aggregators"), attackers("krum", len(matrix))
    forms = {
        "mean": theirs.Average(),
        "median": theirs.Median(),
        "trimmed-mean": theirs.TrMean(f),
        "krum": theirs.Krum(f),
        "multi-krum": theirs.MultiKrum(f),
        "geometric-median": theirs.GeometricMedian(T=ITERATIONS),
    }
    for rule, aggregator in forms.items():
        for values in (matrix, torch.from_numpy(matrix)):
            yield rule, partial(partial, aggregator, values)


def seconds(prepare, small):
    """The median, after a warm-up. A call that takes seconds is its own warm-up."""
    times = []
    while len(times) < (100 if small else 8) and sum(times) < 2:
        call, start = prepare(), time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return median(times[1:] or times)


def extra_megabytes(prepare):
    tracemalloc.start()
    prepare()()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def measure(library, size):
    n, d = (int(float(part)) for part in size.split("x"))
    matrix, found = np.random.default_rng(1).standard_normal((n, d), np.float32), {}
    for rule, prepare in library(matrix):
        found[rule] = min(found.get(rule, np.inf), seconds(prepare, matrix.size <= SMALL))
        if library is ours:
            found[f"{rule} MB"] = extra_megabytes(prepare)
    return found


def in_own_process(library, size):
    python = sys.executable if library == "ours" else environment(library) / "bin" / "python"
    command = [python, __file__, library, size]
    return json.loads(subprocess.check_output(command, env=os.environ | QUIET))


def table():
    yield "Rule", *(size.replace("x", " × ") for size in SIZES)
    found = [[in_own_process(name, size) for name in ("ours", "flower", "byzfl")] for size in SIZES]
    for rule in RULES:
        leads = [min(peer.get(rule, np.inf) for peer in peers) / own[rule] for own, *peers in found]
        times = [1000 * own[rule] for own, *_ in found]
        yield f"`{rule}`", *map("{:.3g} ({:.2g}×)".format, times, leads)
    yield "One read of the matrix", *(1000 * own["read"] for own, *_ in found)
    most = (max(own[f"{rule} MB"] for rule in RULES) for own, *_ in found)
    yield "Most extra memory, result included", *map("{:.0f} MB".format, most)


if __name__ == "__main__":  # One library at one size, in that library's environment.
    print(json.dumps(measure(globals()[sys.argv[1]], sys.argv[2])))
