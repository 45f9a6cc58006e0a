"""What a trainer needs of a bus."""

from pathlib import Path
from typing import Protocol

from sqlalchemy import MetaData

from fedbus.runtime.blobs import BlobStore
from fedbus.runtime.database import Database
from fedbus.runtime.worker import Worker


class Bus(Protocol):
    blobs: BlobStore
    durable: bool

    def now(self) -> float: ...

    def database(self, path: Path, tables: list[MetaData]) -> Database:
        """Opens a party's database, which the bus closes with itself."""

    def attach(self, name: str, worker: Worker, attachments: BlobStore | None = None) -> None:
        """Delivers the worker's topics to it, from where `name` left off, and sends its outbox."""

    def wake(self, name: str) -> None:
        """Says that the worker has something to send."""
