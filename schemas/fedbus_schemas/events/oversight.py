"""Budgets, suspicion and refused input."""

from fedbus_schemas.events.base import Command, Event
from fedbus_schemas.events.rounds import RoundEvent
from fedbus_schemas.topics import Role, Topic
from fedbus_schemas.types import Epsilon, Name, Pseudonym, Value


class RaiseBudget(Command):
    type_name = "budget.raise"

    member: Pseudonym
    max_epsilon: Epsilon


class BudgetRaised(Event):
    type_name = "budget.raised"
    sender = Role.ACCOUNTANT
    topic = Topic.ROUNDS
    is_decision = True

    member: Pseudonym
    max_epsilon: Epsilon
    by: Name


class Suspicion(Value):
    signs: dict[str, float]  # Each is suspect past 1. None, if its update was refused.
    suspect: bool
    reputation: float  # From 0 to 1, across jobs.


class Advice(RoundEvent):
    sender = Role.ATTACK_EVALUATION
    topic = Topic.ALERTS
    is_decision = True

    confidential: bool  # Drawn from updates without noise, so for the operator alone.

    @property
    def logged(self) -> bool:
        return not self.confidential


class RoundAssessed(Advice):
    type_name = "round.assessed"

    members: dict[Pseudonym, Suspicion]


class MemberSuspected(Advice):
    type_name = "member.suspected"

    member: Pseudonym
    reason: str
    partner: Pseudonym | None = None  # Whom it moves with, where that is the reason.


class EventRejected(Event):
    """A record that changed nothing, and why."""

    type_name = "event.rejected"
    sender = None
    topic = Topic.REJECTIONS
    is_decision = True

    found_on: str
    partition: int
    offset: int
    reason: str
    count: int  # Rejections on that topic within the hour; a flood is logged only as it doubles.
