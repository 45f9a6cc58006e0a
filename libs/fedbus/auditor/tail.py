"""Following the audit topic, and checking each entry as it comes."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from fedbus.auditor.checker import LogChecker, log_key
from fedbus.errors import CheckFailed
from fedbus.remote.connection import Connection
from fedbus.remote.gateway import POLL_SECONDS
from fedbus.runtime.files import read_stored, write_whole
from fedbus.runtime.records import Record
from fedbus.runtime.signing import Rejection, Signed, unseal
from fedbus_schemas.events import Charter, EntryLogged, LogEntry
from fedbus_schemas.topics import Topic

_REPEATS = 1000  # A crash may send so many entries twice.
_SAVE_SECONDS = 2


class Tail(BaseModel):
    """Where a reader stands."""

    model_config = LogChecker.model_config

    version: Literal[1] = 1
    checker: LogChecker
    offsets: dict[str, int] = {}  # Each transport numbers the topic its own way.
    recent: dict[int, str] = {}

    @classmethod
    def start(cls, charter: Charter, stored: Path | None = None) -> "Tail":
        if not (stored and stored.exists()):
            return cls(checker=LogChecker(key=log_key(charter)))
        return read_stored(cls, stored)

    def follow(
        self, read: Callable[[int], list[Record]], via: str = "http", store: Path | None = None
    ) -> Iterator[tuple[LogEntry, Signed]]:
        """`read` gives the records from an offset on. This ends when it gives none.

        It reads its last entry again, so that a log rewritten or cut short since then is noticed.
        """
        offset, saved, met = self.offsets.get(via, 0), time.monotonic(), not self.recent
        while records := read(offset):
            for record in records:
                if entry := self._entry(record):
                    met |= entry.index >= self.checker.tree.size - 1
                    if signed := self._checked(entry):
                        yield entry, signed
                    if entry.index == self.checker.tree.size - 1:
                        self.offsets[via] = record.offset
            offset = records[-1].offset + 1
            if store and (len(records) < 100 or time.monotonic() - saved > _SAVE_SECONDS):
                write_whole(store, self.model_dump_json().encode())
                saved = time.monotonic()
        if not met:
            raise CheckFailed(f"the log has lost entries: it had {self.checker.tree.size} before")
        if store:
            write_whole(store, self.model_dump_json().encode())

    def _entry(self, record: Record) -> LogEntry | None:
        try:
            logged = unseal(record.value).event
        except Rejection as problem:
            raise CheckFailed(
                f"entry {self.checker.tree.size} does not verify: {problem}"
            ) from None
        return logged.entry if isinstance(logged, EntryLogged) else None

    def _checked(self, entry: LogEntry) -> Signed | None:
        """None for one that it has had."""
        if entry.index < (size := self.checker.tree.size):
            if self.recent.get(entry.index, entry.root) != entry.root:
                raise CheckFailed(f"the log has forked: entry {entry.index} is not what it was")
            return None
        try:
            signed = self.checker.check(entry)
        except Rejection as problem:
            raise CheckFailed(f"entry {size} does not verify: {problem}") from None
        self.recent[entry.index] = entry.root
        self.recent.pop(entry.index - _REPEATS, None)
        return signed


def reader(link: Connection, *, follow: bool) -> Callable[[int], list[Record]]:
    """Without `follow`, it stops at the topic's present end."""

    def read(offset: int) -> list[Record]:
        while not (records := link.read(Topic.AUDIT, offset, POLL_SECONDS if follow else 1)):
            if not follow and (link.via == "http" or offset >= link.broker().end(Topic.AUDIT)):
                break
        return records

    return read
