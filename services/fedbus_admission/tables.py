from sqlalchemy import BigInteger
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from fedbus.runtime.columns import COLUMN_TYPES
from fedbus.runtime.database import versioned


class Base(DeclarativeBase):
    metadata = versioned(__file__)
    type_annotation_map = COLUMN_TYPES


class Admitted(Base):
    """The allow-list, and the only place where names meet pseudonyms."""

    __tablename__ = "members"

    number: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    pseudonym: Mapped[str] = mapped_column(unique=True)
    max_n_samples: Mapped[int] = mapped_column(BigInteger)
    admissions: Mapped[int]
    revision: Mapped[int]
    revoked: Mapped[bool]
    auditor: Mapped[bool]
    key: Mapped[str | None]
    certificate: Mapped[str | None]
    invitation: Mapped[str | None]
    invited_at: Mapped[float]


class UsedKey(Base):
    """Every key that was ever enrolled. None comes back, and none is shared."""

    __tablename__ = "used_keys"

    key: Mapped[str] = mapped_column(primary_key=True)


class Job(Base):
    __tablename__ = "jobs"

    id: Mapped[str] = mapped_column(primary_key=True)
