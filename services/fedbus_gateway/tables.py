from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    String,
    Table,
    Text,
)

from fedbus.runtime.columns import Document
from fedbus.runtime.database import versioned
from fedbus.runtime.keyed import Keyed
from fedbus_schemas.types import Value
from fedbus_schemas.views import JobView, MemberView, Point

metadata = versioned(__file__)

# The `rounds` topic, for members to read.
feed = Table(
    "feed",
    metadata,
    Column("offset", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("envelope", Text, nullable=False),
)

# The log. `envelope` is the audit topic's record, and the other columns find decisions in it.
entries = Table(
    "entries",
    metadata,
    Column("offset", BigInteger, primary_key=True, autoincrement=False),
    Column("envelope", Text, nullable=False),
    Column("type", String, nullable=False),
    Column("trigger", String, index=True),
    Column("job", String),
    Column("round", Integer),
    Column("member", String),  # Only of a verdict.
    Column("hashes", LargeBinary, nullable=False),
    Index("entries_by_round", "type", "job", "round"),
    Index("entries_by_member", "member", "job", "round"),
    Index("entries_by_type", "type", "offset"),
)


class Head(Value):
    size: int = 0
    peaks: tuple[str, ...] = ()
    checkpoint: str = ""  # The latest.
    attested: int = 0  # Its size.


heads = Keyed[Head]("heads", metadata, Document(Head), log=String)
# Members hand these in themselves, and hand in another if one is lost.
cosigned = Keyed[str]("cosigned", metadata, Text, member=String)
points = Keyed[Point]("points", metadata, Document(Point), job=String, step=Integer)
steps = Keyed[int]("steps", metadata, Integer, job=String, round=Integer)  # Where each is a point.
included = Keyed[int]("included", metadata, Integer, job=String, round=Integer)  # Updates so far.
seals = Keyed[str]("seals", metadata, Text, trigger=String)
names = Keyed[str]("names", metadata, String, command=String)
members = Keyed[MemberView]("members", metadata, Document(MemberView), pseudonym=String)
owners = Keyed[str]("owners", metadata, String, key=String)  # From any key to its pseudonym.
reputations = Keyed[float]("reputations", metadata, Double, member=String)
jobs = Keyed[JobView]("jobs", metadata, Document(JobView), job=String)
published = Keyed[bool]("published", metadata, Boolean, digest=String)
