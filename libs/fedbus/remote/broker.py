"""An outsider's own connection to the broker. It joins no group, and keeps its own place."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import (
    ClusterAuthorizationFailedError,
    KafkaError,
    TopicAuthorizationFailedError,
)

from fedbus.remote.gateway import POLL_SECONDS, Unreachable
from fedbus.runtime.blobs import BlobStore, MissingBlob
from fedbus.runtime.files import write_whole
from fedbus.runtime.kafka import wire
from fedbus.runtime.records import Outgoing, Record
from fedbus_schemas.topics import Topic

T = TypeVar("T")

DENIALS = (TopicAuthorizationFailedError, ClusterAuthorizationFailedError)
_STALL_SECONDS = 30


class BrokerLink:
    def __init__(self, servers: str, ca: str | None, identity: Path, locations: Path) -> None:
        """`identity` holds a private key and its certificate."""
        self._servers, self._identity, self._locations = servers, identity, locations
        self._tls = ssl.create_default_context(cadata=ca)
        self._runner = asyncio.Runner(loop_factory=uvloop.new_event_loop)
        self._producer: AIOKafkaProducer | None = None
        self._consumers: dict[Topic, AIOKafkaConsumer] = {}
        self._positions: dict[Topic, int] = {}
        self.reload_certificate()

    def reload_certificate(self) -> None:
        self._tls.load_cert_chain(self._identity)

    def read(self, topic: Topic, offset: int, *, wait: float = POLL_SECONDS) -> list[Record]:
        records = self._run(lambda: self._read(topic, offset, wait))
        for record in records:
            digest, _, first = record.headers.get(wire.LOCATION, "").partition(" ")
            if digest.isalnum() and first.isdecimal():
                write_whole(self._locations / digest, first.encode(), durable=False)
        return records

    def end(self, topic: Topic) -> int:
        async def ask() -> int:
            partition = TopicPartition(topic, 0)
            return int((await (await self._consumer(topic)).end_offsets([partition]))[partition])

        return self._run(lambda: asyncio.wait_for(ask(), POLL_SECONDS))

    def publish(self, outgoing: Outgoing, blobs: BlobStore | None = None) -> None:
        async def send() -> None:
            if self._producer is None:
                self._producer = wire.producer(self._servers, self._tls)
                await self._producer.start()
            chunks = []
            if blobs:
                for digest in outgoing.attachments:
                    chunks += await wire.send_blob(self._producer, outgoing.topic, blobs, digest)
            await asyncio.gather(wire.send(self._producer, [outgoing]), *chunks)

        self._run(send)

    def download(self, digest: str, blobs: BlobStore) -> None:
        """Only the models that it is asked to train on are ever read."""
        if not (location := self._locations / digest).exists():
            raise MissingBlob(digest)

        async def assemble(offset: int) -> None:
            consumer, partition = (
                await self._consumer(Topic.MODELS),
                TopicPartition(Topic.MODELS, 0),
            )
            consumer.resume(partition)
            with closing(wire.Assembler(blobs)) as assembler:
                while records := await self._read(Topic.MODELS, offset, _STALL_SECONDS):
                    for record in records:
                        if (chunk := wire.chunk_of(record)) and chunk[0] == digest:
                            if not assembler.add(record, *chunk):
                                raise MissingBlob(digest)
                            if assembler.started_at is None:
                                consumer.pause(partition)
                                return
                    offset = records[-1].offset + 1
            raise TimeoutError

        self._run(lambda: assemble(int(location.read_text())))

    def close(self) -> None:
        self._runner.run(self._disconnect())
        self._runner.close()

    async def _read(self, topic: Topic, offset: int, wait: float) -> list[Record]:
        consumer, partition = await self._consumer(topic), TopicPartition(topic, 0)
        if self._positions.get(topic) != offset:
            consumer.seek(partition, offset)
        fetched = await consumer.getmany(timeout_ms=int(wait * 1000))
        records = [wire.to_record(message) for message in fetched.get(partition, ())]
        self._positions[topic] = records[-1].offset + 1 if records else offset
        return records

    async def _consumer(self, topic: Topic) -> AIOKafkaConsumer:
        if topic not in self._consumers:
            self._consumers[topic] = consumer = AIOKafkaConsumer(
                **wire.connection(self._servers, self._tls),
                auto_offset_reset="earliest",
                # A seek has to wait for the fetch that is under way, and models are sought.
                fetch_max_wait_ms=20 if topic is Topic.MODELS else 5000,
                max_partition_fetch_bytes=4 << 20,
                check_crcs=False,  # TLS covers the wire, and digests and signatures the rest.
            )
            await consumer.start()
            consumer.assign([TopicPartition(topic, 0)])
        return self._consumers[topic]

    def _run(self, work: Callable[[], Awaitable[T]]) -> T:
        async def attempt() -> T:
            try:
                return await work()
            except (KafkaError, TimeoutError) as error:
                await self._disconnect()
                if isinstance(error, DENIALS):
                    raise Unreachable(
                        f"the broker at {self._servers} denies this certificate"
                    ) from error
                raise Unreachable(f"cannot reach the broker at {self._servers}") from error

        return self._runner.run(attempt())

    async def _disconnect(self) -> None:
        clients = [*self._consumers.values(), *filter(None, [self._producer])]
        self._consumers, self._positions, self._producer = {}, {}, None
        if clients:
            await asyncio.wait([asyncio.create_task(c.stop()) for c in clients], timeout=2)
