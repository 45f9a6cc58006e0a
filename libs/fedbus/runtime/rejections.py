"""Logging refused input without letting a flood of it fill the log."""

from fedbus.runtime.records import Record
from fedbus.runtime.service import Context, Events
from fedbus.runtime.tables import rejection_counts
from fedbus_schemas.events import Command, EventRejected

LOGGED_IN_FULL = 16
WINDOW = 3600.0


def report(ctx: Context, record: Record, reason: str, records: int = 1) -> Events:
    """`records` is this one and those before it that were not worth a transaction each."""
    since, before = _tally(ctx, record.topic)
    count = before + records
    rejection_counts.put(ctx.sql, record.topic, value=(since, count))
    awaited = ctx.trigger is not None and isinstance(ctx.trigger.event, Command)
    if awaited or count <= LOGGED_IN_FULL or count.bit_length() > before.bit_length():
        yield EventRejected(
            found_on=record.topic,
            partition=record.partition,
            offset=record.offset,
            reason=reason,
            count=count,
        )


def flooded(ctx: Context, topic: str) -> bool:
    return _tally(ctx, topic)[1] > LOGGED_IN_FULL


class Burst:
    """Junk that keeps coming on one topic. It is tallied in ever larger batches."""

    def __init__(self) -> None:
        self._last, self._length, self._tallied = 0.0, 0, 0

    def add(self, now: float) -> int:
        """How many records to tally now."""
        if now - self._last > 1:
            self._length, self._tallied = self._length - self._tallied, 0
        self._last, self._length = now, self._length + 1
        if self._tallied >= LOGGED_IN_FULL and self._length.bit_count() > 1:
            return 0
        untallied, self._tallied = self._length - self._tallied, self._length
        return untallied


def _tally(ctx: Context, topic: str) -> tuple[float, int]:
    since, count = rejection_counts.get(ctx.sql, topic) or (ctx.now, 0)
    return (ctx.now, 0) if ctx.now - since > WINDOW else (since, count)
