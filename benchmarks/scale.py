"""Time and memory at the usual size and at ten times it, written into docs/scale.md.

usage: scripts/run --dev python benchmarks/scale.py [TABLE...]

All rows are synthetic. Memory is each process's own peak, without the files that it maps.
"""

import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress

import numpy as np
import pandas as pd
import psutil
import pyarrow
import pyarrow.csv

from deployments import FEDBUS, deployed, wait_until
from reporting import report, scratch, size
from rounds import pace

SIMULATED = {
    "Rows for each": [(3, 100_000, 20), (3, 1_000_000, 20)],
    "Columns": [(3, 5000, 50), (3, 5000, 500)],
    "Members": [(50, 200, 20), (500, 200, 20)],
}
SHOWN = ["verification", "robust-aggregation"]


def memory(process):
    found = process.memory_info()
    return found.rss - found.shared


@contextmanager
def peaks(processes):
    """Yields the most memory that each of these, by name, has held since."""
    most, done = Counter(), threading.Event()

    def watch():
        while not done.wait(0.1):
            for name, process in list(processes.items()):
                with suppress(psutil.Error):
                    most[name] = max(most[name], memory(process))

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield most
    finally:
        done.set()
        watcher.join()


def write_rows(path, rows, columns, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, columns)).round(4)
    risk = x[:, 0] - x[:, 1] * x[:, 2] + np.abs(x[:, 3]) + random.normal(0, 0.5, rows)
    frame = pd.DataFrame(x).add_prefix("x").assign(label=1 * (risk > 2))
    pyarrow.csv.write_csv(pyarrow.Table.from_pandas(frame), path)
    return path


def simulate(members, rows, columns):
    with scratch() as folder:
        command = [FEDBUS, "simulate", "--out", folder / "run"]
        command += [write_rows(folder / f"{n}.csv", rows, columns, n) for n in range(members)]
        for seed, (name, count) in enumerate(
            {"public": 1000, "test": 1000, "reference": 500}.items()
        ):
            command += [f"--{name}", write_rows(folder / name, count, columns, members + seed)]
        start = time.monotonic()
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        with peaks({"": process}) as most:
            *_, federated = (time.monotonic() for line in process.stderr if b"fitting" in line)
            assert process.wait() == 0
        return federated - start, time.monotonic() - start, most[""]


def simulated():
    yield "Grows", "Members", "Rows", "Columns", "Seconds to the last round", "In all", "Memory"
    for name, sizes in SIMULATED.items():
        for shape in sizes:
            federated, whole, most = simulate(*shape)
            yield name, *(f"{count:,}" for count in shape), federated, whole, size(most)


def on_the_broker():
    yield "Members", "Parameters", "Seconds for a round", "A member", *SHOWN, "Any other service"
    for cells in ([(5, 4000), (50, 4000)], [(3, 10**7), (3, 10**8)]):
        with scratch() as folder, deployed("Kafka", folder) as deployment:
            for members, values in cells:
                with (
                    deployment.echoing(members, values) as job,
                    peaks(deployment.processes.processes) as most,
                ):
                    seconds = pace(lambda: deployment.rounds(job))
                    member = max(most[name] for name in deployment.members)
                others = max(most[name] for name in ours(deployment) if name not in SHOWN)
                held = member, *(most[name] for name in SHOWN), others
                yield members, f"{values:,}", seconds, *map(size, held)


def over_rounds():
    with (
        scratch() as folder,
        deployed("Kafka", folder) as deployment,
        deployment.echoing(3, 4000) as job,
    ):
        names, running = [*ours(deployment), *deployment.members][:-2], deployment.processes
        yield "After round", "Seconds for a round", *names[:-1], "a member"
        for rounds in (200, 1000, 2000):
            wait_until(lambda n=rounds: deployment.rounds(job) >= n, "the rounds", 1200)
            held = [size(memory(running.processes[name])) for name in names]
            yield f"{rounds:,}", pace(lambda: deployment.rounds(job)), *held


def ours(deployment):
    return [name for name in deployment.services if name not in ("kafka", "postgres")]


TABLES = {"simulated": simulated, "broker": on_the_broker, "rounds": over_rounds}

if __name__ == "__main__":
    report("scale.md", TABLES, __doc__)
