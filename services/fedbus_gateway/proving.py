"""The log's tree, as the gateway keeps it: each entry's row holds the hashes that it completed."""

from functools import cache

from sqlalchemy import Connection, bindparam, select

from fedbus.auditor.checker import leaf_of
from fedbus.auditor.proving import in_hex
from fedbus.merkle import proofs
from fedbus.merkle.tree import Tree
from fedbus_gateway import queries, tables
from fedbus_schemas.events import LogEntry, RoundClosed
from fedbus_schemas.proofs import Inclusion
from fedbus_schemas.views import Receipts

_ENTRIES = tables.entries.c
_HASHES = select(_ENTRIES.hashes).filter_by(offset=bindparam("at"))
_ROUNDS_IN_PAGE = 200


def head(sql: Connection) -> tables.Head | None:
    return tables.heads.get(sql, "log")


def grow(sql: Connection, entry: LogEntry) -> bytes:
    before = head(sql) or tables.Head()
    tree = Tree(entry.index, tuple(map(bytes.fromhex, before.peaks)))
    tree, nodes = tree.grown(leaf_of(entry.envelope))
    signed = {"checkpoint": entry.checkpoint, "attested": tree.size} if entry.checkpoint else {}
    after = before.model_copy(update={"size": tree.size, "peaks": in_hex([*tree.peaks])} | signed)
    tables.heads.put(sql, "log", value=after)
    return b"".join(nodes)


def stored(sql: Connection) -> proofs.Stored:
    completed = cache(lambda leaf: sql.scalar(_HASHES, {"at": leaf}))
    return lambda leaf, height: bytes(completed(leaf)[32 * height : 32 * height + 32])


def inclusion(
    sql: Connection, hashes: proofs.Stored, index: int, size: int, note: str
) -> Inclusion:
    (entry,) = queries.entries(sql, _ENTRIES.offset == index)
    path = in_hex(proofs.inclusion(hashes, index, size))
    return Inclusion(index=index, envelope=entry.envelope, hashes=path, checkpoint=note)


def receipts(sql: Connection, member: str, job: str, first: int, size: int) -> Receipts:
    logged = _ENTRIES.offset + 0 < size  # The sum keeps SQLite from scanning by offset.
    more, hashes = first + _ROUNDS_IN_PAGE, stored(sql)
    verdicts = select(_ENTRIES.offset).filter_by(member=member, job=job)
    found = sql.scalars(
        verdicts.where(logged, _ENTRIES.round >= first, _ENTRIES.round < more)
    ).all()
    closings = select(_ENTRIES.round).filter_by(type=RoundClosed.type_name, job=job)
    last = sql.scalar(closings.where(logged).order_by(_ENTRIES.round.desc()).limit(1))
    return Receipts(
        proofs=tuple(inclusion(sql, hashes, index, size, "") for index in found),
        more=more,
        last_closed=-1 if last is None else last,
    )
