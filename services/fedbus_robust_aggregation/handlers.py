from fedbus.runtime import copies
from fedbus.runtime.keys import MAX_CLOCK_SKEW
from fedbus.runtime.service import Context, Events, Service
from fedbus.runtime.stored_rounds import close_stored
from fedbus_robust_aggregation.tables import latest, memories, metadata, open_rounds
from fedbus_schemas.events import CutOff, DeadlinePassed, RoundOpened, UpdateJudged
from fedbus_schemas.topics import Role

service = Service(Role.AGGREGATION, metadata, part=lambda topic, job: job, parallel=True)
copies.follow_jobs(service)
copies.follow_openings(service)
copies.follow_verdicts(service)


@service.on(RoundOpened)
def await_verdicts(ctx: Context, opening: RoundOpened) -> None:
    open_rounds.put(ctx.sql, opening.job, value=opening.round)
    ctx.set_deadline(opening.job, opening.deadline.timestamp())


@service.on_deadline
def cut_off(ctx: Context, job: str) -> Events:
    """Verification answers each cut-off with a verdict, so a round closes in just one way."""
    round = open_rounds.get(ctx.sql, job)
    assert round is not None, "closing a round clears its deadline"
    judged = copies.judged(ctx, job, round)
    for member in copies.opening(ctx, job, round).roster:
        if member not in judged:
            yield CutOff(job=job, round=round, member=member)
    yield DeadlinePassed(job=job, round=round)


@service.on(UpdateJudged)
def close_when_all_are_judged(ctx: Context, verdict: UpdateJudged) -> Events:
    job, round = verdict.job, verdict.round
    opening, judged = copies.opening(ctx, job, round), copies.judged(ctx, job, round)
    if open_rounds.get(ctx.sql, job) != round or len(judged) < len(opening.roster):
        return
    open_rounds.put(ctx.sql, job, value=None)
    ctx.clear_deadline(job)
    closed = close_stored(
        ctx.blobs,
        copies.job(ctx, job),
        opening,
        copies.verdicts(ctx, job, round),
        memory=memories.get(ctx.sql, job),
        noise=ctx.noise,
        store=ctx.blobs.put_tensors,
        time=ctx.time,
    )
    memories.put(ctx.sql, job, value=closed.memory)
    needed = [
        closed.model,
        closed.direction,
        closed.memory,
        closed.transcript,
    ]
    latest.put(ctx.sql, job, value=needed)
    yield closed


@service.on_sweep
def clear_old_updates(ctx: Context, before: float) -> None:
    """It keeps all that a job needs, however long it waits for members or for a round to close."""
    kept = [*latest.under(ctx.sql).values()]
    for (name,), job in copies.jobs.under(ctx.sql).items():
        kept.append([job.basis, job.reference_rows])
        if (round := open_rounds.get(ctx.sql, name)) is not None:
            deadline = copies.opening(ctx, job.job, round).deadline.timestamp()
            before = min(before, deadline - job.plan.deadline - MAX_CLOCK_SKEW)
    ctx.blobs.clear(before, keep={digest for digests in kept for digest in digests if digest})
