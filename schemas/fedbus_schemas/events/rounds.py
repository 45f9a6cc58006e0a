"""One round: proposed, charged and opened, answered, judged and closed."""

import math
from typing import Literal, get_args

from pydantic import AwareDatetime, Field

from fedbus_schemas.envelope import Envelope
from fedbus_schemas.events.base import JobEvent
from fedbus_schemas.events.jobs import MemberTopicEvent, Tracking
from fedbus_schemas.plan import Compression
from fedbus_schemas.topics import Role, Topic
from fedbus_schemas.types import (
    Digest,
    Epsilon,
    JobId,
    Pseudonym,
    PublicKey,
    RoundNumber,
    Sentence,
    Value,
    Whole,
)

SecureStep = Literal["keys", "shares", "masked", "survivors", "unmask"]
Kind = Literal["count", "train", "probe", "evaluate", SecureStep]
SECURE_STEPS: tuple[Kind, ...] = get_args(SecureStep)
Outcome = Literal["included", "refused", "late", "absent"]
Check = Literal[
    "declined",
    "deadline",
    "base-model",
    "samples",
    "ceiling",
    "growth",
    "shape",
    "finiteness",
    "norm",
    "cosine",
]


class RoundEvent(JobEvent):
    round: RoundNumber


class RoundRequest(RoundEvent):
    kind: Kind
    step: int  # How many training rounds have been opened before this one.
    quorum: int
    base_model: Digest | None
    direction: Digest | None  # The last aggregate, which cosines are taken against.
    transcript: Digest | None = None  # Of the secure sum that this round goes on with.

    @property
    def trains(self) -> bool:
        """Whether members train in it, and so whether it is one of the plan's `rounds`."""
        return self.kind in ("train", "masked")


class RoundProposed(RoundRequest):
    type_name = "round.proposed"
    sender = Role.SELECTION
    topic = Topic.PROPOSALS
    is_decision = True

    counts: dict[Pseudonym, int | None]  # The roster, with each member's released row count.
    revision: int  # Of the member list that the roster was drawn from.
    tracking: dict[Pseudonym, Tracking] = {}  # In a count round.
    ranking: dict[Pseudonym, float] = {}  # Best first, by a learning policy's advantage.


class Sampling(Value):
    """A round of DP-SGD: this many noised steps, each on a Poisson sample of the rows."""

    rate: float
    steps: int


class Terms(Value):
    """What a round asks for. They follow from the plan and the base model alone."""

    shapes: dict[str, tuple[int, ...]]
    clip: float
    averaged: bool  # Whether an update is a sum over rows divided by the member's count.
    noise_multiplier: float  # The noise's deviation over `clip`; 0 with privacy off.
    member_noise: bool
    count_noise: float
    cost: float | None  # μ² for one row, besides any sampled steps; null is unbounded.
    sampling: Sampling | None = None
    concentrated: float = 0.0  # μ² of discrete noise, which is charged as a Rényi curve.
    word: Literal["uint8", "uint32", "uint64"] | None = None  # In a secure step. Else floats.
    compression: Compression = "none"
    keep: float = 1.0
    min_cosine: float | None
    columns: Digest

    @property
    def size(self) -> int:
        """How many values an update holds, before any packing."""
        return sum(map(math.prod, self.shapes.values()))


class Seat(Value):
    key: PublicKey
    max_n_samples: int
    admissions: int
    n_samples: int | None
    charged: float | None  # μ², besides the terms' sampled steps; null is unbounded.
    spent: Epsilon  # By its most used rows, across all jobs, this round included.
    # In a count round, for a member that follows its rows: the job charges only those that first
    # appeared, under this book, in one of these jobs.
    book: str | None = None
    cohorts: tuple[JobId, ...] | None = None


class Omission(Value):
    cause: Literal["revoked", "budget"]
    reason: str


class RoundOpened(RoundRequest):
    """The charge has been made. This is all that is needed to judge the round's updates."""

    type_name = "round.opened"
    sender = Role.ACCOUNTANT
    topic = Topic.ROUNDS
    is_decision = True

    terms: Terms
    roster: dict[Pseudonym, Seat]
    omitted: dict[Pseudonym, Omission]
    deadline: AwareDatetime


class RoundWithheld(RoundEvent):
    """Too few of the roster could be charged, so nobody was."""

    type_name = "round.withheld"
    sender = Role.ACCOUNTANT
    topic = Topic.ROUNDS
    is_decision = True

    omitted: dict[Pseudonym, Omission]


