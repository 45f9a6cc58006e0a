"""A service's own copies of what others decided: members, jobs, openings and verdicts.

Each `follow_*` adds the handler that keeps one copy. Each reader raises `NotYet` while the
event that it needs is still on its way.
"""

from sqlalchemy import Integer, String

from fedbus.runtime.columns import ConstantDocument, Document
from fedbus.runtime.keyed import Keyed
from fedbus.runtime.service import Context, NotYet, Service
from fedbus.runtime.tables import metadata
from fedbus_schemas.events import JobAdmitted, Member, MemberChanged, RoundOpened, UpdateJudged

_members = Keyed[Member]("known_members", metadata, Document(Member), pseudonym=String)
_revision = Keyed[int]("known_revision", metadata, Integer, of=String)
jobs = Keyed[JobAdmitted]("known_jobs", metadata, ConstantDocument(JobAdmitted), job=String)
_openings = Keyed[RoundOpened](
    "known_openings", metadata, ConstantDocument(RoundOpened), job=String, round=Integer
)
_verdicts = Keyed[UpdateJudged](
    "known_verdicts", metadata, Document(UpdateJudged), job=String, round=Integer, member=String
)


def follow_members(service: Service) -> None:
    @service.on(MemberChanged)
    def keep(ctx: Context, change: MemberChanged) -> None:
        _members.put(ctx.sql, change.member.pseudonym, value=change.member)
        _revision.put(ctx.sql, "members", value=change.revision)


def follow_jobs(service: Service) -> None:
    @service.on(JobAdmitted)
    def keep(ctx: Context, admitted: JobAdmitted) -> None:
        jobs.put(ctx.sql, admitted.job, value=admitted)


def follow_openings(service: Service) -> None:
    @service.on(RoundOpened)
    def keep(ctx: Context, opening: RoundOpened) -> None:
        _openings.put(ctx.sql, opening.job, opening.round, value=opening)


def follow_verdicts(service: Service) -> None:
    service.on(UpdateJudged)(keep_verdict)


def keep_verdict(ctx: Context, verdict: UpdateJudged) -> None:
    _verdicts.put(ctx.sql, verdict.job, verdict.round, verdict.member, value=verdict)


def revision(ctx: Context) -> int:
    return _revision.get(ctx.sql, "members") or 0


def enrolled(ctx: Context, *, since_revision: int = 0) -> dict[str, Member]:
    """Members who hold a valid key, in the order of their first admission."""
    if since_revision and revision(ctx) < since_revision:
        raise NotYet(f"revision {since_revision} of the member list is unknown")
    members = sorted(_members.under(ctx.sql).values(), key=lambda member: member.number)
    return {member.pseudonym: member for member in members if member.key and not member.auditor}


def member(ctx: Context, pseudonym: str) -> Member | None:
    return _members.get(ctx.sql, pseudonym)


def job(ctx: Context, job: str) -> JobAdmitted:
    if (found := jobs.get(ctx.sql, job)) is None:
        raise NotYet(f"job {job} is unknown")
    return found


def opening(ctx: Context, job: str, round: int) -> RoundOpened:
    if (found := _openings.get(ctx.sql, job, round)) is None:
        raise NotYet(f"round {round} of job {job} has not opened")
    return found


def verdict(ctx: Context, job: str, round: int, member: str) -> UpdateJudged | None:
    return _verdicts.get(ctx.sql, job, round, member)


def judged(ctx: Context, job: str, round: int) -> set[str]:
    return {member for *_, member in _verdicts.keys(ctx.sql, job, round)}


def verdicts(ctx: Context, job: str, round: int) -> dict[str, UpdateJudged]:
    return {verdict.member: verdict for verdict in _verdicts.under(ctx.sql, job, round).values()}
