"""The embedded bus's storage: records in topics, and each consumer's place in them."""

from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping, Sequence

from sqlalchemy import (
    JSON,
    Column,
    Integer,
    LargeBinary,
    String,
    Table,
    UniqueConstraint,
    bindparam,
    func,
    select,
)

from fedbus.runtime.database import Database, versioned
from fedbus.runtime.keyed import Keyed
from fedbus.runtime.records import Outgoing, Record

Lane = tuple[str, str]  # A consumer, and a topic that it reads.

metadata = versioned(__file__)
_records = Table(
    "records",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("topic", String, nullable=False),
    Column("offset", Integer, nullable=False),
    Column("value", LargeBinary, nullable=False),
    Column("headers", JSON, nullable=False),
    UniqueConstraint("topic", "offset"),
)
_cursors = Keyed[int]("cursors", metadata, Integer, consumer=String, topic=String)

_APPEND = _records.insert()
_BY_NUMBER = select(_records.c.topic, _records.c.offset).filter_by(number=bindparam("number"))
_BY_OFFSET = select(_records).filter_by(topic=bindparam("topic"), offset=bindparam("offset"))
_RECENT_BYTES = 4 << 20


class Log:
    def __init__(self, database: Database) -> None:
        self._database = database
        with database.read() as sql:
            sizes = sql.execute(select(_records.c.topic, func.count()).group_by(_records.c.topic))
            self.ends: dict[str, int] = {row[0]: row[1] for row in sizes}
        self.size = sum(self.ends.values())
        # Every member reads each opening, which is as long as the roster. It is parsed only once.
        self._recent: OrderedDict[tuple[str, int], Record] = OrderedDict()
        self._recent_bytes = 0

    def append(self, batch: Sequence[Outgoing]) -> None:
        """In one commit."""
        added, records = Counter[str](), []
        for outgoing in batch:
            offset = self.ends.get(topic := outgoing.topic, 0) + added[topic]
            records.append(Record(topic, 0, offset, outgoing.value, outgoing.headers))
            added[topic] += 1
        rows = [vars(record) | {"number": n} for n, record in enumerate(records, self.size)]
        with self._database.write() as sql:
            sql.execute(_APPEND, rows)
        for record in records:
            self.ends[record.topic] = self._remember(record).offset + 1
        self.size += len(records)

    def at(self, topic: str, offset: int) -> Record:
        if (topic, offset) in self._recent:
            self._recent.move_to_end((topic, offset))
            return self._recent[topic, offset]
        with self._database.read() as sql:
            row = sql.execute(_BY_OFFSET, {"topic": topic, "offset": offset}).one()
        return self._remember(Record(topic, 0, offset, row.value, row.headers))

    def numbered(self, number: int) -> Record:
        """By its place among all records, of every topic."""
        with self._database.read() as sql:
            topic, offset = sql.execute(_BY_NUMBER, {"number": number}).one()
        return self.at(topic, offset)

    def read(self, topic: str) -> Iterator[Record]:
        return (self.at(topic, offset) for offset in range(self.ends.get(topic, 0)))

    def cursors(self) -> dict[Lane, int]:
        with self._database.read() as sql:
            return _cursors.under(sql)

    def save_cursors(self, cursors: Mapping[Lane, int]) -> None:
        with self._database.write() as sql:
            for lane, offset in cursors.items():
                _cursors.put(sql, *lane, value=offset)

    def _remember(self, record: Record) -> Record:
        self._recent[record.topic, record.offset] = record
        self._recent_bytes += len(record.value)
        while self._recent_bytes > _RECENT_BYTES:
            self._recent_bytes -= len(self._recent.popitem(last=False)[1].value)
        return record
