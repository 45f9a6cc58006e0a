"""Events that have been dealt with, so that a repeat does nothing."""

from collections.abc import Collection, Mapping

from sqlalchemy import Connection, bindparam, select

from fedbus.runtime.tables import seen

_FIND = select(seen.c.id, seen.c.position).where(seen.c.id.in_(bindparam("ids")))
_MARK = seen.insert()


def positions(sql: Connection, ids: Collection[str]) -> dict[str, str]:
    """Where each of these was first read, for those that have been."""
    return {row.id: row.position for row in sql.execute(_FIND, {"ids": list(ids)})}


def mark(sql: Connection, positions: Mapping[str, str], now: float) -> None:
    rows = [{"id": id, "position": position, "time": now} for id, position in positions.items()]
    sql.execute(_MARK, rows)


def forget(sql: Connection, before: float) -> None:
    sql.execute(seen.delete().where(seen.c.time < before))
