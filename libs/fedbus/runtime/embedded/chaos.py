"""The embedded bus's test mode: everything that a real network and real machines may do."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import Connection, MetaData

from fedbus.runtime.database import Database
from fedbus.runtime.embedded.log import Lane

_LONGEST_DELAY = 200  # In deliveries.


class Crash(BaseException):
    """A party's process has died. No handler may catch this."""


@dataclass
class Chaos:
    """Each rate is a probability. At `crashes=1`, every commit is hit, just before or after."""

    seed: int
    repeats: float = 0.1
    delays: float = 0.1
    crashes: float = 0.2
    faults: Counter[str] = field(default_factory=Counter)
    armed: bool = False  # Only what the bus runs can crash, since only that can it restart.

    def __post_init__(self) -> None:
        self._random = random.Random(self.seed)
        self._delays: dict[Lane, int] = {}

    def choose(self, ready: Iterable[Lane]) -> Lane:
        """Any lane may go next, and some are held back for a long time."""
        lanes = list(ready)
        if self._happens("delay", self.delays):
            self._delays[self._random.choice(lanes)] = self._random.randrange(_LONGEST_DELAY)
        self._delays = {lane: left - 1 for lane, left in self._delays.items() if left}
        return self._random.choice([lane for lane in lanes if lane not in self._delays] or lanes)

    def batch(self) -> int:
        return self._random.choice([1, 1, 2, 5])

    def repeat(self, offset: int) -> int | None:
        """Perhaps an earlier offset, to be delivered again."""
        return (
            self._random.randrange(offset)
            if offset and self._happens("repeat", self.repeats)
            else None
        )

    def crash_point(self) -> str | None:
        if not self.armed or self._random.random() >= self.crashes:
            return None
        point = self._random.choice(["before commit", "after commit"])
        self.faults[point] += 1
        return point

    def _happens(self, fault: str, rate: float) -> bool:
        happens = self._random.random() < rate
        self.faults[fault] += happens
        return happens


class CrashingDatabase(Database):
    def __init__(self, path: Path, tables: Sequence[MetaData], chaos: Chaos) -> None:
        super().__init__(path, tables, durable=False)
        self._chaos = chaos

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with super().write() as sql:
            yield sql
            if (point := self._chaos.crash_point()) == "before commit":
                raise Crash
        if point:
            raise Crash
