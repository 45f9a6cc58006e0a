"""What a handler yields: numbered, stamped and signed in its transaction, and sent after it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, bindparam, select

from fedbus.merkle.tree import leaf_hash
from fedbus.runtime.causality import FOUNDING, merged, position, stream_name
from fedbus.runtime.database import Database, lock
from fedbus.runtime.records import Outgoing
from fedbus.runtime.service import Context, Service
from fedbus.runtime.signing import sign
from fedbus.runtime.tables import clocks, links, unsent
from fedbus_schemas.events import Event
from fedbus_schemas.topics import Role

Publish = Callable[[Sequence[Outgoing]], None]

_BATCH = 200
_ENQUEUE = unsent.insert()
_NEXT = select(unsent.c.id).filter_by(shard=bindparam("name")).order_by(unsent.c.id).limit(_BATCH)
_TAKE = unsent.delete().where(unsent.c.id.in_(_NEXT)).returning(unsent)


@dataclass(frozen=True)
class Handled:
    ctx: Context
    events: list[Event]
    trace: dict[str, str]
    finished: float


def enqueue(sql: Connection, service: Service, shard: str, handled: Sequence[Handled]) -> bool:
    """Says whether there is now something to send."""
    if service.divided:
        lock(sql, "clock")  # Its parts compute side by side, and meet only here.
    rows = [row | {"shard": shard} for each in handled for row in _rows(service.role, each)]
    if rows:
        sql.execute(_ENQUEUE, rows)
    return bool(rows)


def holds_any(sql: Connection, shard: str) -> bool:
    return sql.execute(_NEXT, {"name": shard}).first() is not None


def list_attachments(sql: Connection, shard: str) -> set[str]:
    rows = sql.scalars(select(unsent.c.attachments).filter_by(shard=shard))
    return {digest for digests in rows for digest in digests}


def send(database: Database, shard: str, publish: Publish) -> None:
    """The rows go only once the bus has them. After a crash the same bytes are sent again."""
    while True:
        with database.write() as sql:
            lock(sql, f"outbox {shard}")
            rows = sorted(sql.execute(_TAKE, {"name": shard}), key=lambda row: row.id)
            publish([Outgoing(r.topic, r.value, r.headers, tuple(r.attachments)) for r in rows])
        if len(rows) < _BATCH:
            return


def _rows(role: Role, handled: Handled) -> Iterator[dict[str, Any]]:
    ctx, trigger = handled.ctx, handled.ctx.trigger
    # Members and the gateway make no decisions, and the log's entries are ordered by their index.
    stamps = role not in (Role.MEMBER, Role.GATEWAY, Role.AUDIT)
    # A member could name a cause that does not exist, and so stall the log.
    if stamps and trigger and not trigger.from_member:
        _advance(ctx.sql, trigger.event.scope, merged(trigger.message.after, position(trigger)))

    for event in handled.events:
        after, sequence = {}, None
        if stamps or event.logged:
            after = merged(_seen(ctx.sql, ""), _seen(ctx.sql, event.scope))
        if event.logged:
            stream = stream_name(role, event.scope)
            sequence = after.pop(stream, 0) + 1
            _advance(ctx.sql, event.scope, {stream: sequence})
        signed = sign(
            event,
            ctx.key,
            federation=ctx.charter.name,
            source=role,
            time=handled.finished,
            trigger=trigger.id if trigger else None,
            sequence=sequence,
            previous=links.get(ctx.sql, event.scope) if sequence else None,
            after=after,
        )
        outgoing = Outgoing.of(signed)
        if sequence:
            links.put(ctx.sql, event.scope, value=leaf_hash(outgoing.value).hex())
        yield vars(outgoing) | {"headers": outgoing.headers | handled.trace}


def _seen(sql: Connection, scope: str) -> dict[str, int]:
    return clocks.get(sql, scope) or FOUNDING


def _advance(sql: Connection, scope: str, to: dict[str, int]) -> None:
    if (advanced := merged(_seen(sql, scope), to)) != _seen(sql, scope):
        clocks.put(sql, scope, value=advanced)
