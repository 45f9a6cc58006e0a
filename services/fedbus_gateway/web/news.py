"""Waking a waiting request only for its own news, so a commit costs the same for any number."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, func, select
from sqlalchemy.exc import SQLAlchemyError

from fedbus.runtime.database import Database
from fedbus_gateway import tables
from fedbus_schemas.topics import Topic

_LOOK_SECONDS = 1  # Another replica's commits are not announced here.
_ENTRIES = tables.entries.c
_ENDS = select(
    select(func.coalesce(func.max(tables.feed.c.offset), -1)).scalar_subquery(),
    select(func.coalesce(func.max(_ENTRIES.offset), -1)).scalar_subquery(),
    select(func.count()).select_from(tables.seals.table).scalar_subquery(),
)
_TRIGGERS = select(_ENTRIES.trigger).where(_ENTRIES.offset > bindparam("after"))


@dataclass(frozen=True)
class _Ends:
    feed: int
    entries: int
    seals: int


class News:
    """A subject is a topic that grows, or the id of an event that gets a reply."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: dict[str, set[asyncio.Event]] = defaultdict(set)
        self.committed = asyncio.Event()

    @contextmanager
    def about(self, subject: str) -> Iterator[asyncio.Event]:
        """The event may also be set for nothing."""
        self._waiting[subject].add(woken := asyncio.Event())
        try:
            yield woken
        finally:
            self._waiting[subject].remove(woken)
            if not self._waiting[subject]:
                del self._waiting[subject]

    async def watch(self) -> None:
        ends: _Ends | None = None
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.committed.wait(), _LOOK_SECONDS)
            self.committed.clear()
            before, ends, subjects = ends, None, None
            if self._waiting:
                with suppress(SQLAlchemyError):  # Each that is woken then meets the outage itself.
                    ends, subjects = await asyncio.to_thread(self._look, before)
            for subject in self._waiting if subjects is None else subjects:
                for woken in self._waiting.get(subject, ()):
                    woken.set()

    def _look(self, before: _Ends | None) -> tuple[_Ends, set[str] | None]:
        """With no subjects given, any may have news."""
        with self._database.read() as sql:
            ends = _Ends(*sql.execute(_ENDS).one())
            if before is None or ends.seals != before.seals:
                return ends, None
            return ends, set(_subjects(sql, before, ends))


def _subjects(sql: Connection, before: _Ends, ends: _Ends) -> Iterator[str]:
    if ends.feed != before.feed:
        yield Topic.ROUNDS
    if ends.entries != before.entries:
        yield Topic.AUDIT
        yield from sql.scalars(_TRIGGERS, {"after": before.entries})
