"""The tables that the runtime keeps in every party's database, beside that party's own.

Every event touches these, so they are plain tables under statements that are built once.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Double,
    Integer,
    LargeBinary,
    String,
    Table,
)

from fedbus.runtime.database import versioned
from fedbus.runtime.keyed import Keyed

metadata = versioned(__file__)

seen = Table(
    "inbox",
    metadata,
    Column("id", String, primary_key=True),
    Column("position", String, nullable=False),
    Column("time", Double, nullable=False, index=True),
)

# Events that are committed, and not yet known to be on the bus.
unsent = Table(
    "outbox",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("shard", String, nullable=False),
    Column("topic", String, nullable=False),
    Column("value", LargeBinary, nullable=False),
    Column("headers", JSON, nullable=False),
    Column("attachments", JSON, nullable=False),
)

parked = Table(
    "parked",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("shard", String, nullable=False),
    Column("lane", String, nullable=False, index=True),
    Column("topic", String, nullable=False),
    Column("partition", Integer, nullable=False),
    Column("offset", BigInteger, nullable=False),
    Column("value", LargeBinary, nullable=False),
    Column("headers", JSON, nullable=False),
    Column("expires", Double),  # Only members' events expire: their cause may not exist.
)


deadlines = Keyed[float]("deadlines", metadata, Double, subject=String)
clocks = Keyed[dict[str, int]]("clocks", metadata, JSON, scope=String)
rejection_counts = Keyed[tuple[float, int]]("rejection_counts", metadata, JSON, topic=String)
# The leaf hash of its last decision about each job.
links = Keyed[str]("links", metadata, String, scope=String)
