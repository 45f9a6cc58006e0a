"""Records and blobs as Kafka carries them.

A blob travels as chunks, each with its blob's digest and its own index in its headers. They come
before the event that names the blob, and nothing is stored unless they add up to that digest.
"""

import asyncio
import re
import ssl
from collections.abc import Iterable, Sequence
from typing import Any

from aiokafka import AIOKafkaProducer

from fedbus.runtime.blobs import CHUNK_BYTES, AlteredBlob, BlobStore, Upload
from fedbus.runtime.records import Outgoing, Record, subject

MAX_EVENT_BYTES = 16 << 20
CHUNK = "fedbus-chunk"  # "<digest> <index> <count>"
LOCATION = "fedbus-blob"  # On a `rounds` event: "<digest> <offset of its first chunk in models>"

_CHUNK = re.compile(r"([0-9a-f]{64}) (\d{1,9}) (\d{1,9})", re.ASCII)
_CHUNKS_PER_REQUEST = 4  # The broker syncs its disk once for each request.
_CHUNKS_IN_FLIGHT = 3 * _CHUNKS_PER_REQUEST


def connection(servers: str, tls: ssl.SSLContext) -> dict[str, Any]:
    return {"bootstrap_servers": servers.split(","), "security_protocol": "SSL", "ssl_context": tls}


def producer(servers: str, tls: ssl.SSLContext) -> AIOKafkaProducer:
    return AIOKafkaProducer(
        **connection(servers, tls),
        enable_idempotence=True,
        max_request_size=MAX_EVENT_BYTES,
        max_batch_size=_CHUNKS_PER_REQUEST * (CHUNK_BYTES + 1024),
    )


def to_record(message: Any) -> Record:
    """From a message of aiokafka's or of Faust's."""
    pairs: Iterable[tuple[str, bytes | None]] = message.headers or ()
    headers = {name: (value or b"")[:500].decode(errors="replace") for name, value in pairs}
    return Record(message.topic, message.partition, message.offset, message.value or b"", headers)


async def send(producer: AIOKafkaProducer, batch: Sequence[Outgoing]) -> None:
    acknowledgements = [
        await producer.send(
            outgoing.topic,
            outgoing.value,
            key=subject(outgoing.headers).encode(),
            headers=[(name, value.encode()) for name, value in outgoing.headers.items()],
        )
        for outgoing in batch
    ]
    await asyncio.gather(*acknowledgements)


async def send_blob(
    producer: AIOKafkaProducer, topic: str, blobs: BlobStore, digest: str
) -> list[asyncio.Future[Any]]:
    """Returns each chunk's acknowledgement. The last few may still be on their way."""
    count, sent = blobs.chunk_count(digest), []
    for index, chunk in enumerate(blobs.chunks(digest)):
        header = (CHUNK, f"{digest} {index} {count}".encode())
        sent.append(await producer.send(topic, chunk, partition=0, headers=[header]))
        if index >= _CHUNKS_IN_FLIGHT:
            await sent[index - _CHUNKS_IN_FLIGHT]
    return sent


def chunk_of(record: Record) -> tuple[str, int, int] | None:
    match = _CHUNK.fullmatch(record.headers.get(CHUNK, ""))
    return (match[1], int(match[2]), int(match[3])) if match else None


class Assembler:
    """Builds one blob at a time from one partition's chunks, on disk."""

    def __init__(self, blobs: BlobStore) -> None:
        self._blobs = blobs
        self._upload: Upload | None = None
        self._next = 0
        self.started_at: int | None = None  # After a crash, reading must start again from here.

    def add(self, record: Record, digest: str, index: int, count: int) -> bool:
        """False for a chunk that fits no blob, or that spoils one."""
        if index == 0:
            self.close()
            self._upload, self._next, self.started_at = (
                Upload(self._blobs, digest),
                0,
                record.offset,
            )
        if not self._upload or (digest, index) != (self._upload.digest, self._next):
            return False
        try:
            self._upload.write(record.value)
            self._next += 1
            if self._next == count:
                self._upload.finish()
                self.close()
        except AlteredBlob:
            self.close()
            return False
        return True

    def close(self) -> None:
        if self._upload:
            self._upload.close()
        self._upload = self.started_at = None
