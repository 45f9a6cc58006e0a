import numpy as np

from fedbus.errors import InputError
from fedbus.models.metrics import quality
from fedbus.rounds.close import bounded_updates, in_order
from fedbus.runtime import copies
from fedbus.runtime.blobs import MissingBlob
from fedbus.runtime.service import Context, Events, NotYet, Service
from fedbus.runtime.stored_rounds import accepted_updates, reference_examiner
from fedbus_fairness.measures import measured, unmeasured
from fedbus_fairness.shapley import coalition_budget, sampled_enough, shapley
from fedbus_fairness.tables import metadata, openings, totals
from fedbus_fairness.valuing import round_game
from fedbus_schemas.events import (
    FairnessMeasured,
    JobAdmitted,
    RoundClosed,
    RoundOpened,
    RoundValued,
    Worth,
)
from fedbus_schemas.topics import Role, Topic

service = Service(Role.FAIRNESS, metadata, unhurried=set(Topic), aside=True)
copies.follow_jobs(service)


@service.on(RoundOpened)
def keep_opening(ctx: Context, opening: RoundOpened) -> None:
    job = copies.job(ctx, opening.job)
    if job.is_valued or job.plan.fairness.every:
        openings.put(ctx.sql, opening.job, value=opening)


@service.on(RoundClosed)
def judge_round(ctx: Context, closed: RoundClosed) -> Events:
    job = copies.job(ctx, closed.job)
    about = {
        "job": job.job,
        "round": closed.round,
        "confidential": job.plan.privacy.trusts_operator,
    }
    found: dict[str, object]
    if closed.kind == "train" and closed.succeeded and job.is_valued:
        try:
            found = {"members": _valued(ctx, job, _opening(ctx, closed), closed)}
            found["score"] = _score(ctx, job, str(closed.model))
        except (InputError, MissingBlob) as problem:  # No torch here, or the updates have expired.
            found = {"members": {}, "unavailable": str(problem)}
        yield RoundValued.model_validate(about | found)
    elif closed.kind == "evaluate":
        sums = {member: total for (_, member), total in totals.under(ctx.sql, job.job).items()}
        step = _opening(ctx, closed).step
        found = {
            "measures": measured(job.plan, step, closed.readings, sums)
            if closed.readings
            else unmeasured(step, "no member answered the evaluation"),
            "left_out": [member for member in closed.readings if sums and sums.get(member, 0) <= 0],
        }
        yield FairnessMeasured.model_validate(about | found)


def _opening(ctx: Context, closed: RoundClosed) -> RoundOpened:
    opening = openings.get(ctx.sql, closed.job)
    if opening is None or opening.round != closed.round:
        raise NotYet(f"round {closed.round} of job {closed.job} has not opened")
    return opening


def _valued(
    ctx: Context, job: JobAdmitted, opening: RoundOpened, closed: RoundClosed
) -> dict[str, Worth]:
    plan, keys = job.plan, job.plan.contributions
    accepted = accepted_updates(ctx.blobs, closed.commitments, closed.n_samples)
    members = in_order(opening, accepted)
    reference, examiner = reference_examiner(ctx.blobs, job, keys.rows)
    model, updates = ctx.blobs.tensors(str(opening.base_model)), bounded_updates(opening, accepted)
    game = round_game(examiner, plan.task, reference.labels, model, updates, opening.step)
    size, random = len(members), np.random.default_rng([plan.seed, opening.step])
    if size <= keys.exact:
        values, errors = shapley(game, size, None, random)
    else:
        values, errors = sampled_enough(game, size, coalition_budget(keys.samples, size), random)
    found = {}
    for member, value, error in zip(members, values, errors, strict=True):
        total = (totals.get(ctx.sql, job.job, member) or 0.0) + float(value)
        totals.put(ctx.sql, job.job, member, value=total)
        found[member] = Worth(value=value, error=error, total=total)
    return found


def _score(ctx: Context, job: JobAdmitted, model: str) -> float | None:
    reference, examiner = reference_examiner(ctx.blobs, job, job.plan.contributions.rows)
    score = quality(job.plan.task, reference.labels, examiner.logits(ctx.blobs.tensors(model)))
    return score if score is not None and np.isfinite(score) else None
