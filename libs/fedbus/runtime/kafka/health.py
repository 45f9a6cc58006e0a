"""Readiness: a file that stays fresh only while the broker and database answer and work moves."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from fedbus.runtime.settings import Settings
from fedbus.runtime.telemetry import meter

log = logging.getLogger(__name__)

FRESH_SECONDS = 4.0
_STALLED_SECONDS = 10.0
_LONGEST_WORK_SECONDS = 120.0

_ready = meter.create_gauge("fedbus.ready", "{state}")


def marker(settings: Settings) -> Path:
    return settings.home / f"ready-{settings.instance}"


def is_ready(settings: Settings) -> bool:
    try:
        return time.time() - marker(settings).stat().st_mtime < FRESH_SECONDS
    except FileNotFoundError:
        return False


class Health:
    def __init__(self, role: str, settings: Settings) -> None:
        self._role = role
        self._marker = marker(settings)
        self._marker.unlink(missing_ok=True)
        self._problem: str | None = "it is starting"
        self._working: dict[object, float] = {}
        self._behind: dict[object, tuple[int, float]] = {}
        self.outage: str | None = None

    @contextmanager
    def working(self) -> Iterator[None]:
        self._working[token := object()] = time.monotonic()
        try:
            yield
        finally:
            del self._working[token]

    def stalled(self, positions: Mapping[object, int], ends: Mapping[object, int]) -> float:
        """For how long records have been waiting on some partition, with none being taken."""
        now, before = time.monotonic(), self._behind
        self._behind = {}
        for partition, position in positions.items():
            if position < ends[partition]:
                was, since = before.get(partition, (position, now))
                self._behind[partition] = (
                    position,
                    since if was == position and not self._working else now,
                )
        return max((now - since for _, since in self._behind.values()), default=0.0)

    def report(self, problem: str | None, stalled: float = 0.0) -> None:
        if stalled > _STALLED_SECONDS:
            problem = "its consumer has stopped taking records"
        if (
            time.monotonic() - min(self._working.values(), default=float("inf"))
            > _LONGEST_WORK_SECONDS
        ):
            problem = "a handler has not returned"
        problem = problem or self.outage
        if problem:
            self._marker.unlink(missing_ok=True)
        else:
            self._marker.touch()
        _ready.set(int(not problem), {"role": self._role})
        if problem != self._problem:
            log.log(
                logging.WARNING if problem else logging.INFO,
                f"not ready: {problem}" if problem else "ready",
            )
        self._problem = problem
