from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from fedbus.privacy.cost import Cost
from fedbus.runtime.columns import COLUMN_TYPES
from fedbus.runtime.database import versioned


class Base(DeclarativeBase):
    metadata = versioned(__file__)
    type_annotation_map = COLUMN_TYPES


class Spend(Base):
    """The ledger. It is by pseudonym, which outlives keys, and it never goes down."""

    __tablename__ = "spend"

    member: Mapped[str] = mapped_column(primary_key=True)
    job: Mapped[str] = mapped_column(primary_key=True)
    cost: Mapped[Cost]
    promised: Mapped[Cost]  # The whole job's cost, until it ends.
    book: Mapped[str]
    cohorts: Mapped[list[str]]


class RaisedCap(Base):
    __tablename__ = "raised_caps"

    member: Mapped[str] = mapped_column(primary_key=True)
    max_epsilon: Mapped[float]
