from dataclasses import replace

import numpy as np

from fedbus.rounds.close import ballot, in_order
from fedbus.rules.ballot import Ballot
from fedbus.rules.reasons import describe_reason
from fedbus.rules.screening import Screening, screen
from fedbus.runtime import copies
from fedbus.runtime.service import Context, Events, NotYet, Service
from fedbus.runtime.stored_rounds import accepted_updates, setting_for
from fedbus_attack_evaluation import drills
from fedbus_attack_evaluation.reputation import ROUNDS_TO_ALERT, gravest, revised, telling
from fedbus_attack_evaluation.tables import Streak, memories, metadata, reputations, streaks
from fedbus_schemas.events import (
    MemberSuspected,
    RequestDrill,
    RoundAssessed,
    RoundClosed,
    Suspicion,
)
from fedbus_schemas.topics import Role, Topic

_SKETCH = 1 << 13

service = Service(Role.ATTACK_EVALUATION, metadata, unhurried=set(Topic))
copies.follow_jobs(service)
copies.follow_openings(service)
copies.follow_verdicts(service)
service.on(RequestDrill)(drills.accept)
service.on_deadline(drills.tend)


@service.on(RoundClosed)
def assess_round(ctx: Context, closed: RoundClosed) -> Events:
    if not (closed.kind == "train" and closed.succeeded):
        return
    job, round = closed.job, closed.round
    privacy, verdicts = copies.job(ctx, job).plan.privacy, copies.verdicts(ctx, job, round)
    if not verdicts.keys() >= {*closed.participants, *closed.excluded_participants}:
        raise NotYet(f"round {round} still has verdicts to come")
    members, found = _screen(ctx, closed)

    figures, alerts = {}, []
    for member in (*members, *closed.excluded_participants):
        signs, partner, reason = {}, None, telling(verdicts[member].findings)
        suspect = reason is not None
        if member in members:
            place = members.index(member)
            signs = {sign: float(scores[place]) for sign, scores in found.signs.items()}
            suspect |= max(signs.values()) > 1
            if sign := gravest(signs):
                reason = describe_reason(sign)
                partner = members[found.partners[place]] if sign in ("twin", "together") else None
        before = reputations.get(ctx.sql, member)
        reputation = revised(1.0 if before is None else before, suspect=suspect)
        # What was drawn from updates that only the operator may see must not reach a later log.
        if not privacy.trusts_operator:
            reputations.put(ctx.sql, member, value=reputation)
        figures[member] = Suspicion(signs=signs, suspect=suspect, reputation=reputation)

        streak = streaks.get(ctx.sql, job, member) or Streak()
        rounds = streak.rounds + 1 if reason else 0
        alerted = streak.alerted or rounds >= ROUNDS_TO_ALERT
        streaks.put(ctx.sql, job, member, value=Streak(rounds=rounds, alerted=alerted))
        if alerted and not streak.alerted:
            alerts.append(
                MemberSuspected(
                    job=job,
                    round=round,
                    member=member,
                    reason=f"for {ROUNDS_TO_ALERT} rounds in a row, {reason}",
                    partner=partner,
                    confidential=privacy.trusts_operator,
                )
            )
    hidden = not privacy.member_adds_noise
    yield RoundAssessed(job=job, round=round, members=figures, confidential=hidden)
    yield from alerts


def _screen(ctx: Context, closed: RoundClosed) -> tuple[list[str], Screening]:
    job, opening = copies.job(ctx, closed.job), copies.opening(ctx, closed.job, closed.round)
    accepted = accepted_updates(ctx.blobs, closed.commitments, closed.n_samples)
    memory = {m: np.array(row) for (_, m), row in memories.under(ctx.sql, closed.job).items()}
    setting = replace(setting_for(ctx.blobs, job, opening, with_reference=True), memory=memory)
    brief = _brief(ballot(opening, accepted, setting), ctx.noise.generator(f"fold/{opening.round}"))
    members, found = in_order(opening, accepted), screen(brief)
    for member, row in zip(members, found.memory, strict=True):
        memories.put(ctx.sql, closed.job, member, value=row.tolist())
    return members, found


def _brief(whole: Ballot, random: np.random.Generator) -> Ballot:
    """Advice must not cost more than the round. The fold is secret, so none can hide in it."""
    if whole.harms or whole.updates.size <= _SKETCH:
        return whole
    noise = None if whole.noise is None else whole.noise * (whole.updates.size / _SKETCH) ** 0.5
    return replace(whole, updates=whole.updates.folded(_SKETCH, random), noise=noise)
