from enum import StrEnum, auto

from sqlalchemy import BigInteger, LargeBinary, String, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from fedbus.runtime.columns import COLUMN_TYPES, Document
from fedbus.runtime.database import versioned
from fedbus.runtime.keyed import Keyed
from fedbus_schemas.events import Tracking


class Base(DeclarativeBase):
    metadata = versioned(__file__)
    type_annotation_map = COLUMN_TYPES


class Stage(StrEnum):
    RUNNING = auto()
    WAITING = auto()  # For members; it goes on by itself.
    PAUSED = auto()  # For the operator.
    STOPPING = auto()
    FINISHED = auto()


class Presence(StrEnum):
    CALLED = auto()  # The job waits a while for its answer.
    ONLINE = auto()
    OFFLINE = auto()  # Called, but the job does not wait.
    WITHDRAWN = auto()
    OUT_OF_BUDGET = auto()


class Progress(Base):
    __tablename__ = "progress"

    job: Mapped[str] = mapped_column(primary_key=True)
    stage: Mapped[Stage] = mapped_column(default=Stage.RUNNING)
    in_round: Mapped[bool] = mapped_column(default=False)  # From its proposal to its closing.
    opened: Mapped[int] = mapped_column(default=0)  # Rounds of every kind.
    steps: Mapped[int] = mapped_column(default=0)  # Training rounds, failed ones included.
    failures: Mapped[int] = mapped_column(default=0)  # In a row.
    just_counted: Mapped[bool] = mapped_column(default=False)
    probed: Mapped[bool] = mapped_column(default=False)  # Since the last training round.
    reference_loss: Mapped[float | None]  # From that probe.
    # A round that must follow the last, of those who answered it: an evaluation or a secure step.
    sequel: Mapped[str | None]
    sequel_roster: Mapped[list[str]] = mapped_column(default=list)
    transcript: Mapped[str | None]
    threshold: Mapped[int] = mapped_column(default=0)
    # The last round that trained a model, and the last of which each kind of advice has come.
    trained: Mapped[int] = mapped_column(default=-1)
    assessed: Mapped[int] = mapped_column(default=-1)
    valued: Mapped[int] = mapped_column(default=-1)
    waits_for: Mapped[str | None]
    model: Mapped[str | None]
    direction: Mapped[str | None]
    weights: Mapped[dict[str, float]] = mapped_column(default=dict)  # Behind the model.


class Participant(Base):
    __tablename__ = "participants"

    job: Mapped[str] = mapped_column(primary_key=True)
    member: Mapped[str] = mapped_column(primary_key=True)
    presence: Mapped[Presence]
    since: Mapped[float]
    admissions: Mapped[int] = mapped_column(default=0)  # As of its last round.
    n_samples: Mapped[int | None] = mapped_column(BigInteger)
    tracking: Mapped[Tracking | None] = mapped_column(Document(Tracking))
    # What policies go by. See `Field`.
    projection: Mapped[float] = mapped_column(default=0.0)
    loss: Mapped[float] = mapped_column(default=0.0)
    probed_at: Mapped[int] = mapped_column(default=-1)  # The step.
    picked_at: Mapped[int] = mapped_column(default=-1)
    streak: Mapped[int] = mapped_column(default=0)
    picks: Mapped[int] = mapped_column(default=0)
    merit: Mapped[float] = mapped_column(default=0.0)
    valuations: Mapped[int] = mapped_column(default=0)
    reputation: Mapped[float] = mapped_column(default=1.0)

    def mark(self, presence: Presence, now: float) -> None:
        self.presence, self.since = presence, now


memories = Keyed[bytes]("memories", Base.metadata, LargeBinary, job=String)  # The policy's.


def participants(db: Session, job: str) -> dict[str, Participant]:
    return {row.member: row for row in db.scalars(select(Participant).filter_by(job=job))}
