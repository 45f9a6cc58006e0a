import secrets

from fedbus.rounds.check import remembered
from fedbus.runtime import copies, parking, rejections
from fedbus.runtime.database import lock
from fedbus.runtime.service import Context, Events, NotYet, Rejection, Service
from fedbus.runtime.stored_rounds import check_stored
from fedbus_schemas import events
from fedbus_schemas.topics import Role, Topic
from fedbus_verification.tables import histories, metadata


def by_member(topic: str, job: str) -> str:
    return topic if topic.startswith(Topic.UPDATES) else ""


service = Service(Role.VERIFICATION, metadata, part=by_member)
copies.follow_members(service)
copies.follow_openings(service)


@service.on(events.Present)
def relay_presence(ctx: Context, present: events.Present) -> Events:
    member = copies.member(ctx, present.member)
    if member is None or member.key != ctx.signed.key:
        raise NotYet("its key is not enrolled")
    yield events.MemberSeen(**present.model_dump())


@service.on(events.UpdateSubmitted)
def judge(ctx: Context, update: events.UpdateSubmitted) -> Events:
    opening = copies.opening(ctx, update.job, update.round)
    where = f"round {update.round} of job {update.job}"
    # These are not the member's answer, so they must not use up its one verdict.
    if (seat := opening.roster.get(update.member)) is None:
        raise Rejection(f"its sender is not on the roster of {where}")
    if seat.key != ctx.signed.key:
        raise Rejection(f"its signature is not by the member's key for {where}")
    earlier = copies.verdict(ctx, update.job, update.round, update.member)
    if earlier and earlier.outcome != "absent":
        raise Rejection(f"it is a second update for {where}, and the first stands")

    if earlier:
        verdict = _missed(update, "late", f"it came after the cut-off of {where}")
    else:
        verdict = _checked(ctx, opening, update)
    copies.keep_verdict(ctx, verdict)
    yield verdict


@service.on(events.CutOff)
def cut_off(ctx: Context, cut: events.CutOff) -> Events:
    copies.opening(ctx, cut.job, cut.round)
    parked = parking.from_member(ctx.sql, cut.topic_name)
    waiting = {(e.job, e.round) for e in parked if isinstance(e, events.UpdateSubmitted)}
    if (cut.job, cut.round) in waiting:
        raise NotYet("an update that came before it is still parked")
    yield from _mark_absent(ctx, cut)


@service.on(events.DeadlinePassed)
def give_up_on_floods(ctx: Context, passed: events.DeadlinePassed) -> Events:
    for member in copies.opening(ctx, passed.job, passed.round).roster:
        cut = events.CutOff(job=passed.job, round=passed.round, member=member)
        if rejections.flooded(ctx, cut.topic_name):
            lock(ctx.sql, cut.topic_name)
            yield from _mark_absent(ctx, cut)


def _mark_absent(ctx: Context, cut: events.CutOff) -> Events:
    if copies.verdict(ctx, cut.job, cut.round, cut.member) is None:
        verdict = _missed(cut, "absent", "it had not answered by the deadline")
        copies.keep_verdict(ctx, verdict)
        yield verdict


def _checked(
    ctx: Context, opening: events.RoundOpened, update: events.UpdateSubmitted
) -> events.UpdateJudged:
    key = update.member, opening.roster[update.member].admissions, opening.terms.columns
    history = histories.get(ctx.sql, *key) or events.History()
    judgement = check_stored(ctx.blobs, opening, update, history, ctx.charter.limits)
    if (revised := remembered(history, opening.terms, judgement)) != history:
        histories.put(ctx.sql, *key, value=revised)

    evidence = events.Evidence(
        salt=secrets.token_hex(32),
        update=ctx.signed.envelope,
        tensors=update.tensors if judgement.norm is not None else None,
        norm=judgement.norm,
        cosine=judgement.cosine,
    )
    return events.UpdateJudged(
        job=update.job,
        round=update.round,
        member=update.member,
        outcome=judgement.outcome,
        findings=tuple(judgement.findings),
        n_samples=judgement.n_samples,
        last=update.last,
        history=history,
        commitment=ctx.blobs.put(evidence.model_dump_json().encode()),
        evidence=evidence if opening.terms.member_noise else None,
    )


def _missed(
    about: events.UpdateSubmitted | events.CutOff, outcome: events.Outcome, reason: str
) -> events.UpdateJudged:
    return events.UpdateJudged(
        job=about.job,
        round=about.round,
        member=about.member,
        outcome=outcome,
        findings=(events.Finding(check="deadline", action="refused", reason=reason),),
    )
