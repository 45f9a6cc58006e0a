"""Refusing to run on a database that disagrees with the log, as after a partial restore.

Such a service would forget charges, or give a second decision a number that is already taken.
"""

from collections.abc import Sequence
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, TopicPartition
from sqlalchemy import func, select

from fedbus.errors import CheckFailed
from fedbus.runtime.causality import merged, position, stream_name
from fedbus.runtime.signing import Rejection, unseal
from fedbus.runtime.tables import clocks, unsent
from fedbus.runtime.worker import Worker
from fedbus_schemas.events import EntryLogged, LogEntry
from fedbus_schemas.topics import Role, Topic

_PAGE, _FARTHEST_BACK = 100, 2000
_ADVICE = "restore the database and the broker to the same moment; see docs/operating.md"


async def log_tail(consumer: AIOKafkaConsumer, role: Role) -> list[LogEntry]:
    """The log's last entries, back to one that says how far this role had come."""
    audit, entries = TopicPartition(Topic.AUDIT, 0), []
    consumer.assign([audit])
    end = (await consumer.end_offsets([audit]))[audit]
    for stop in range(end, max(0, end - _FARTHEST_BACK), -_PAGE):
        consumer.seek(audit, max(0, stop - _PAGE))
        while await consumer.position(audit) < stop:
            with suppress(Rejection):
                if isinstance(event := unseal((await consumer.getone()).value).event, EntryLogged):
                    entries.append(event.entry)
        if role in (Role.AUDIT, Role.GATEWAY) or any(_mentions(entry, role) for entry in entries):
            break
    consumer.unsubscribe()
    return entries


def _mentions(entry: LogEntry, role: Role) -> bool:
    streams = [stream_name(entry.event["source"], ""), *entry.event["after"]]
    return any(stream.startswith(stream_name(role, "")) for stream in streams)


def check_against_log(worker: Worker, tail: Sequence[LogEntry]) -> None:
    role, decisions = worker.service.role, [unseal(entry.envelope) for entry in tail]
    logged = merged(*(merged(signed.message.after, position(signed)) for signed in decisions))
    with worker.database.read() as sql:
        for stream, sequence in logged.items():
            scope = stream.partition("/")[2]
            known = (clocks.get(sql, scope) or {}).get(stream, 0)
            if stream == stream_name(role, scope) and known < sequence:
                raise CheckFailed(
                    f"the database of {role} is older than the log, which has decision {sequence} "
                    f"of {stream} where the database has {known}; {_ADVICE}"
                )
        if worker.service.log_size:
            size, published = (
                worker.service.log_size(sql),
                max((e.index + 1 for e in tail), default=0),
            )
            waiting = sql.scalar(select(func.count()).select_from(unsent)) or 0
            if not published <= size <= published + waiting:
                raise CheckFailed(
                    f"the database of {role} has {size} log entries, but the broker has "
                    f"{published}; {_ADVICE}"
                )
