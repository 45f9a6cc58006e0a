import numpy as np
import safetensors.numpy
from sqlalchemy import BigInteger, Connection, Integer, LargeBinary, String, select
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from fedbus.privacy.cost import FREE, Cost
from fedbus.privacy.ledger import Charge, Ledger
from fedbus.runtime.columns import COLUMN_TYPES, Document
from fedbus.runtime.database import versioned
from fedbus.runtime.keyed import Keyed
from fedbus.secure.party import Party
from fedbus.tensors import Array, Tensors
from fedbus.trainer.holdings import IdKey
from fedbus_schemas.events import UpdateSubmitted
from fedbus_schemas.types import Value


class Base(DeclarativeBase):
    metadata = versioned(__file__)
    type_annotation_map = COLUMN_TYPES


class SecureSum(Value):
    """The one that is under way in a job."""

    party: Party
    key: str
    model: str | None
    counts: list[int]
    sharers: int  # 1 unless it has pinned the whole roster.


class Identity(Base):
    __tablename__ = "identity"

    member: Mapped[str] = mapped_column(primary_key=True)
    key: Mapped[str]
    invitations: Mapped[list[str]]  # The public halves of those it has used.
    id_key: Mapped[IdKey | None] = mapped_column(Document(IdKey))
    max_epsilon: Mapped[float]  # Its limit when it last ran.


class Participation(Base):
    """The member's own ledger, with one row for each job, in the order that it heard of them."""

    __tablename__ = "participation"

    job: Mapped[str] = mapped_column(primary_key=True)
    number: Mapped[int]
    approved: Mapped[bool | None]  # What was answered when it asked, if it did.
    cost: Mapped[Cost] = mapped_column(default=FREE)
    promised: Mapped[Cost] = mapped_column(default=FREE)
    book: Mapped[str] = mapped_column(default="")
    cohorts: Mapped[list[str]] = mapped_column(default=list)
    n_samples: Mapped[int | None] = mapped_column(BigInteger)  # Released once, then repeated.
    rounds: Mapped[int] = mapped_column(default=0)  # Training rounds that it has answered.
    model: Mapped[str | None]
    weight: Mapped[float] = mapped_column(default=0.0)  # Its own, in that model's last round.
    finished: Mapped[bool] = mapped_column(default=False)


# Noise is never drawn twice for one round: two draws would average it away.
answers = Keyed[UpdateSubmitted](
    "answers", Base.metadata, Document(UpdateSubmitted), job=String, round=Integer
)
# The hashed ids of the rows that first appeared in each job.
cohorts = Keyed[bytes]("cohorts", Base.metadata, LargeBinary, job=String)
# What top-k has left out of each job's updates so far. It is noised already.
leftovers = Keyed[bytes]("leftovers", Base.metadata, LargeBinary, job=String)
# What a method keeps between rounds, such as a personal model. It never leaves.
kept = Keyed[bytes]("kept", Base.metadata, LargeBinary, job=String)
sums = Keyed[SecureSum]("sums", Base.metadata, Document(SecureSum), job=String)

EVERY_JOB = select(Participation).order_by(Participation.number)


def read_id_hashes(sql: Connection, cohort_names: list[str] | None = None) -> Array:
    """Of the rows in these cohorts, or else in all."""
    names = [name for (name,) in cohorts.under(sql)] if cohort_names is None else cohort_names
    return np.frombuffer(b"".join(cohorts.get(sql, name) or b"" for name in names), "<u8")


def ledger(sql: Connection) -> Ledger:
    return Ledger.of(
        Charge(row.job, row.cost, row.promised, row.book, tuple(row.cohorts))
        for row in sql.execute(EVERY_JOB)
        if row.cost
    )


def kept_for(sql: Connection, job: str) -> Tensors:
    return safetensors.numpy.load(data) if (data := kept.get(sql, job)) else {}


def answered(sql: Connection) -> list[tuple[str, int]]:
    """Each job and round."""
    found = sql.execute(select(answers.table.c.job, answers.table.c.round))
    return [(job, round) for job, round in found]
