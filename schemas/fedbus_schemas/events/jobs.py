"""A job's life, and who is there for it."""

from pydantic import Field

from fedbus_schemas.events.base import Command, JobEvent
from fedbus_schemas.plan import Plan
from fedbus_schemas.topics import Role, Topic
from fedbus_schemas.types import Digest, Epsilon, JobId, Name, Pseudonym, Sentence, Value


class SubmitJob(Command):
    type_name = "job.submit"

    job: JobId
    plan: Plan
    public_rows: Digest  # Or whatever else the method needs of the operator: its first weights.
    reference_rows: Digest | None = None


class StopJob(Command):
    type_name = "job.stop"

    job: JobId


class ResumeJob(Command):
    type_name = "job.resume"

    job: JobId


class JobAdmitted(JobEvent):
    type_name = "job.admitted"
    sender = Role.ADMISSION
    topic = Topic.ROUNDS
    is_decision = True

    plan: Plan
    public_rows: Digest
    reference_rows: Digest | None  # The operator's labelled rows. Members never get them.
    basis: Digest  # What the method computed from the public rows, once.
    revision: int  # Of the member list that the plan was judged against.
    by: Name
    # The revision of the computations that replay repeats. Release 0.1.0 left it out.
    arithmetic: int = Field(default=1, ge=1, le=1000, exclude_if=lambda revision: revision == 1)

    @property
    def attachments(self) -> tuple[Digest, ...]:
        return (self.basis,)

    @property
    def is_valued(self) -> bool:
        """Whether each training round gets Shapley values."""
        wanted = self.plan.contributions.rows and not self.plan.secure_aggregation
        return bool(self.reference_rows and wanted)


class RollCall(JobEvent):
    """Asks who is there, so that nobody is charged for a round that it cannot answer."""

    type_name = "job.roll-call"
    sender = Role.SELECTION
    topic = Topic.ROUNDS

    members: tuple[Pseudonym, ...]


class MemberTopicEvent(JobEvent):
    topic = Topic.UPDATES

    member: Pseudonym

    @property
    def topic_name(self) -> str:
        return f"{self.topic}.{self.member}"


class Tracking(Value):
    """The member follows its rows by id, so those that have spent their budget can sit out."""

    book: str = Field(pattern=r"^[0-9a-f]{16}$")  # Random. Under a new one, no row counts as fresh.
    max_epsilon: Epsilon  # The member's own limit.


class Present(MemberTopicEvent):
    type_name = "job.present"
    sender = Role.MEMBER

    declined: Sentence | None = None  # Why the member will not take part.
    tracking: Tracking | None = None


class MemberSeen(JobEvent):
    """A `Present` whose signer has been checked."""

    type_name = "job.member-seen"
    sender = Role.VERIFICATION
    topic = Topic.MEMBERS

    member: Pseudonym
    declined: Sentence | None
    tracking: Tracking | None


class JobProgress(JobEvent):
    sender = Role.SELECTION
    topic = Topic.ROUNDS
    is_decision = True


class JobDeclined(JobProgress):
    type_name = "job.declined"

    member: Pseudonym
    reason: Sentence


class JobWaiting(JobProgress):
    """Too few members can take part. The job goes on by itself when enough can."""

    type_name = "job.waiting"

    reason: str
    missing: tuple[Pseudonym, ...]  # Enrolled, but offline, withdrawn or out of budget.


class JobPaused(JobProgress):
    """The job goes on only when the operator resumes it."""

    type_name = "job.paused"

    reason: str


class JobResumed(JobProgress):
    type_name = "job.resumed"

    by: Name


class JobStopped(JobProgress):
    """It opens no more rounds, and finishes once the open one has closed."""

    type_name = "job.stopped"

    by: Name


class JobFinished(JobProgress):
    type_name = "job.finished"

    model: Digest | None  # None if no training round succeeded.
    weights: dict[Pseudonym, float] = {}  # In the last that did.
