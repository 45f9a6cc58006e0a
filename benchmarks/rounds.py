"""Seconds for one round whose trainers do no work: fedbus over Kafka and HTTP, beside Flower."""

import time

from deployments import deployed, wait_until
from flower_runs import flower
from reporting import scratch, size

CELLS = [(3, 4_000), (10, 4_000), (3, 1_000_000), (3, 11_000_000)]
TIMED_SECONDS, FEWEST_ROUNDS = 8, 3
WARM_UP_SECONDS = 12  # For the broker's JIT compiler. The others have none, and skip only a round.


def pace(rounds_done, warm_up=0):
    """From a function that counts finished rounds, to the seconds that one takes."""

    def next_ending(after_seconds, after_rounds):
        time.sleep(after_seconds)
        seen = max(rounds_done(), after_rounds)
        wait_until(lambda: rounds_done() > seen, "a round to end", 300)
        return time.monotonic(), rounds_done()

    start, first = next_ending(0, 0)
    if warm_up:
        start, first = next_ending(warm_up, 0)
    end, last = next_ending(TIMED_SECONDS, first + FEWEST_ROUNDS - 1)
    return (end - start) / (last - first)


def fedbus_paces(door, cells=CELLS):
    with scratch() as folder, deployed(door, folder) as deployment:
        for cell in cells:
            with deployment.echoing(*cell, rule="mean", privacy={"unit": "off"}) as job:
                yield pace(lambda: deployment.rounds(job), WARM_UP_SECONDS * (door == "Kafka"))


def flower_pace(way, members, values):
    job = {"work": "echo", "members": members, "values": values, "rounds": 1_000_000}
    with scratch() as folder, flower(way, folder, **job) as rounds_done:
        return pace(rounds_done)


def table():
    yield "Members", "Update", "Kafka", "HTTP", "Flower", "Lead", "Flower's direct gRPC"
    paces = [*fedbus_paces("Kafka")], [*fedbus_paces("HTTP")]
    for cell, *ours in zip(CELLS, *paces, strict=True):
        theirs, direct = (flower_pace(way, *cell) for way in ("runtime", "direct"))
        leads = ", ".join(f"{theirs / own:.3g}×" for own in ours)
        yield cell[0], size(4 * cell[1]), *ours, theirs, f"**{leads}**", direct
