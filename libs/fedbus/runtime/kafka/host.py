"""One service as a process on Kafka."""

import asyncio
import logging
import os
import time
from collections import defaultdict, deque
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import faust
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import IllegalStateError, KafkaError

from fedbus.errors import FedbusError
from fedbus.runtime import telemetry
from fedbus.runtime.home import Home
from fedbus.runtime.host import SWEEP_SECONDS, Front
from fedbus.runtime.kafka import wire
from fedbus.runtime.kafka.health import Health, is_ready
from fedbus.runtime.kafka.member_topics import MemberTopics
from fedbus.runtime.kafka.restore import check_against_log, log_tail
from fedbus.runtime.kafka.shards import OUTAGES, Shards
from fedbus.runtime.records import Outgoing
from fedbus.runtime.settings import DAY, Settings
from fedbus.runtime.worker import Worker
from fedbus_schemas.topics import Topic

log = logging.getLogger(__name__)

_IN_FLIGHT_PER_TOPIC = 500
_PARKED_POLL = 0.05
_TICK = 1.0
_PATIENCE = 3.0
_GIVE_UP_SECONDS = 45

_lag = telemetry.meter.create_gauge("fedbus.consumer.lag", "{record}")


class KafkaHost:
    kafka = True

    def __init__(self, worker: Worker, settings: Settings) -> None:
        self._worker, self._settings, self._role = worker, settings, worker.service.role
        self._tls = Home(settings.home).tls()
        self._health = Health(self._role, settings)
        self._shards = Shards(worker, self._publish, self._health, self._check_restore, self._spawn)
        self._member_topics: MemberTopics | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._probing = asyncio.Lock()

    def ready(self) -> bool:
        return is_ready(self._settings)

    def publish(self, outgoing: Outgoing) -> None:
        sending = asyncio.wait_for(wire.send(self._events, [outgoing]), 3 * _PATIENCE)
        try:
            asyncio.run_coroutine_threadsafe(sending, self._loop).result()
        except (KafkaError, TimeoutError) as error:
            raise ConnectionError("the broker is not answering") from error

    async def run(self, front: Front | None = None) -> None:
        """Never returns. Any failure ends the process, with the reason in its log."""
        await self._spawn(self._serve(front))

    async def _serve(self, front: Front | None) -> None:
        self._loop, settings = asyncio.get_running_loop(), self._settings
        await self._connect()
        await self._check_restore()
        await self._shards.run("", Worker.resume)
        if front:
            front(self, self._worker)
        if Topic.UPDATES in self._worker.service.topics:
            self._member_topics = MemberTopics(
                f"{self._role}.updates",
                settings,
                self._tls,
                self._worker.blobs,
                self._shards,
                self._spawn,
            )
            self._spawn(self._member_topics.run())
        app = self._faust_app()
        await app.start()
        self._spawn(self._keep_time())
        self._spawn(self._poll_parked())
        await self._watch(app)

    async def _connect(self) -> None:
        servers = self._settings.kafka
        while True:
            # A producer has one request in flight, so a large model gets one of its own.
            self._events, self._chunks = (wire.producer(servers, self._tls) for _ in range(2))
            self._probe = AIOKafkaConsumer(
                **wire.connection(servers, self._tls), fetch_max_wait_ms=50
            )
            clients = self._events, self._chunks, self._probe
            try:
                for client in clients:
                    await client.start()
                return
            except KafkaError:
                self._health.report("the broker is not answering")
                for client in clients:
                    await client.stop()
                await asyncio.sleep(_TICK)

    async def _check_restore(self) -> None:
        async with self._probing:
            tail = await log_tail(self._probe, self._role)
        await asyncio.to_thread(check_against_log, self._worker, tail)

    def _publish(self, batch: Sequence[Outgoing]) -> None:
        async def send() -> None:
            for outgoing in batch:
                for digest in outgoing.attachments:
                    chunks = await wire.send_blob(
                        self._chunks, Topic.MODELS, self._worker.blobs, digest
                    )
                    outgoing.headers[wire.LOCATION] = (
                        f"{digest} {(await asyncio.gather(*chunks))[0].offset}"
                    )
            await wire.send(self._events, batch)

        asyncio.run_coroutine_threadsafe(send(), self._loop).result()

    def _faust_app(self) -> faust.App:
        app = faust.App(
            str(self._role),
            broker=[f"kafka://{server}" for server in self._settings.kafka.split(",")],
            broker_credentials=faust.SSLCredentials(self._tls),
            consumer_group_instance_id=self._settings.instance,  # A restart takes over at once.
            broker_session_timeout=6.0,
            broker_heartbeat_interval=1.0,
            broker_commit_interval=1.0,
            store="memory://",
            table_standby_replicas=0,
            key_serializer="raw",
            value_serializer="raw",
            web_enabled=False,
            topic_disable_leader=True,
            topic_allow_declare=False,
            datadir=self._settings.home / "faust",
            loop=self._loop,
        )
        for topic in sorted(self._worker.service.topics - {Topic.UPDATES}):
            app.agent(app.topic(str(topic), allow_empty=True), name=f"read_{topic}")(self._consume)
        app.finalize()
        return app

    async def _consume(self, stream: Any) -> None:
        """Faust commits past a gap, so each partition's acks keep its order."""
        room = asyncio.Semaphore(_IN_FLIGHT_PER_TOPIC)
        unacked: dict[int, deque[tuple[Any, asyncio.Future[None]]]] = defaultdict(deque)

        def ack(partition: int, _: object) -> None:
            while unacked[partition] and unacked[partition][0][1].done():
                unacked[partition].popleft()[0].ack()
                room.release()

        async for event in stream.noack().events():
            await room.acquire()
            record = wire.to_record(event.message)
            done = self._shards.submit(record, event.message.timestamp)
            unacked[record.partition].append((event, done))
            done.add_done_callback(partial(ack, record.partition))

    async def _poll_parked(self) -> None:
        """A parked event's cause may be handled in another replica."""
        while self._worker.service.divided:
            await asyncio.sleep(_PARKED_POLL)
            for shard in self._shards.parked():
                if not self._shards.busy(shard):
                    self._spawn(self._shards.run(shard, Worker.unpark))

    async def _keep_time(self) -> None:
        shards, service, swept = self._shards, self._worker.service, 0.0
        while True:
            await asyncio.sleep(_TICK)
            due, unfinished = await shards.run("", lambda w: (w.overdue(), w.unfinished_shards()))
            for subject in due:
                if not shards.busy(shard := service.shard("", subject)) or not shard:
                    self._spawn(shards.run(shard, partial(Worker.fire, subject=subject)))
            for shard in unfinished:  # Perhaps left by a replica that has died.
                if not shards.busy(shard):
                    self._spawn(shards.run(shard, Worker.resume))
            if time.time() - swept > SWEEP_SECONDS:
                swept = time.time()
                await shards.run(
                    "", lambda w: w.sweep(time.time() - self._settings.keep_days * DAY)
                )

    async def _watch(self, app: faust.App) -> None:
        while not app.crashed:
            try:
                stalled = await asyncio.wait_for(self._stalled(app), _PATIENCE)
            except (*OUTAGES, TimeoutError):
                self._health.report("the broker is not answering")
            else:
                self._health.report("it is joining its group" if app.rebalancing else None, stalled)
                if stalled > _GIVE_UP_SECONDS:
                    break
            await asyncio.sleep(1)
        raise RuntimeError("the consumer has crashed or is stuck")

    async def _stalled(self, app: faust.App) -> float:
        positions = {
            TopicPartition(*tp): await app.consumer.position(tp) or 0
            for tp in app.consumer.assignment()
        }
        if self._member_topics:
            await self._member_topics.commit()
            reader = self._member_topics.consumer
            with suppress(IllegalStateError):  # It is between two assignments.
                positions |= {tp: await reader.position(tp) for tp in reader.assignment()}
        async with self._probing:
            ends = await self._probe.end_offsets([*positions, TopicPartition(Topic.AUDIT, 0)])
        _lag.set(sum(max(0, ends[tp] - at) for tp, at in positions.items()), {"role": self._role})
        return self._health.stalled(positions, ends)

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            # At once, before any later record can be acknowledged past this one.
            if isinstance(error, FedbusError):
                log.critical("stopping: %s", error)
                os._exit(error.exit_code)
            log.critical("stopping", exc_info=error)
            os._exit(1)
