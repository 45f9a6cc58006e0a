"""`result.json`. Scores are average precision, and null where the rows hold one class only."""

from typing import Literal

from fedbus.fitting.scoring import Scores
from fedbus_schemas.events import Measures, Worth
from fedbus_schemas.plan import Plan
from fedbus_schemas.types import Epsilon, Value
from fedbus_schemas.views import Point


class MemberResult(Value):
    pseudonym: str
    rows: int
    attack: str | None
    epsilon: Epsilon
    reputation: float
    scores: Scores
    reference_scores: Scores | None


class Incident(Value):
    member: str
    reason: str
    rounds: tuple[int, ...] = ()


class Valuation(Value):
    round: int
    members: dict[str, Worth]


class Result(Value):
    version: Literal[1] = 1
    job: str
    epsilon: Epsilon  # The most that any member spent.
    seeded: bool  # If so the noise can be recomputed, and ε protects nothing.
    warning: str | None
    rounds: int  # Training rounds that produced a model.
    picks: dict[str, int]
    contributions: dict[str, float]  # Each member's Shapley values, summed over the rounds.
    valuations: tuple[Valuation, ...]
    fairness: tuple[Measures, ...]  # One for each evaluation.
    points: tuple[Point, ...]
    unavailable: dict[str, str]  # Why `contributions` or `fairness` is empty.
    scored_on: Literal["test rows", "each member's own rows, by cross-validation"]
    measure: str
    mean: Scores  # Over the honest members.
    members: dict[str, MemberResult]
    excluded: tuple[Incident, ...]
    dropped: tuple[Incident, ...]  # By the rule, for those rounds only.
    clamped: tuple[Incident, ...]
    alerts: tuple[Incident, ...]
    log_entries: int
    log_root: str
    notes: tuple[str, ...]
    plan: Plan
