"""The transparency log, and the charter that is its first entry."""

from typing import Any, Literal

from pydantic import Field

from fedbus_schemas.envelope import Envelope
from fedbus_schemas.events.base import Command, Event
from fedbus_schemas.topics import Role, Topic
from fedbus_schemas.types import Digest, JobId, Name, PublicKey, Value


class Limits(Value):
    """The federation's standing rules, which no plan can loosen."""

    max_epsilon: float = Field(default=10.0, gt=0)
    delta: float = Field(default=1e-5, ge=1e-30, le=0.01)
    growth_factor: float = Field(default=3.0, gt=1)
    refuse_drowned_plans: bool = True


class Charter(Event):
    """What every party pins: the federation's name, its services' keys and its limits."""

    type_name = "federation.founded"
    sender = Role.OPERATOR
    topic = Topic.MEMBERS
    is_decision = True

    name: Name
    keys: dict[Role, PublicKey]
    limits: Limits


class LogEntry(Value):
    """One line of an exported log."""

    version: Literal[1]
    index: int
    event: dict[str, Any]  # The envelope's payload again, for people and `jq`.
    envelope: Envelope
    root: Digest  # Of the tree that ends with this entry.
    checkpoint: str | None


class LogSeal(Value):
    """The last line of an exported log: a checkpoint which says that nothing was cut off."""

    version: Literal[1]
    seal: str


class SealLog(Command):
    type_name = "log.seal"


class ExportLog(Command):
    type_name = "log.export"

    job: JobId | None
    with_updates: bool


class LogExported(Event):
    type_name = "log.exported"
    sender = Role.AUDIT
    topic = Topic.ALERTS
    is_decision = True

    job: JobId | None
    with_updates: bool
    by: Name


class EntryLogged(Event):
    type_name = "log.entry"
    sender = Role.AUDIT
    topic = Topic.AUDIT

    entry: LogEntry


class LogSealed(Event):
    type_name = "log.sealed"
    sender = Role.AUDIT
    topic = Topic.AUDIT

    seal: LogSeal
