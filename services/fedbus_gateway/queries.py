"""Questions that the routes ask of the read models."""

from base64 import b64decode
from datetime import datetime
from functools import lru_cache
from math import inf

from pydantic_core import from_json
from sqlalchemy import ColumnElement, Connection, Table, bindparam, select

from fedbus.privacy.gaussian import bounded, or_infinite
from fedbus.runtime.database import Database
from fedbus.runtime.signing import Signed, unseal
from fedbus_gateway import tables
from fedbus_schemas.envelope import Envelope
from fedbus_schemas.events import (
    EVENT_TYPES,
    DrillAccepted,
    DrillReported,
    EntryLogged,
    Event,
    JobAdmitted,
    LogEntry,
    RoundClosed,
    RoundOpened,
    UpdateJudged,
)
from fedbus_schemas.views import DrillView, JobView, MemberView, Point

_PAGE = 100
_ENTRIES = tables.entries.c
_JOBS = select(_ENTRIES.job).filter_by(type=JobAdmitted.type_name).order_by(_ENTRIES.offset)
_REPLIES = select(_ENTRIES.envelope).filter_by(trigger=bindparam("to")).order_by(_ENTRIES.offset)


def page(sql: Connection, topic: Table, offset: int) -> dict[int, str]:
    rows = select(topic.c.offset, topic.c.envelope).where(topic.c.offset >= offset)
    return {
        row.offset: row.envelope for row in sql.execute(rows.order_by(topic.c.offset).limit(_PAGE))
    }


def replies(sql: Connection, to: str) -> list[Signed]:
    if seal := tables.seals.get(sql, to):
        return [unseal(seal.encode())]
    return [unseal(_entry(envelope).envelope) for envelope in sql.scalars(_REPLIES, {"to": to})]


def entries(
    sql: Connection, *which: ColumnElement[bool], last: int | None = None
) -> list[LogEntry]:
    """In the log's order."""
    found = select(_ENTRIES.envelope).where(*which)
    if last:  # Otherwise sorting in SQL would tempt it to the wrong index.
        found = found.order_by(_ENTRIES.offset.desc()).limit(last)
    return sorted(map(_entry, sql.scalars(found)), key=lambda entry: entry.index)


def decision(entry: LogEntry) -> Event:
    return EVENT_TYPES[entry.event["type"]].model_validate(entry.event["data"])


def time_logged(sql: Connection, type: str, job: str, round: int) -> datetime | None:
    record = sql.scalar(select(_ENTRIES.envelope).filter_by(type=type, job=job, round=round))
    return unseal(record.encode()).message.time if record else None


def points(sql: Connection, job: str) -> list[Point]:
    return sorted(tables.points.under(sql, job).values(), key=lambda point: point.step)


def opened_at(sql: Connection, job: str, round: int) -> int | None:
    found = select(_ENTRIES.offset).filter_by(type=RoundOpened.type_name, job=job, round=round)
    offset: int | None = sql.scalar(found)
    return offset


@lru_cache(maxsize=16)
def opening(database: Database, offset: int) -> RoundOpened:
    """Kept, since it is as long as its roster, and each member on that may ask."""
    with database.read() as sql:
        (entry,) = entries(sql, _ENTRIES.offset == offset)
    return RoundOpened.model_validate(entry.event["data"])


def verdicts(sql: Connection, member: str, job: str, round: int) -> list[LogEntry]:
    return entries(sql, _ENTRIES.member == member, _ENTRIES.job == job, _ENTRIES.round == round)


def closings(sql: Connection, limit: int) -> list[LogEntry]:
    return entries(sql, _ENTRIES.type == RoundClosed.type_name, last=limit)[::-1]


def jobs(sql: Connection) -> list[JobView]:
    """Oldest first."""
    return [view for name in sql.scalars(_JOBS).all() if (view := job(sql, name))]


def job(sql: Connection, name: str | None) -> JobView | None:
    """That one, or else the newest."""
    name = name or next(reversed(sql.scalars(_JOBS).all()), "")
    view = tables.jobs.get(sql, name)
    return view and _with_unanswered(sql, view)


def drills(sql: Connection) -> list[DrillView]:
    kinds = _ENTRIES.type.in_([DrillAccepted.type_name, DrillReported.type_name])
    views: dict[str, DrillView] = {}
    for entry in entries(sql, kinds):
        match decision(entry):
            case DrillAccepted() as accepted:
                views[accepted.drill.name] = DrillView(accepted=accepted, entry=entry.index)
            case DrillReported() as report:
                own = {"report": report, "entry": entry.index}
                views[report.drill.name] = views[report.drill.name].model_copy(update=own)
    return list(views.values())


def members(sql: Connection, every_job: list[JobView] | None = None) -> list[MemberView]:
    every_job = jobs(sql) if every_job is None else every_job
    names, reputations = tables.names.under(sql), tables.reputations.under(sql)
    views = sorted(tables.members.under(sql).values(), key=lambda v: v.member.number)

    def completed(view: MemberView) -> MemberView:
        # Each figure is a running total across jobs, so the largest is the latest.
        member = view.member.pseudonym
        spent = max((or_infinite(job.spent.get(member, 0.0)) for job in every_job), default=0.0)
        charges = {j.admitted.job: j.charges[member] for j in every_job if member in j.charges}
        name = names.get((view.admitted_in,))
        found = {"name": name, "spent": bounded(spent), "charges": charges}
        return view.model_copy(update=found | {"reputation": reputations.get((member,))})

    return [*map(completed, views)]


def named(sql: Connection, name: str) -> MemberView | None:
    return next((view for view in members(sql, every_job=[]) if view.name == name), None)


def budget_left(view: MemberView) -> float:
    return max(0.0, view.max_epsilon - or_infinite(view.spent)) if view.max_epsilon else inf


def owner(sql: Connection, key: str) -> MemberView | None:
    pseudonym = tables.owners.get(sql, key)
    return tables.members.get(sql, pseudonym) if pseudonym else None


def _with_unanswered(sql: Connection, job: JobView) -> JobView:
    if job.open_round is None:
        return job
    of_round = {
        "type": UpdateJudged.type_name,
        "job": job.admitted.job,
        "round": job.open_round.round,
    }
    judged = set(sql.scalars(select(_ENTRIES.member).filter_by(**of_round)))
    return job.model_copy(
        update={"unanswered": tuple(m for m in job.open_round.roster if m not in judged)}
    )


def _entry(envelope: str) -> LogEntry:
    """It was checked on its way in."""
    payload = b64decode(Envelope.model_validate_json(envelope).payload)
    return EntryLogged.model_validate(from_json(payload)["data"]).entry
