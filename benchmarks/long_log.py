"""A long log of 100 members: verifying it, proving from it, and the console on it.

One real round is run, and its decisions are then signed again under each later round's number.

usage: scripts/run --dev python benchmarks/long_log.py [--entries 1000000] [--console-rounds 1000]
"""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from statistics import median

import httpx
import numpy as np
import pandas as pd
import psutil

import fedbus
from fedbus.auditor.export import write_log
from fedbus.completing import submission
from fedbus.data.files import read_table
from fedbus.merkle.checkpoint import Checkpoint
from fedbus.merkle.tree import Tree, leaf_hash
from fedbus.planning import make_plan
from fedbus.runtime.records import Record
from fedbus.runtime.service import SERVICES
from fedbus.runtime.signing import sign, unseal
from fedbus.simulation.federation import Federation
from fedbus_schemas import events
from fedbus_schemas.topics import Role, Topic

sys.path.append(str(Path(__file__).parents[1] / "scripts"))
from local_stack import Processes, free_ports, wait_until

FEDBUS, MEMBERS = Path(sys.executable).with_name("fedbus"), 100

# The other services know nothing of the rounds that were signed again.
GATEWAY_ALONE = """
from fedbus import cli
from fedbus.deployment import serving
serving.SERVICES = [serving.Role.GATEWAY]
cli.main()
"""


def rows(seed):
    frame = pd.DataFrame(np.random.default_rng(seed).normal(size=(100, 3)), columns=[*"xyz"])
    return frame.assign(label=frame["x"] > 0)


def one_round(federation):
    """The log up to the end of the first training round."""
    for number in range(MEMBERS):
        invitation = federation.operator.admit(f"member-{number}", 1000)
        home, policy = federation.home.folder / f"{number}", fedbus.Policy(jobs=("long",))
        fedbus.Trainer(rows(number), home, invitation, policy).connect(federation.bus)
    plan, public = make_plan(None, {"rounds": 100_000, "deadline": 86_400}), read_table(rows(999))
    plan, given, reference = submission(plan, public, public)
    federation.operator.start_job(plan, given, "long", reference)
    for record in federation.bus.follow():
        if isinstance(event := unseal(record.value).event, events.UpdateJudged) and event.round:
            federation.bus.detach(Role.SELECTION)
            break
    federation.bus.settle()
    return [unseal(e.entry.envelope) for e in federation.published(events.EntryLogged)]


def entries(federation, real):
    keys, name = {role: federation.home.key(role) for role in SERVICES}, federation.charter.name
    template = [signed for signed in real if getattr(signed.event, "round", 0) == 1]
    model = next(s.event.model for s in template if isinstance(s.event, events.RoundClosed))
    each = Counter(signed.message.source for signed in template)

    def decisions():
        yield from real
        last = {signed.message.source: leaf_hash(signed.to_bytes()).hex() for signed in template}
        for later in count(1):
            for signed in template:
                changes = {"round": 1 + later} | (
                    {"base_model": model} if hasattr(signed.event, "trains") else {}
                )
                header = signed.message.model_dump(
                    include={"federation", "source", "trigger", "after"}
                )
                place = signed.message.sequence + later * each[source := signed.message.source]
                header["previous"] = last[source]
                again = sign(
                    signed.event.model_copy(update=changes),
                    keys[source],
                    time=time.time(),
                    sequence=place,
                    **header,
                )
                last[source] = leaf_hash(again.to_bytes()).hex()
                yield again

    tree = Tree()
    for signed in decisions():
        tree = tree.append(signed.to_bytes())
        note = (
            Checkpoint(tree.size, tree.root).sign(name, keys[Role.AUDIT])
            if signed.event.checkpointed
            else None
        )
        own = {
            "event": json.loads(signed.payload),
            "envelope": signed.envelope,
            "root": tree.root.hex(),
        }
        yield events.LogEntry.model_construct(
            version=1, index=tree.size - 1, checkpoint=note, **own
        )


def verifying(federation, real, size):
    folder, key = federation.home.folder, federation.home.key(Role.AUDIT)
    seal = events.LogSeal.model_construct(version=1)

    def sealed():
        for entry in islice(entries(federation, real), size):
            yield entry
        note = Checkpoint(size, bytes.fromhex(entry.root), True).sign(federation.charter.name, key)
        vars(seal)["seal"] = note

    write_log(folder, federation.charter, sealed(), seal)
    log, public, peak = folder / "audit.jsonl", folder / "audit.pub", 0
    print(f"{size:,} entries, {log.stat().st_size / 1e9:.1f} GB", flush=True)
    start, process = (
        time.perf_counter(),
        psutil.Popen([FEDBUS, "audit", "verify", log, "--key", public]),
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children()]))
        time.sleep(0.5)
    print(f"verify: {time.perf_counter() - start:.0f} s, {peak / 1e6:.0f} MB in all its processes")
    print(f"the index, once: {timed(lambda: fedbus.prove(log, public, entry=0), 1) / 1000:.0f} s")
    places = iter(np.random.default_rng(0).integers(size, size=50).tolist())
    print(f"a proof: {timed(lambda: fedbus.prove(log, public, entry=next(places)), 50):.1f} ms")


def fill_gateway(federation, real, rounds):
    key, name = federation.home.key(Role.AUDIT), federation.charter.name
    more = islice(entries(federation, real), len(real), len(real) + rounds * (MEMBERS + 5))
    while batch := [*islice(more, 500)]:
        logged = (
            sign(
                events.EntryLogged(entry=e),
                key,
                federation=name,
                source=Role.AUDIT,
                time=time.time(),
            )
            for e in batch
        )
        records = [
            Record(Topic.AUDIT, 1, e.index, s.to_bytes())
            for e, s in zip(batch, logged, strict=True)
        ]
        federation.workers[Role.GATEWAY].receive(records)


def browsing(folder):
    with Processes(folder, FEDERATED_HOME=str(folder)) as processes:
        processes.spawn(
            "server", [sys.executable, "-c", GATEWAY_ALONE, "server", "--port", *free_ports(1)]
        )
        wait_until(lambda: "serving" in processes.log("server"), "the server")
        processes.spawn("link", [FEDBUS, "console"]).wait()
        link = processes.log("link").strip()
        browser = httpx.Client(
            base_url=link.partition("/console")[0], follow_redirects=True, timeout=60
        )
        browser.get(link)
        for moment in ("while it verifies the log", "after"):
            for page in ("", "/jobs/long", "/jobs/long/rounds/2", "/log"):
                first, usual = (
                    timed(lambda p=page: browser.get(f"/console{p}").raise_for_status(), n)
                    for n in (1, 9)
                )
                print(
                    f"/console{page}, {moment}: {first:.0f} ms at first, then {usual:.0f} ms",
                    flush=True,
                )
            while "The log verifies" not in browser.get("/console/log").text:
                time.sleep(2)


def timed(work, times):
    spans = []
    for _ in range(times):
        start = time.perf_counter()
        work()
        spans.append(time.perf_counter() - start)
    return 1000 * median(spans)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1_000_000)
    parser.add_argument("--console-rounds", type=int, default=1000)
    given, limits = parser.parse_args(), events.Limits(refuse_drowned_plans=False)
    with tempfile.TemporaryDirectory() as folder:
        with Federation(folder, limits, roles=SERVICES) as federation:
            real = one_round(federation)
            if given.entries:
                verifying(federation, real, given.entries)
            fill_gateway(federation, real, given.console_rounds)
        if given.console_rounds:
            browsing(Path(folder))


if __name__ == "__main__":
    main()
