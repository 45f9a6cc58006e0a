"""What the gateway tells its clients."""

from typing import Literal

from pydantic import AwareDatetime

from fedbus_schemas.events import (
    DrillAccepted,
    DrillReported,
    JobAdmitted,
    Kind,
    Measures,
    Member,
    MemberSuspected,
)
from fedbus_schemas.proofs import Inclusion
from fedbus_schemas.types import Digest, Epsilon, JobId, Pseudonym, PublicKey, Value


class Address(Value):
    """How an outsider reaches a federation."""

    url: str
    kafka: str | None = None
    ca: str | None = None  # The one certificate authority to trust there, in PEM.


class FederationView(Value):
    address: Address
    quorum: int | None  # For plans that set none.


class Health(Value):
    ready: bool
    time: float


class ChargeView(Value):
    cost: float | None = 0.0  # μ²; null is unbounded.
    renyi: tuple[float, ...] = ()  # Of its sampled steps.
    book: str = ""
    cohorts: tuple[JobId, ...] = ()


class MemberView(Value):
    member: Member
    name: str | None = None
    state: Literal["invited", "enrolled", "revoked", "left"]
    invitation: PublicKey | None  # While it is unused.
    admitted_in: Digest  # The command that holds its name.
    max_epsilon: Epsilon
    spent: Epsilon = 0.0  # By its most used rows.
    reputation: float | None = None  # As last logged.
    charges: dict[JobId, ChargeView] = {}  # Oldest first.


class RoundView(Value):
    round: int
    kind: Kind
    quorum: int
    roster: tuple[Pseudonym, ...]
    opened: AwareDatetime
    deadline: AwareDatetime


class Exclusion(Value):
    rounds: int
    reason: str  # The latest.


class JobView(Value):
    admitted: JobAdmitted
    stage: Literal["running", "waiting", "paused", "stopping", "finished"] = "running"
    reason: str | None = None
    missing: tuple[Pseudonym, ...] = ()
    steps: int = 0  # Training rounds that have closed.
    failed: int = 0  # Of those.
    model: Digest | None = None
    open_round: RoundView | None = None
    unanswered: tuple[Pseudonym, ...] = ()
    declined: dict[Pseudonym, str] = {}
    suspects: dict[Pseudonym, MemberSuspected] = {}
    rounds: int = 0  # Opened, of every kind.
    excluded: dict[Pseudonym, Exclusion] = {}
    contributions: dict[Pseudonym, float] = {}
    fairness: Measures | None = None  # The latest.
    spent: dict[Pseudonym, Epsilon] = {}
    charges: dict[Pseudonym, ChargeView] = {}


class DrillView(Value):
    accepted: DrillAccepted
    report: DrillReported | None = None
    entry: int  # The log's latest about it.


class Receipts(Value):
    proofs: tuple[Inclusion, ...]  # Without their checkpoint, which the caller has.
    more: int  # The round that the next page starts at.
    last_closed: int


class Point(Value):
    """One attempt at the next model, for the plots."""

    step: int
    epsilon: Epsilon = None  # The most that anyone on its roster had spent.
    score: float | None = None  # On the reference rows.
    fairness: Measures | None = None
