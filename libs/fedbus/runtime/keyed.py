"""Tables of single values under their keys, for what every event touches.

Within a transaction each value is read once and written once, at the end, however many events
change it. Round trips are most of what an event costs.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Column, Connection, MetaData, Table, bindparam, select
from sqlalchemy.dialects import postgresql, sqlite

Key = tuple[Any, ...]


@dataclass
class _Held:
    values: dict[Key, Any] = field(default_factory=dict)  # None: it is not there.
    changed: set[Key] = field(default_factory=set)
    scanned: set[Key] = field(default_factory=set)


@contextmanager
def holding(sql: Connection) -> Iterator[None]:
    """Spans one transaction, and writes what it changed unless the block raises."""
    sql.info["keyed"] = tables = defaultdict[Keyed[Any], _Held](_Held)
    try:
        yield
        for table, held in tables.items():
            table.write(sql, {key: held.values[key] for key in held.changed})
    finally:
        if not sql.invalidated:
            del sql.info["keyed"]


class Keyed[T]:
    def __init__(self, name: str, metadata: MetaData, value: Any, /, **key: Any) -> None:
        columns = [Column(column, kind, primary_key=True) for column, kind in key.items()]
        self.table = Table(name, metadata, *columns, Column("value", value, nullable=False))
        self._names = list(key)
        match = [column == bindparam(column.name) for column in columns]
        self._scans = [select(self.table).where(*match[:parts]) for parts in range(len(match) + 1)]
        self._key_scans = [scan.with_only_columns(*columns) for scan in self._scans]
        self._delete = self.table.delete().where(*match)
        self._upserts: dict[str, Any] = {}
        for dialect in (sqlite, postgresql):
            insert = dialect.insert(self.table)
            self._upserts[dialect.dialect.name] = insert.on_conflict_do_update(
                index_elements=self._names, set_={"value": insert.excluded.value}
            )

    def get(self, sql: Connection, *key: object) -> T | None:
        value: T | None = self._load(sql, key).values.get(key)
        return value

    def under(self, sql: Connection, *prefix: object) -> dict[Key, T]:
        """Every value whose key begins so."""
        values = self._load(sql, prefix).values.items()
        return {key: v for key, v in values if key[: len(prefix)] == prefix and v is not None}

    def keys(self, sql: Connection, *prefix: object) -> set[Key]:
        """Those of `under`, within a transaction, without the cost of reading their values."""
        held: _Held = sql.info["keyed"][self]
        parts = dict(zip(self._names, prefix, strict=False))
        stored = set(map(tuple, sql.execute(self._key_scans[len(prefix)], parts).all()))
        changed = {key for key in held.changed if key[: len(prefix)] == prefix}
        return stored - changed | {key for key in changed if held.values[key] is not None}

    def put(self, sql: Connection, *key: object, value: T | None) -> None:
        """None deletes it."""
        held: _Held = sql.info["keyed"][self]
        held.values[key] = value
        held.changed.add(key)
        held.scanned.add(key)

    def write(self, sql: Connection, values: dict[Key, T | None]) -> None:
        rows = [
            dict(zip(self._names, key, strict=True), value=v) for key, v in sorted(values.items())
        ]
        if kept := [row for row in rows if row["value"] is not None]:
            sql.execute(self._upserts[sql.dialect.name], kept)
        if gone := [row for row in rows if row["value"] is None]:
            sql.execute(self._delete, gone)

    def _load(self, sql: Connection, prefix: Key) -> _Held:
        held: _Held = sql.info["keyed"][self] if "keyed" in sql.info else _Held()
        if not any(prefix[:parts] in held.scanned for parts in range(len(prefix) + 1)):
            held.scanned.add(prefix)
            parts = dict(zip(self._names, prefix, strict=False))
            for *key, value in sql.execute(self._scans[len(prefix)], parts):
                held.values.setdefault(tuple(key), value)
        return held
