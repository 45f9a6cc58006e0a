"""What a job does next. Every handler records a fact, then asks this."""

from collections import Counter

from fedbus.runtime import copies
from fedbus.runtime.service import Context, Events
from fedbus_client_selection import rosters
from fedbus_client_selection.tables import (
    Participant,
    Presence,
    Progress,
    Stage,
    memories,
    participants,
)
from fedbus_schemas.events import (
    JobAdmitted,
    JobFinished,
    JobPaused,
    JobWaiting,
    RollCall,
)
from fedbus_schemas.plan import Plan

MAX_FAILURES = 3
ROLL_CALL_SECONDS = 30.0
PRESENCE_SECONDS = 60.0  # How long an answer shows that its sender is online.


def advance(ctx: Context, progress: Progress) -> Events:
    if progress.in_round or progress.stage in (Stage.PAUSED, Stage.FINISHED):
        return
    plan = (job := copies.job(ctx, progress.job)).plan
    # Even a job that is stopping ends the secure sum that its members have paid for.
    wanted = progress.stage is not Stage.STOPPING or progress.sequel in ("survivors", "unmask")
    if wanted and (sequel := rosters.sequel(ctx, progress)):
        yield sequel
        return
    if progress.stage is Stage.STOPPING or progress.steps >= plan.rounds:
        progress.stage = Stage.FINISHED
        memories.put(ctx.sql, progress.job, value=None)
        model = progress.model if progress.direction else None
        yield JobFinished(job=progress.job, model=model, weights=progress.weights)
        return
    if progress.failures >= MAX_FAILURES:
        progress.stage = Stage.PAUSED
        yield JobPaused(job=progress.job, reason=f"{MAX_FAILURES} rounds in a row failed")
        return
    if _awaits_advice(job, progress):
        return

    known = participants(ctx.db, progress.job)
    members = [
        known.get(m) or Participant(job=progress.job, member=m) for m in copies.enrolled(ctx)
    ]
    yield from _call_roll(ctx, progress.job, plan, members)
    if any(member.presence is Presence.CALLED for member in members):
        return
    ctx.clear_deadline(progress.job)

    online = [member for member in members if member.presence is Presence.ONLINE]
    if len(online) >= rosters.least(plan):
        progress.stage = Stage.RUNNING
        yield rosters.proposal(ctx, progress, plan, online)
        return
    tally = Counter(member.presence.replace("_", " ") for member in members)
    standing = ", ".join(f"{n} {presence}" for presence, n in sorted(tally.items()))
    reason = f"it needs {rosters.least(plan)} members online, and has {standing or 'none'}"
    if (progress.stage, progress.waits_for) != (Stage.WAITING, reason):
        progress.stage, progress.waits_for = Stage.WAITING, reason
        missing = tuple(m.member for m in members if m.presence is not Presence.ONLINE)
        yield JobWaiting(job=progress.job, reason=reason, missing=missing)


def _call_roll(ctx: Context, job: str, plan: Plan, members: list[Participant]) -> Events:
    """Calls those who are new to the job, or have not been heard from lately."""
    unsure = [
        member
        for member in members
        if member not in ctx.db
        or (member.presence is Presence.ONLINE and ctx.now - member.since > PRESENCE_SECONDS)
    ]
    for member in unsure:
        member.mark(Presence.CALLED, ctx.now)
        ctx.db.add(member)
    if unsure:
        yield RollCall(job=job, members=tuple(member.member for member in unsure))
    if called := [member.since for member in members if member.presence is Presence.CALLED]:
        ctx.set_deadline(job, max(called) + min(plan.deadline, ROLL_CALL_SECONDS))


def _awaits_advice(job: JobAdmitted, progress: Progress) -> bool:
    """Only a policy that goes by the advice on a round ever waits for it."""
    heard = min(progress.assessed, progress.valued) if job.is_valued else progress.assessed
    return job.plan.selection == "reputation" and heard < progress.trained
