"""The embedded bus in real time, taking records from other threads."""

import time
from concurrent.futures import Future
from queue import Empty, SimpleQueue

from fedbus.runtime.embedded.bus import EmbeddedBus
from fedbus.runtime.host import SWEEP_SECONDS
from fedbus.runtime.records import Outgoing

_TICK = 0.05


class EmbeddedHost:
    kafka = False

    def __init__(self, bus: EmbeddedBus, keep_seconds: float) -> None:
        self._bus, self._keep_seconds = bus, keep_seconds
        self._arrivals: SimpleQueue[tuple[Outgoing, Future[None]]] = SimpleQueue()

    def publish(self, outgoing: Outgoing) -> None:
        self._arrivals.put((outgoing, stored := Future[None]()))
        stored.result()

    def ready(self) -> bool:
        return True  # A failure here ends the process.

    def run(self) -> None:
        swept = 0.0
        while True:
            try:
                outgoing, stored = self._arrivals.get(block=not self._bus.step(), timeout=_TICK)
            except Empty:
                if time.time() - swept > SWEEP_SECONDS:
                    self._bus.sweep((swept := time.time()) - self._keep_seconds)
                continue
            self._bus.publish(outgoing)
            stored.set_result(None)
