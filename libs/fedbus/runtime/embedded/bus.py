"""Delivery, one lane at a time. Its own clock moves only when nothing can be delivered."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import TypeVar

from sqlalchemy import MetaData

from fedbus.runtime import outbox
from fedbus.runtime.blobs import BlobStore
from fedbus.runtime.database import Database
from fedbus.runtime.embedded.chaos import Chaos, Crash, CrashingDatabase
from fedbus.runtime.embedded.log import Lane, Log, metadata
from fedbus.runtime.records import Outgoing, Record
from fedbus.runtime.worker import Worker
from fedbus_schemas.topics import Role, Topic

# Cursors may lag, since the inbox makes a repeat harmless. This bounds the work after a crash.
_DELIVERIES_PER_SAVE = 500
_BATCH = 100

T = TypeVar("T")


@dataclass(frozen=True)
class _Consumer:
    worker: Worker
    attachments: BlobStore | None
    uploaded: set[str] = field(default_factory=set)  # Ahead of the events that name them.


class EmbeddedBus:
    def __init__(
        self,
        home: Path,
        *,
        durable: bool = True,
        chaos: Chaos | None = None,
        blobs: BlobStore | None = None,
        real_time: bool = False,
        member_thread_count: int = 0,
    ) -> None:
        """With `member_thread_count`, that many members answer a round at once."""
        self.durable = durable
        self.blobs = blobs or BlobStore(home / "blobs", durable=durable)
        self._real_time = real_time
        self._chaos = chaos
        self._now = time.time()
        self._databases = [Database(home / "bus.sqlite", [metadata], durable=durable)]
        self.log = Log(self._databases[0])
        self._consumers: dict[str, _Consumer] = {}
        self._readers: dict[str, list[str]] = {}
        self._cursors = self.log.cursors()
        self._unsaved: dict[Lane, int] = {}
        self._deliveries = 0
        self._ready: dict[Lane, None] = {}  # An ordered set: lanes take turns.
        self._full: set[Lane] = set()
        # Such a member, or in real time a service that is set aside, has one delivery in a thread.
        self._threads = ThreadPoolExecutor(member_thread_count or None)
        self._members_in_threads = bool(member_thread_count)
        self._busy: dict[str, tuple[Lane, int, Future[list[Record]]]] = {}

    def now(self) -> float:
        return time.time() if self._real_time else self._now

    def database(self, path: Path, tables: list[MetaData]) -> Database:
        if self._chaos:
            self._databases.append(CrashingDatabase(path, tables, self._chaos))
        else:
            self._databases.append(Database(path, tables, durable=self.durable))
        return self._databases[-1]

    def attach(self, name: str, worker: Worker, attachments: BlobStore | None = None) -> None:
        self._consumers[name] = _Consumer(worker, attachments)
        self._readers.clear()
        for topic in self.log.ends:
            if worker.service.reads(topic):
                self._offer((name, topic))
        self._run(name, Worker.resume)

    def detach(self, name: str) -> Worker:
        """Takes a party offline. What it misses waits for it."""
        self._readers.clear()
        self._ready = {lane: None for lane in self._ready if lane[0] != name}
        return self._consumers.pop(name).worker

    def wake(self, name: str) -> None:
        self._run(name, lambda worker: None)

    def publish(self, *batch: Outgoing) -> None:
        self.log.append(batch)
        for topic in (outgoing.topic for outgoing in batch):
            if topic not in self._readers:
                consumers = self._consumers.items()
                self._readers[topic] = [n for n, c in consumers if c.worker.service.reads(topic)]
            for name in self._readers[topic]:
                self._offer((name, topic))

    def follow(self) -> Iterator[Record]:
        """Runs the bus as far as the reader reads, and ends when nothing more can happen."""

        def records(start: int) -> Iterator[Record]:
            for number in count(start):
                while number >= self.log.size:
                    if not self.step():
                        return
                yield self.log.numbered(number)

        return records(self.log.size)

    def settle(self) -> None:
        """Delivers all that can be delivered, without moving the clock."""
        while self._advance():
            pass

    def run(self) -> None:
        """Delivers everything, and passes every deadline."""
        while self.step():
            pass

    def step(self) -> bool:
        if self._advance():
            return True
        deadlines = {name: c.worker.next_deadline() for name, c in self._idle().items()}
        pending = [(at, name) for name, at in deadlines.items() if at is not None]
        if not pending or (self._real_time and min(pending)[0] > self.now()):
            return False
        at, name = min(pending)
        self._now = max(self._now, at)
        self._run(name, _pass_deadlines)
        return True

    def sweep(self, before: float) -> None:
        for consumer in self._idle().values():
            consumer.worker.sweep(before)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self.log.save_cursors(self._unsaved)
        for database in self._databases:
            database.close()

    def _advance(self) -> bool:
        """One delivery. On its own clock it collects the oldest thread's, so that runs repeat."""
        if self._real_time:
            for name in [name for name, (_, _, work) in self._busy.items() if work.done()]:
                self._collect(name)
        if self._ready:
            self._deliver()
        elif self._busy and not self._real_time:
            self._collect(next(iter(self._busy)))
        else:
            return False
        return True

    def _collect(self, name: str) -> None:
        lane, end, work = self._busy.pop(name)
        refused = work.result()
        self.wake(name)
        self._delivered(lane, end, refused)
        for topic in self.log.ends:
            if self._consumers[name].worker.service.reads(topic):
                self._offer((name, topic))

    def _idle(self) -> dict[str, _Consumer]:
        return {name: c for name, c in self._consumers.items() if name not in self._busy}

    def _offer(self, lane: Lane) -> None:
        if self._cursors.get(lane, 0) < self.log.ends[lane[1]]:
            self._ready[lane] = None

    def _deliver(self) -> None:
        lane = self._chaos.choose(self._ready) if self._chaos else next(iter(self._ready))
        name, topic = lane
        if name in self._busy:  # It is offered again when it is free.
            del self._ready[lane]
            return
        offset = self._cursors.get(lane, 0)
        end = min(self.log.ends[topic], offset + (self._chaos.batch() if self._chaos else _BATCH))
        if self._chaos and (earlier := self._chaos.repeat(offset)) is not None:
            self._run(name, lambda worker: worker.receive([self.log.at(topic, earlier)]))

        records = [self.log.at(topic, at) for at in range(offset, end)]
        if self._uses_thread((consumer := self._consumers[name]).worker, records):
            self._busy[name] = lane, end, self._threads.submit(self._receive, consumer, records)
            del self._ready[lane]
            return
        self._delivered(lane, end, self._run(name, lambda worker: worker.receive(records)))

    def _uses_thread(self, worker: Worker, records: list[Record]) -> bool:
        if self._members_in_threads and worker.service.role is Role.MEMBER:
            return records[0].topic == Topic.ROUNDS
        return self._real_time and worker.service.aside

    def _receive(self, consumer: _Consumer, records: list[Record]) -> list[Record]:
        """In a thread, which also uploads, so that the main one can verify other updates."""
        refused = consumer.worker.receive(records)
        with consumer.worker.database.read() as sql:
            self._upload(consumer, outbox.list_attachments(sql, consumer.worker.shard))
        return refused

    def _upload(self, consumer: _Consumer, digests: set[str]) -> None:
        if consumer.attachments:
            for digest in digests - consumer.uploaded:
                self.blobs.receive(digest, consumer.attachments.chunks(digest))
                consumer.uploaded.add(digest)

    def _delivered(self, lane: Lane, end: int, refused: list[Record]) -> None:
        name, _ = lane
        self._ready.pop(lane, None)
        self._cursors[lane] = self._unsaved[lane] = refused[0].offset if refused else end
        if refused:
            self._full.add(lane)
            return
        freed = {full for full in self._full if full[0] == name}
        self._full -= freed
        for waiting in (lane, *freed):
            self._offer(waiting)

        self._deliveries += 1
        if self._deliveries % _DELIVERIES_PER_SAVE == 0:
            self.log.save_cursors(self._unsaved)
            self._unsaved = {}

    def _run(self, name: str, work: Callable[[Worker], T]) -> T:
        """Does the work and sends what came of it. After a crash it restarts and tries again."""
        consumer, crashed = self._consumers[name], False

        def publish(batch: Sequence[Outgoing]) -> None:
            if batch:
                self._upload(consumer, {d for outgoing in batch for d in outgoing.attachments})
                consumer.uploaded.clear()
                self.publish(*batch)

        while True:
            try:
                if self._chaos:
                    self._chaos.armed = True
                if crashed:
                    consumer.worker.resume()
                result = work(consumer.worker)
                consumer.worker.flush(publish)
                return result
            except Crash:
                crashed = True
            finally:
                if self._chaos:
                    self._chaos.armed = False


def _pass_deadlines(worker: Worker) -> None:
    for subject in worker.overdue():
        worker.fire(subject)
    worker.unpark()