class UpdateSubmitted(MemberTopicEvent):
    """A member's one answer to a round. A count round has no tensors, and nor has a refusal."""

    type_name = "update.submitted"
    sender = Role.MEMBER

    round: RoundNumber
    base_model: Digest | None = None
    n_samples: Whole = 0
    tensors: Digest | None = None
    declined: Sentence | None = None
    last: bool = False  # The member leaves the job after this round.

    @property
    def attachments(self) -> tuple[Digest, ...]:
        return (self.tensors,) if self.tensors else ()


class CutOff(MemberTopicEvent):
    """Sent down a silent member's own topic, so whatever had arrived is judged before it."""

    type_name = "round.cut-off"
    sender = Role.AGGREGATION

    round: RoundNumber


class DeadlinePassed(RoundEvent):
    """Lets verification give up on a member whose cut-off is stuck behind its own junk."""

    type_name = "round.deadline-passed"
    sender = Role.AGGREGATION
    topic = Topic.ROUNDS


class Finding(Value):
    """`check` and `action` are its code. `reason` is for people, and may be reworded."""

    check: Check
    action: Literal["refused", "clamped"]
    reason: str


class History(Value):
    """What verification remembered of a member, on these columns, when it judged an update."""

    largest: float | None = None  # The most rows it can have had, given its accepted counts.
    barred: bool = False


class Evidence(Value):
    """What a verdict rests on. It is stored as a blob, whose digest commits to it."""

    salt: str
    update: Envelope
    tensors: Digest | None
    norm: float | None
    cosine: float | None


class UpdateJudged(RoundEvent):
    type_name = "update.judged"
    sender = Role.VERIFICATION
    topic = Topic.VERDICTS
    is_decision = True

    member: Pseudonym
    outcome: Outcome
    findings: tuple[Finding, ...]
    n_samples: int = 0
    last: bool = False
    history: History = History()
    commitment: Digest | None = None
    evidence: Evidence | None = None  # In the open only where the member added its own noise.

    @property
    def checkpointed(self) -> bool:
        # Verdicts are the bulk of the log, and their round's closing is still to come.
        return self.outcome == "late"


class Reading(Value):
    """What a member's answer says. Each figure is its own word, and null where there is none."""

    projection: float | None = None  # Of its gradient on the reference rows'.
    loss: float | None = None
    accuracy: float | None = None  # Of the shared model.
    local_accuracy: float | None = None
    odds_gap: float | None = None  # The median, over attributes, of the equalised-odds difference.


class RoundClosed(RoundEvent):
    type_name = "round.closed"
    sender = Role.AGGREGATION
    topic = Topic.ROUNDS
    is_decision = True

    kind: Kind
    succeeded: bool
    failure: str | None  # Why a secure step failed, if not for its quorum.
    transcript: Digest | None  # For the next secure step.
    model: Digest | None  # The base model again, when the round failed.
    direction: Digest | None
    outcomes: dict[Pseudonym, Outcome]
    n_samples: dict[Pseudonym, int]
    commitments: dict[Pseudonym, Digest]  # To the evidence on each that is included.
    readings: dict[Pseudonym, Reading]  # In a probe or an evaluation.
    reference_loss: float | None  # Of the base model, in a probe.
    weights: dict[Pseudonym, float]  # Of those that the rule kept.
    dropped: dict[Pseudonym, str]  # Verification included them, and the rule did not.
    # The codes of `failure` and `dropped`. They are left out where empty, and 0.1.0 wrote none.
    failure_code: str | None = Field(default=None, exclude_if=lambda code: code is None)
    dropped_codes: dict[Pseudonym, str] = Field(default={}, exclude_if=lambda codes: not codes)
    byzantine: int  # The attackers that the rule was told to tolerate.
    memory: Digest | None  # What the rule carries into the next round.
    withdrawn: tuple[Pseudonym, ...]  # Leaving, or bound to be refused: not to be charged again.

    round_id: str
    participants: tuple[Pseudonym, ...]
    excluded_participants: tuple[Pseudonym, ...]
    weight_capped_participants: tuple[Pseudonym, ...]
    aggregated_update_norm: float
    dp_epsilon_consumed: Epsilon  # This round's release, taken alone.
    cumulative_epsilon: Epsilon  # The most that anyone on the roster has spent, across jobs.
    dp_delta: float
    noise_multiplier: float
    timestamp: AwareDatetime

    @property
    def attachments(self) -> tuple[Digest, ...]:
        is_new = self.trained or (self.succeeded and self.kind == "count")
        return tuple(filter(None, [self.model if is_new else None, self.transcript]))

    @property
    def ends_a_step(self) -> bool:
        """Whether an attempt at the next model is over, for better or worse."""
        return self.kind == "train" or (self.kind in SECURE_STEPS and self.transcript is None)

    @property
    def trained(self) -> bool:
        return self.succeeded and self.ends_a_step
