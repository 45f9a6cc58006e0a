from collections.abc import Mapping, Sequence

from sqlalchemy import select

from fedbus.runtime import copies
from fedbus.runtime.service import Context, Events, NotYet, Rejection, Service
from fedbus_client_selection import records
from fedbus_client_selection.sequencer import advance
from fedbus_client_selection.tables import (
    Base,
    Participant,
    Presence,
    Progress,
    Stage,
    participants,
)
from fedbus_schemas import events
from fedbus_schemas.events import SECURE_STEPS
from fedbus_schemas.topics import Role, Topic

service = Service(Role.SELECTION, Base.metadata, unhurried={Topic.ALERTS})
copies.follow_members(service)
copies.follow_jobs(service)


@service.on(events.JobAdmitted)
def start(ctx: Context, admitted: events.JobAdmitted) -> Events:
    copies.enrolled(ctx, since_revision=admitted.revision)
    ctx.db.add(progress := Progress(job=admitted.job))
    ctx.db.flush()
    yield from advance(ctx, progress)


@service.on(events.MemberSeen)
def note_presence(ctx: Context, seen: events.MemberSeen) -> Events:
    member = ctx.db.get(Participant, (seen.job, seen.member))
    if member is None or member.presence is Presence.OUT_OF_BUDGET:
        return
    if seen.declined is not None and member.presence is not Presence.WITHDRAWN:
        yield events.JobDeclined(job=seen.job, member=seen.member, reason=seen.declined)
    member.tracking = seen.tracking
    member.mark(Presence.ONLINE if seen.declined is None else Presence.WITHDRAWN, ctx.now)
    if not _still_calling(ctx, seen.job):  # `advance` reads every member, so only the last asks.
        yield from advance(ctx, ctx.db.get_one(Progress, seen.job))


@service.on_deadline
def end_roll_call(ctx: Context, job: str) -> Events:
    for member in participants(ctx.db, job).values():
        if member.presence is Presence.CALLED:
            member.mark(Presence.OFFLINE, ctx.now)
    yield from advance(ctx, ctx.db.get_one(Progress, job))


@service.on(events.RoundOpened)
def note_opening(ctx: Context, opening: events.RoundOpened) -> Events:
    progress = ctx.db.get_one(Progress, opening.job)
    progress.opened += 1
    # A failed round's charge is not refunded, so it uses up one of the plan's rounds too.
    progress.steps += opening.trains
    members = participants(ctx.db, opening.job)
    for pseudonym, seat in opening.roster.items():
        members[pseudonym].admissions = seat.admissions
    if opening.kind == "train" and copies.job(ctx, opening.job).plan.ranks_members:
        records.note_picks(members, opening)
    yield from _note_omissions(ctx, opening.job, opening.omitted)


@service.on(events.RoundWithheld)
def note_withholding(ctx: Context, withheld: events.RoundWithheld) -> Events:
    progress = ctx.db.get_one(Progress, withheld.job)
    progress.in_round = False
    yield from _note_omissions(ctx, withheld.job, withheld.omitted)
    yield from advance(ctx, progress)


@service.on(events.RoundClosed)
def note_closing(ctx: Context, closed: events.RoundClosed) -> Events:
    progress = ctx.db.get_one(Progress, closed.job)
    if progress.opened <= closed.round:
        raise NotYet(f"round {closed.round} has not opened")
    members = participants(ctx.db, closed.job)
    for pseudonym, outcome in closed.outcomes.items():
        if pseudonym in closed.withdrawn and not _admitted_again(ctx, members[pseudonym]):
            members[pseudonym].mark(Presence.WITHDRAWN, ctx.now)
        elif outcome in ("included", "refused"):
            members[pseudonym].mark(Presence.ONLINE, ctx.now)
    silent = [m for m, outcome in closed.outcomes.items() if outcome in ("late", "absent")]
    yield from _call_back(ctx, closed.job, silent)

    counting, training = closed.kind == "count", closed.ends_a_step
    if counting and closed.succeeded:
        for pseudonym, n_samples in closed.n_samples.items():
            members[pseudonym].n_samples = n_samples
    if closed.kind == "probe":
        records.note_probe(members, closed)
        progress.reference_loss = closed.reference_loss
    # A measure or a newcomer's count that fails, or not, says nothing about how training is going.
    if training or progress.model is None:
        progress.failures = 0 if closed.succeeded else progress.failures + 1
    if training:
        progress.just_counted = progress.probed = False
    answered = [member for member in closed.participants if member not in closed.dropped]
    if closed.transcript:
        progress.sequel = SECURE_STEPS[SECURE_STEPS.index(closed.kind) + 1]
        progress.sequel_roster, progress.transcript = answered, closed.transcript
    if closed.trained:
        plan, progress.trained = copies.job(ctx, closed.job).plan, closed.round
        every = plan.fairness.every
        if every and (progress.steps % every == 0 or progress.steps == plan.rounds):
            progress.sequel, progress.sequel_roster = "evaluate", list(closed.participants)
    progress.model, progress.direction = closed.model, closed.direction
    progress.weights = closed.weights or progress.weights
    progress.in_round = False
    progress.just_counted |= counting
    yield from advance(ctx, progress)


