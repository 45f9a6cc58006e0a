"""The bus as a distant member sees it: the `rounds` topic in, and its own topic out."""

import time
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import MetaData

from fedbus.errors import FedbusError
from fedbus.remote.connection import Connection
from fedbus.remote.gateway import Refused
from fedbus.runtime.blobs import BlobStore
from fedbus.runtime.database import Database
from fedbus.runtime.files import write_whole
from fedbus.runtime.records import Outgoing
from fedbus.runtime.worker import Worker
from fedbus_schemas.topics import Topic

_DOWNLOADS_KEPT = 4
_SAVE_SECONDS = 5


class _Downloads(BlobStore):
    def __init__(self, folder: Path, connection: Connection) -> None:
        super().__init__(folder, durable=False)
        self._connection = connection
        self._recent: list[str] = []

    def fetch(self, digest: str) -> None:
        self._connection.download(digest, self)
        self._recent.append(digest)
        if len(self._recent) > _DOWNLOADS_KEPT:
            (self.folder / self._recent.pop(0)).unlink(missing_ok=True)


class RemoteBus:
    durable = True

    def __init__(self, connection: Connection, home: Path) -> None:
        self.blobs: BlobStore = _Downloads(home / "downloads", connection)
        self.blobs.clear(time.time())  # They are not synced, so a power cut may have spoiled one.
        self._connection = connection
        # Each transport numbers the topic its own way. The inbox makes starting over harmless.
        self._cursor = home / f"offset-{connection.via}"
        self._saved = 0.0
        self._offset = int(self._cursor.read_text() or 0) if self._cursor.exists() else 0

    def now(self) -> float:
        return time.time()

    def database(self, path: Path, tables: list[MetaData]) -> Database:
        return Database(path, tables)

    def attach(self, name: str, worker: Worker, attachments: BlobStore | None = None) -> None:
        self._worker, self._attachments = worker, attachments
        worker.resume()
        self.wake(name)

    def wake(self, name: str) -> None:
        refusals: list[FedbusError] = []

        def publish(batch: Sequence[Outgoing]) -> None:
            self._connection.gateway.key = self._worker.key
            for outgoing in batch:
                try:
                    self._connection.publish(outgoing, self._attachments)
                except Refused as refusal:
                    if outgoing.topic != Topic.ENROLMENTS:
                        raise
                    refusals.append(refusal)  # It is final, so it must not stay in the outbox.

        self._worker.flush(publish)
        if self._attachments:
            self._attachments.clear(time.time())  # The federation has acknowledged them all.
        if refusals:
            raise refusals[0]

    def step(self, wait: float) -> int:
        """Handles whatever has come within `wait` seconds, and says how much that was."""
        self._connection.gateway.key = self._worker.key
        records = self._connection.read(Topic.ROUNDS, self._offset, wait)
        for record in records:  # Singly, so that one job's answer does not wait for another's.
            self._worker.receive([record])
            self.wake("")
            self._offset = record.offset + 1
        if time.time() - self._saved > _SAVE_SECONDS:
            self._saved = time.time()
            write_whole(self._cursor, str(self._offset).encode(), durable=False)
        return len(records)
