"""Events that came ahead of their cause. Within a lane they leave in the order they came."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from sqlalchemy import Connection, bindparam, func, select

from fedbus.runtime.records import Record
from fedbus.runtime.signing import unseal
from fedbus.runtime.tables import parked
from fedbus_schemas.events import Event

MAX_PER_LANE = 10_000
MAX_PER_MEMBER = 8
MEMBER_SECONDS = 600.0

_FIRSTS = select(func.min(parked.c.id)).filter_by(shard=bindparam("shard")).group_by(parked.c.lane)
_HEADS = select(parked).where(parked.c.id.in_(_FIRSTS)).order_by(parked.c.id)
_IN_LANE = select(func.count()).where(parked.c.lane == bindparam("lane"))
_FROM_MEMBER = select(parked.c.value).where(
    parked.c.topic == bindparam("topic"), parked.c.expires.is_not(None)
)


@dataclass(frozen=True)
class Parked:
    id: int
    record: Record
    expires: float | None

    def remove(self, sql: Connection) -> bool:
        return bool(sql.execute(parked.delete().filter_by(id=self.id)).rowcount)


def park(sql: Connection, record: Record, *, shard: str, lane: str, expires: float | None) -> None:
    sql.execute(
        parked.insert(), {"shard": shard, "lane": lane, "expires": expires, **asdict(record)}
    )


def heads(sql: Connection, shard: str) -> Sequence[Parked]:
    """The first of each lane, oldest first."""
    return [
        Parked(r.id, Record(r.topic, r.partition, r.offset, r.value, r.headers), r.expires)
        for r in sql.execute(_HEADS, {"shard": shard})
    ]


def length(sql: Connection, lane: str) -> int:
    return sql.scalar(_IN_LANE, {"lane": lane}) or 0


def from_member(sql: Connection, topic: str) -> list[Event]:
    return [unseal(value).event for value in sql.scalars(_FROM_MEMBER, {"topic": topic})]
