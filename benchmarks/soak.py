"""One private job on the real broker, under random kills and a full disk. It must lose nothing.

usage: scripts/run --dev python benchmarks/soak.py DISK [--minutes 20] [--seed 0]

DISK is an empty file system of its own, of about 3 GB, because it is filled to the last byte:
    mount -t tmpfs -o size=3g tmpfs DISK
It holds the broker, the database, the blobs and the members' folders.
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import fedbus
from deployments import deployed, wait_until
from fedbus.auditor.tail import Tail
from fedbus.trainer.folder import MemberFolder
from fedbus.trainer.tables import answered, ledger
from fedbus.trainer.witness import witnessed
from fedbus_schemas import events
from fedbus_schemas.topics import Topic

MEMBERS = 4
FULL_EVERY = 8  # Faults.


class Soak:
    def __init__(self, deployment, job, chance):
        self.deployment, self.job, self.chance = deployment, job, chance
        self.processes, self.tally = deployment.processes, Counter()

    def run(self, seconds):
        end, faults = time.monotonic() + seconds, 0
        while time.monotonic() < end:
            faults += 1
            self.fill_the_disk() if faults % FULL_EVERY == 0 else self.kill_some()
            self.supervise(self.chance.uniform(2, 20))
        self.await_a_round()

    def kill_some(self):
        names = self.chance.sample(sorted(self.processes.processes), self.chance.choice([1, 1, 3]))
        print("killing", *names, flush=True)
        for name in names:
            self.deployment.restart(name)
        self.tally["processes killed"] += len(names)

    def fill_the_disk(self):
        self.await_a_round()  # So that it fills with work in flight.
        print("filling the disk", flush=True)
        ballast, end = self.processes.folder / "ballast", time.monotonic() + 15
        with ballast.open("wb", buffering=0) as file:
            while time.monotonic() < end:  # Whatever is freed is taken again.
                with suppress(OSError):
                    while file.write(bytes(1 << 20)):
                        pass
                self.supervise(0.2)
        ballast.unlink()
        self.tally["full disks"] += 1
        self.await_a_round()

    def supervise(self, seconds):
        """Restarts whatever has stopped, as Compose would."""
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            for name in [*self.deployment.services, *self.deployment.members]:
                if self.processes.processes[name].poll() is not None:
                    print("restarting", name, flush=True)
                    self.tally["stopped by themselves"] += 1
                    self.restart(name)
            time.sleep(0.2)

    def restart(self, name):
        stopped = self.processes.processes[name]
        try:
            self.deployment.restart(name)
        except OSError:  # The broker's settings cannot be written yet.
            self.processes.processes[name] = stopped

    def await_a_round(self):
        seen = set()

        def moved():
            self.supervise(0.5)
            with suppress(ConnectionError):
                seen.add(self.deployment.rounds(self.job))
            return len(seen) > 2

        wait_until(moved, "the job to go on", 300)
        print("round", max(seen), flush=True)


def check(deployment, job, out):
    console, folder = deployment.console, deployment.processes.folder
    entries = Tail.start(console.gateway.charter).follow(
        lambda at: console.gateway.read(Topic.AUDIT, at, wait=0)
    )
    opened, closed, verdicts = [], [], Counter()
    for event in (signed.event for _, signed in entries):
        if isinstance(event, events.RoundOpened):
            opened.append(event.round)
        elif isinstance(event, events.RoundClosed):
            closed.append(event.round)
            assert len(event.participants) == MEMBERS, f"round {event.round}: {event.outcomes}"
        elif isinstance(event, events.UpdateJudged):
            verdicts[event.member, event.round] += 1
    assert opened == closed == list(range(len(opened))), "a round is missing or repeated"
    assert len(verdicts) == verdicts.total() == MEMBERS * len(opened), (
        "an update is lost or doubled"
    )

    for view in console.members():
        own = MemberFolder(folder / view.name)
        with own.books() as (sql, _):
            assert sorted(answered(sql)) == [(job, round) for round in opened]
            assert abs(ledger(sql).most().epsilon(1e-5) - view.spent) < 1e-9, "the ledgers differ"
        assert not witnessed(own.state).alarms

    size = console.export(out, job, with_updates=True)
    replayed = fedbus.replay(out)
    assert replayed.exact == len(opened) and not replayed.unchecked, replayed
    return {"rounds, each replayed exactly": len(opened), "log entries": size}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("disk", type=Path)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not options.disk.is_mount() or any(options.disk.iterdir()):
        parser.error(f"{options.disk} is not an empty file system of its own")
    logs = Path(tempfile.mkdtemp(prefix="soak-"))
    (options.disk / "logs").symlink_to(logs)
    print(f"logs are in {logs}", flush=True)
    with (
        deployed("Kafka", options.disk) as deployment,
        deployment.echoing(MEMBERS, 2000, vias=("kafka", "http"), quorum=MEMBERS) as job,
        tempfile.TemporaryDirectory() as out,
    ):
        soak = Soak(deployment, job, random.Random(options.seed))
        soak.run(60 * options.minutes)
        deployment.end(job)
        print("nothing was lost:", soak.tally | Counter(check(deployment, job, Path(out))))


if __name__ == "__main__":
    main()
