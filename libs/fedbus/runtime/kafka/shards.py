"""Runs a service's workers in threads, one at a time for each shard, and rides out outages."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from aiokafka.errors import KafkaError
from sqlalchemy.exc import IntegrityError, InterfaceError, OperationalError

from fedbus.runtime.kafka.health import Health
from fedbus.runtime.outbox import Publish
from fedbus.runtime.records import Record, subject
from fedbus.runtime.worker import Worker

T = TypeVar("T")
Spawn = Callable[[Coroutine[Any, Any, Any]], object]

# IntegrityError: another replica got there first, as the next try will see.
OUTAGES = (OperationalError, InterfaceError, IntegrityError, OSError, KafkaError)

_THREADS = 4
_BATCH = 200
_RETRY_SECONDS = 0.5
# Waiting for company makes batches, where no round is waiting for the result.
_LINGER_SECONDS = 0.15


@dataclass(frozen=True)
class _Waiting:
    record: Record
    appended: float
    done: asyncio.Future[None]


@dataclass
class _Shard:
    worker: Worker
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    queue: list[_Waiting] = field(default_factory=list)
    urgent: asyncio.Event = field(default_factory=asyncio.Event)


class Shards:
    def __init__(
        self,
        worker: Worker,
        publish: Publish,
        health: Health,
        recover: Callable[[], Awaitable[None]],
        spawn: Spawn,
    ) -> None:
        self._main, self._service = worker, worker.service
        self._publish, self._health, self._recover, self._spawn = publish, health, recover, spawn
        self._shards = {"": _Shard(worker)}
        self._latest: dict[tuple[str, int], float] = {}
        self._threads = ThreadPoolExecutor(_THREADS if self._service.parallel else 1)

    def parked(self) -> list[str]:
        return [name for name, shard in self._shards.items() if shard.worker.maybe_parked]

    def busy(self, name: str) -> bool:
        return self._shard(name).turn.locked()

    def submit(self, record: Record, appended: float) -> asyncio.Future[None]:
        """Done once the record is committed. Whatever is waiting by then shares its transaction."""
        name = self._service.shard(record.topic, subject(record.headers))
        shard, done = self._shard(name), asyncio.get_running_loop().create_future()
        if not shard.queue:
            self._spawn(self._drain(name, shard))
        # Even if the broker's clock steps back, a partition keeps its order.
        lane = record.topic, record.partition
        self._latest[lane] = max(appended, self._latest.get(lane, 0))
        shard.queue.append(_Waiting(record, self._latest[lane], done))
        if not self._service.can_wait(record.topic) or len(shard.queue) >= _BATCH:
            shard.urgent.set()
        return done

    async def run(self, name: str, work: Callable[[Worker], T]) -> T:
        """Does the work, and sends what came of it. It is tried again until the outage ends."""
        shard, failed = self._shard(name), False

        def work_and_send() -> T:
            if failed:
                shard.worker.resume()
            result = work(shard.worker)
            shard.worker.flush(self._publish)
            return result

        async with shard.turn:
            while True:
                try:
                    if failed:
                        await self._recover()
                    with self._health.working():
                        result = await asyncio.wrap_future(self._threads.submit(work_and_send))
                except OUTAGES as error:
                    failed, cause = True, getattr(error, "orig", error)
                    self._health.outage = f"{type(cause).__name__}: {cause}".splitlines()[0]
                    await asyncio.sleep(_RETRY_SECONDS)
                else:
                    if failed:
                        self._health.outage = None
                    return result

    async def _drain(self, name: str, shard: _Shard) -> None:
        refused: set[str] = set()
        while shard.queue:
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    shard.urgent.wait(), _RETRY_SECONDS if refused else _LINGER_SECONDS
                )
            # A cause reached the broker before its effect, so this order seldom parks anything.
            shard.queue.sort(key=lambda waiting: waiting.appended)
            batch = shard.queue if refused else shard.queue[:_BATCH]
            records = [waiting.record for waiting in batch]
            taken = {record.position for record in records}
            refused = {
                r.position for r in await self.run(name, partial(Worker.receive, records=records))
            }
            taken -= refused
            for waiting in shard.queue:
                if waiting.record.position in taken:
                    waiting.done.set_result(None)
            shard.queue = [waiting for waiting in shard.queue if not waiting.done.done()]
            if refused or not shard.queue:
                shard.urgent.clear()

    def _shard(self, name: str) -> _Shard:
        if name not in self._shards:
            self._shards[name] = _Shard(replace(self._main, shard=name))
        return self._shards[name]