@service.on(events.RoundAssessed)
def note_reputations(ctx: Context, assessed: events.RoundAssessed) -> Events:
    if progress := _heeding_advice(ctx, assessed.job):
        members, progress.assessed = participants(ctx.db, assessed.job), assessed.round
        for pseudonym, suspicion in assessed.members.items():
            members[pseudonym].reputation = suspicion.reputation
        yield from advance(ctx, progress)


@service.on(events.RoundValued)
def note_contributions(ctx: Context, valued: events.RoundValued) -> Events:
    if progress := _heeding_advice(ctx, valued.job):
        records.note_worth(participants(ctx.db, valued.job), valued)
        progress.valued = valued.round
        yield from advance(ctx, progress)


@service.on(events.MemberChanged)
def reconsider_member(ctx: Context, change: events.MemberChanged) -> Events:
    doubtful = (Presence.CALLED, Presence.OFFLINE, Presence.WITHDRAWN)
    yield from _reconsider(ctx, change.member.pseudonym, doubtful)


@service.on(events.BudgetRaised)
def reconsider_budget(ctx: Context, raised: events.BudgetRaised) -> Events:
    yield from _reconsider(ctx, raised.member, (Presence.OUT_OF_BUDGET,))


@service.on(events.StopJob)
def stop(ctx: Context, command: events.StopJob) -> Events:
    progress = _unfinished(ctx, command.job)
    progress.stage = Stage.STOPPING
    yield events.JobStopped(job=command.job, by=command.by)
    yield from advance(ctx, progress)


@service.on(events.ResumeJob)
def resume(ctx: Context, command: events.ResumeJob) -> Events:
    progress = _unfinished(ctx, command.job)
    if progress.stage is not Stage.PAUSED:
        raise Rejection(f"job {command.job} is {progress.stage}, not paused")
    progress.stage, progress.failures = Stage.RUNNING, 0
    yield events.JobResumed(job=command.job, by=command.by)
    yield from advance(ctx, progress)


def _still_calling(ctx: Context, job: str) -> bool:
    called = select(Participant.member).filter_by(job=job, presence=Presence.CALLED)
    members = (copies.member(ctx, pseudonym) for pseudonym in ctx.db.scalars(called).all())
    return any(member and member.key for member in members)


def _heeding_advice(ctx: Context, job: str) -> Progress | None:
    heeds = copies.job(ctx, job).plan.selection == "reputation"
    return ctx.db.get_one(Progress, job) if heeds else None


def _unfinished(ctx: Context, job: str) -> Progress:
    progress = ctx.db.get(Progress, job)
    if progress is None or progress.stage is Stage.FINISHED:
        raise Rejection(f"no job named {job} is under way")
    return progress


def _admitted_again(ctx: Context, participant: Participant) -> bool:
    member = copies.member(ctx, participant.member)
    return member is not None and member.admissions > participant.admissions


def _note_omissions(ctx: Context, job: str, omitted: Mapping[str, events.Omission]) -> Events:
    for pseudonym, omission in omitted.items():
        if omission.cause == "budget":
            ctx.db.get_one(Participant, (job, pseudonym)).mark(Presence.OUT_OF_BUDGET, ctx.now)
    yield from _call_back(ctx, job, [m for m, why in omitted.items() if why.cause != "budget"])


def _call_back(ctx: Context, job: str, members: Sequence[str]) -> Events:
    """They are off the roster, and so uncharged, until they answer."""
    for pseudonym in members:
        ctx.db.get_one(Participant, (job, pseudonym)).mark(Presence.OFFLINE, ctx.now)
    if members:
        yield events.RollCall(job=job, members=tuple(members))


def _reconsider(ctx: Context, pseudonym: str, presences: Sequence[Presence]) -> Events:
    """Whatever kept this member out of a job may no longer hold, so it is called again."""
    for progress in ctx.db.scalars(select(Progress).where(Progress.stage != Stage.FINISHED)).all():
        member = ctx.db.get(Participant, (progress.job, pseudonym))
        if member and member.presence in presences:
            member.mark(Presence.CALLED, ctx.now)
            yield events.RollCall(job=progress.job, members=(pseudonym,))
        yield from advance(ctx, progress)
