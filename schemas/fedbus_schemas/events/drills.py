"""A plan, tried against attacks on a table of the operator's."""

from typing import Any

from pydantic import Field

from fedbus_schemas.events.base import Command, Event
from fedbus_schemas.leakage import CanaryBound, Exposure
from fedbus_schemas.plan import Plan
from fedbus_schemas.topics import Role, Topic
from fedbus_schemas.types import Digest, JobId, Name, Sentence, Value


class Drill(Value):
    name: JobId
    keys: dict[str, Any]  # Of the plan, as written. Its method's defaults fill in the rest.
    table: Digest  # Only the operator can read it.
    suffix: str = Field(default=".csv", pattern=r"^(\.[a-z0-9]{1,10})?$")
    members: int = Field(ge=2, le=100)
    dealt: Name = "iid"
    attacks: tuple[Name, ...] = Field(default=(), max_length=30)
    shadows: int = Field(default=32, ge=4, le=256)


class RequestDrill(Command):
    type_name = "drill.request"

    drill: Drill


class DrillEvent(Event):
    sender = Role.ATTACK_EVALUATION
    topic = Topic.ALERTS
    is_decision = True

    drill: Drill


class DrillAccepted(DrillEvent):
    """Logged first, so that a drill whose result is unwelcome cannot be made to vanish."""

    type_name = "drill.accepted"

    by: Name


class DrillFindings(Value):
    plan: Plan
    rows: int
    measure: str
    score: float  # Of the honest members, in a job of their own.
    damage: dict[Name, float]  # What they lose under each poisoning attack.
    membership: dict[Name, Exposure]
    canary: CanaryBound | None


class DrillReported(DrillEvent):
    type_name = "drill.reported"

    findings: DrillFindings | None
    failure: Sentence | None = None
