"""Reading members' topics. Faust can neither follow a pattern nor bound its buffer in bytes."""

import asyncio
import ssl
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby, starmap

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import IllegalStateError, KafkaError

from fedbus.runtime.blobs import BlobStore
from fedbus.runtime.kafka import wire
from fedbus.runtime.kafka.shards import Shards, Spawn
from fedbus.runtime.records import Record
from fedbus.runtime.settings import Settings
from fedbus_schemas.topics import Topic

_FETCH_BYTES = 4 << 20
_BATCHES_AHEAD = 2

Appended = tuple[Record, float]  # With the time at which the broker took it.


@dataclass
class _Reader:
    assembler: wire.Assembler
    batches: asyncio.Queue[list[Appended]] = field(default_factory=asyncio.Queue)
    position: int | None = None  # Everything before this is dealt with.
    dropped: bool = False

    @property
    def safe_offset(self) -> int | None:
        unfinished_blob = self.assembler.started_at
        return self.position if unfinished_blob is None else unfinished_blob


class MemberTopics(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self,
        group: str,
        settings: Settings,
        tls: ssl.SSLContext,
        blobs: BlobStore,
        shards: Shards,
        spawn: Spawn,
    ) -> None:
        self._blobs, self._shards, self._spawn = blobs, shards, spawn
        self._readers: dict[TopicPartition, _Reader] = {}
        self._committed: dict[TopicPartition, int] = {}
        self.consumer = AIOKafkaConsumer(
            **wire.connection(settings.kafka, tls),
            group_id=group,
            # No static membership: a quick restart would keep its old topics, and miss new ones.
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            session_timeout_ms=6000,
            heartbeat_interval_ms=1000,
            metadata_max_age_ms=1000,  # How soon a new member's topic is noticed.
            max_partition_fetch_bytes=_FETCH_BYTES,
            fetch_max_bytes=2 * _FETCH_BYTES,
            fetch_max_wait_ms=100,
            check_crcs=False,  # TLS covers the wire, and digests and signatures the rest.
        )

    async def run(self) -> None:
        self.consumer.subscribe(pattern=rf"^{Topic.UPDATES}\..*", listener=self)
        await self.consumer.start()
        while True:
            try:
                fetched = await self.consumer.getmany(timeout_ms=1000, max_records=500)
            except KafkaError:
                await asyncio.sleep(0.5)
                continue
            for partition, messages in fetched.items():
                if partition not in self._readers:
                    self._readers[partition] = reader = _Reader(wire.Assembler(self._blobs))
                    self._spawn(self._read(partition, reader))
                batches = self._readers[partition].batches
                batches.put_nowait([(wire.to_record(m), m.timestamp / 1000) for m in messages])
                if batches.qsize() >= _BATCHES_AHEAD:
                    self.consumer.pause(partition)

    async def commit(self) -> None:
        offsets = {tp: at for tp, r in self._readers.items() if (at := r.safe_offset) is not None}
        if offsets and offsets != self._committed:
            with suppress(KafkaError):  # The inbox makes a repeat harmless.
                await self.consumer.commit(offsets)
                self._committed = offsets

    async def on_partitions_revoked(self, revoked: Sequence[TopicPartition]) -> None:
        await self.commit()
        for reader in self._readers.values():
            reader.dropped = True
            reader.batches.put_nowait([])
        self._readers.clear()

    async def on_partitions_assigned(self, assigned: Sequence[TopicPartition]) -> None:
        pass

    async def _read(self, partition: TopicPartition, reader: _Reader) -> None:
        while (batch := await reader.batches.get()) and not reader.dropped:
            with suppress(IllegalStateError):
                self.consumer.resume(partition)
            for is_chunk, run in groupby(batch, key=lambda pair: bool(wire.chunk_of(pair[0]))):
                records = list(run)
                if is_chunk:
                    # If the store fails the process ends, and reads the blob again from its start.
                    await asyncio.to_thread(_assemble, reader.assembler, records)
                else:
                    await asyncio.gather(*starmap(self._shards.submit, records))
                reader.position = records[-1][0].offset + 1
        reader.assembler.close()


def _assemble(assembler: wire.Assembler, records: list[Appended]) -> None:
    for record, _ in records:
        # A spoiled blob is not stored, and the verdict on its update then says so.
        if chunk := wire.chunk_of(record):
            assembler.add(record, *chunk)
