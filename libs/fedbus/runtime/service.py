"""The contract: a service is handlers, and a handler turns an event into events.

    service = Service(Role.VERIFICATION, Base.metadata)

    @service.on(UpdateSubmitted)
    def judge(ctx: Context, update: UpdateSubmitted) -> Events:
        yield UpdateJudged(...)

The inbox mark, the changes to its tables and the yielded events commit together or not
at all. A handler may instead raise `NotYet`, to be tried again later, or `Rejection`.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import entry_points
from typing import Any, Protocol, TypeVar

from sqlalchemy import Connection, MetaData
from sqlalchemy.orm import Session

from fedbus.errors import choose
from fedbus.privacy.noise import NoiseSource
from fedbus.runtime import tables
from fedbus.runtime.blobs import BlobStore
from fedbus.runtime.keys import PrivateKey
from fedbus.runtime.signing import Rejection, Signed
from fedbus_schemas.events import Charter, Event
from fedbus_schemas.topics import Role, Topic

__all__ = ["SERVICES", "Access", "Context", "Events", "NotYet", "Rejection", "Service", "installed"]


class NotYet(Exception):
    """The event is ahead of its cause. The message says what is still unknown."""


class Access(Protocol):
    """A real broker's door. Both calls can be repeated safely."""

    def grant(self, member: str, key: str, *, auditor: bool) -> str:
        """Lets that key in, and returns a certificate for it."""

    def withdraw(self, member: str, key: str) -> None: ...


@dataclass
class Context:
    sql: Connection
    now: float
    charter: Charter
    blobs: BlobStore
    noise: NoiseSource
    access: Access | None  # Only admission has it, and only on Kafka.
    key: PrivateKey  # Signs what the handler yields.
    trigger: Signed | None

    @cached_property
    def db(self) -> Session:
        """The same transaction as `sql`, for mapped tables."""
        return Session(self.sql)

    @property
    def signed(self) -> Signed:
        """The event in hand, as it arrived."""
        assert self.trigger, "a deadline has no envelope"
        return self.trigger

    @property
    def time(self) -> datetime:
        return datetime.fromtimestamp(self.now, UTC)

    def set_deadline(self, subject: str, at: float) -> None:
        tables.deadlines.put(self.sql, subject, value=at)

    def clear_deadline(self, subject: str) -> None:
        tables.deadlines.put(self.sql, subject, value=None)

    def flush(self) -> None:
        if "db" in vars(self):
            self.db.flush()


Events = Iterable[Event]
E = TypeVar("E", bound=Event)
Handler = Callable[[Context, E], Events | None]
DeadlineHandler = Callable[[Context, str], Events]
Sweeper = Callable[[Context, float], None]
# From a record's topic and job to the part of the service's state that it changes.
Part = Callable[[str, str], str]


class Service:
    """A service with a `part` is divided: on Kafka its replicas work on different parts at once.

    With `parallel`, so do its threads. Topics that are `unhurried` are read in larger batches,
    since no round waits for what the service does with them. In one process, a service that is
    set `aside` gets a thread of its own, since it computes for long.
    """

    def __init__(
        self,
        role: Role,
        *own_tables: MetaData,
        part: Part | None = None,
        parallel: bool = False,
        unhurried: Collection[Topic] = (),
        aside: bool = False,
    ) -> None:
        self.aside = aside
        self.role, self.parallel, self._unhurried = role, parallel, unhurried
        self.divided = part is not None
        self.part: Part = part or (lambda topic, job: "")
        self.tables = [tables.metadata, *own_tables]
        self.handlers: defaultdict[type[Event], list[Handler[Any]]] = defaultdict(list)
        self.deadline_handler: DeadlineHandler = lambda ctx, subject: ()
        self.log_size: Callable[[Connection], int] | None = None  # Only the log's keeper has one.
        self.sweeper: Sweeper = lambda ctx, before: None

    def on(self, event_type: type[E]) -> Callable[[Handler[E]], Handler[E]]:
        """Handles this type and its subtypes. Handlers run in the order they were added."""

        def add(handler: Handler[E]) -> Handler[E]:
            self.handlers[event_type].append(handler)
            return handler

        return add

    def on_deadline(self, handler: DeadlineHandler) -> DeadlineHandler:
        self.deadline_handler = handler
        return handler

    def on_sweep(self, sweeper: Sweeper) -> Sweeper:
        """Runs now and then in a deployment, with the time before which nothing is kept."""
        self.sweeper = sweeper
        return sweeper

    def handlers_for(self, event: Event) -> list[Handler[Any]]:
        return [h for kind, ours in self.handlers.items() if isinstance(event, kind) for h in ours]

    def handle(self, ctx: Context) -> Events:
        for handler in self.handlers_for(ctx.signed.event):
            yield from handler(ctx, ctx.signed.event) or ()

    def shard(self, topic: str, job: str) -> str:
        return self.part(topic, job) if self.parallel else ""

    def can_wait(self, topic: str) -> bool:
        return Topic.of(topic) in self._unhurried

    @property
    def topics(self) -> set[Topic]:
        return {event_type.topic for event_type in self.handlers}

    def reads(self, topic: str) -> bool:
        return Topic.of(topic) in self.topics


SERVICES = [role for role in Role if role not in (Role.OPERATOR, Role.MEMBER)]


def installed(name: str) -> Service:
    points = {point.name: point for point in entry_points(group="fedbus.services")}
    service: Service = choose("service", name, points).load()
    return service
