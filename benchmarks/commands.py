"""Seconds for each job as a command, start-up included, and from Python."""

import subprocess
import timeit

import pandas as pd

import fedbus
from deployments import FEDBUS
from reporting import SHARED, scratch

CASE = SHARED / "cases" / "fraud-2"
LARGE = 500_000


def seconds(action):
    """The best of three, unless it takes long."""
    times = [timeit.timeit(action, number=1)]
    return min(times + timeit.repeat(action, number=1, repeat=2 * (times[0] < 10)))


def both(name, arguments, action=None):
    def command():
        subprocess.run([FEDBUS, *arguments], check=True, capture_output=True)

    return name, seconds(command), seconds(action) if action else ""


def table():
    yield "Job", "Command", "Python"
    with scratch() as folder:
        yield both("`--help`", ["--help"])
        yield both("`demo`", ["demo", "--out", folder / "demo"], lambda: fedbus.demo(folder / "d"))
        yield from simulating(run := folder / "run")
        yield from predicting(run / "members" / "exchange-1", folder)
        yield both(
            "`privacy epsilon`",
            ["privacy", "epsilon", "--noise-multiplier=2", "--rounds=10"],
            lambda: fedbus.epsilon(noise_multiplier=2, rounds=10),
        )


def simulating(run):
    members, public, test = sorted(CASE.glob("exchange-*")), CASE / "public.csv", CASE / "test.csv"
    yield both(
        "`simulate`, eight exchanges",
        ["simulate", *members, "--public", public, "--test", test, "--out", run],
        lambda: fedbus.simulate(members, public=public, test=test, out=run),
    )
    log, key = run / "audit.jsonl", run / "audit.pub"
    yield both(
        "`audit verify`, that run",
        ["audit", "verify", log, "--key", key],
        lambda: fedbus.verify_log(log, key),
    )
    yield both("`audit replay`, that run", ["audit", "replay", run], lambda: fedbus.replay(run))


def predicting(model, folder):
    detector, test, file = fedbus.load(model), pd.read_csv(CASE / "test.csv"), folder / "rows.csv"
    for count in (1, len(test), LARGE):
        (rows := test.sample(count, replace=True, random_state=0)).to_csv(file, index=False)
        name = f"`predict`, {count:,} row{'s' * (count > 1)}"
        yield both(name, ["predict", model, file], lambda rows=rows: detector.predict(rows))
    yield both("the same with `--explain`", ["predict", model, file, "--explain"])
