"""What runs services in real time, as a web front such as the gateway sees it."""

from collections.abc import Callable
from typing import Protocol

from fedbus.runtime.records import Outgoing
from fedbus.runtime.worker import Worker

SWEEP_SECONDS = 3600


class Host(Protocol):
    kafka: bool

    def publish(self, outgoing: Outgoing) -> None:
        """Returns once the record is durable, or raises ConnectionError. Any thread may call it."""

    def ready(self) -> bool: ...


# Starts serving, in a thread of its own, from a worker's tables.
Front = Callable[[Host, Worker], None]
