"""Each round's kind and roster."""

import math
from typing import cast

import numpy as np
import safetensors.numpy

from fedbus.runtime import copies
from fedbus.runtime.service import Context
from fedbus.secure.plans import MAX_SECURE_ROSTER, smallest_roster, threshold
from fedbus.tensors import Array, to_bytes
from fedbus_client_selection.policies import POLICIES
from fedbus_client_selection.policies.field import Field
from fedbus_client_selection.tables import Participant, Presence, Progress, memories, participants
from fedbus_schemas.events import Kind, RoundProposed
from fedbus_schemas.plan import MAX_ROSTER, Plan


def least(plan: Plan) -> int:
    """How many must be online for a training round."""
    return max(plan.quorum, smallest_roster(plan.secure) if plan.secure_aggregation else 0)


def sequel(ctx: Context, progress: Progress) -> RoundProposed | None:
    kind, progress.sequel = cast(Kind | None, progress.sequel), None
    if kind is None:
        return None
    known = participants(ctx.db, progress.job)
    roster = [known[m] for m in progress.sequel_roster if known[m].presence is Presence.ONLINE]
    if kind == "evaluate":
        return _proposed(ctx, progress, kind, roster, quorum=1) if roster else None
    proposed = _proposed(ctx, progress, kind, roster, progress.threshold)
    return proposed.model_copy(update={"transcript": progress.transcript})


def proposal(
    ctx: Context, progress: Progress, plan: Plan, online: list[Participant]
) -> RoundProposed:
    counted = [member for member in online if member.n_samples]
    newcomers = [member for member in online if not member.n_samples][:MAX_ROSTER]
    # Newcomers who keep missing their count get one try between training rounds.
    if len(counted) < least(plan) or (newcomers and not progress.just_counted):
        return _proposed(ctx, progress, "count", newcomers, max(1, least(plan) - len(counted)))
    if plan.probes and not progress.probed:
        progress.probed, progress.reference_loss = True, None
        return _proposed(ctx, progress, "probe", _to_probe(plan, progress.steps, counted), quorum=1)

    if not plan.roster_size:  # More may have been admitted since the plan was.
        counted = counted[: MAX_SECURE_ROSTER if plan.secure_aggregation else MAX_ROSTER]
    field = _field(ctx, progress, plan, counted)
    choice = POLICIES[plan.selection](field)
    if field.memory:
        memories.put(ctx.sql, progress.job, value=to_bytes(field.memory))
    roster = [member for member, chosen in zip(counted, choice.chosen, strict=True) if chosen]
    if plan.secure_aggregation:
        progress.threshold = max(plan.quorum, threshold(plan.secure, len(roster)))
        return _proposed(ctx, progress, "keys", roster, progress.threshold)
    proposed = _proposed(ctx, progress, "train", roster, plan.quorum)
    if (scores := choice.scores) is None:
        return proposed
    ranking = {
        counted[at].member: round(float(scores[at]), 4) for at in np.argsort(-scores, kind="stable")
    }
    return proposed.model_copy(update={"ranking": ranking})


def _to_probe(plan: Plan, step: int, counted: list[Participant]) -> list[Participant]:
    """Those that have gone longest without."""
    most = max(1, math.floor(plan.probe_share * len(counted) + 1e-9))
    shuffled = np.random.default_rng([plan.seed, step, 1]).permutation(len(counted))
    chosen = sorted(shuffled, key=lambda at: counted[at].probed_at)[: min(most, MAX_ROSTER)]
    for at in chosen:
        counted[at].probed_at = step
    return [counted[at] for at in sorted(chosen)]


def _field(ctx: Context, progress: Progress, plan: Plan, members: list[Participant]) -> Field:
    def each(name: str) -> Array:
        return np.array([getattr(member, name) for member in members], float)

    stored, waited = memories.get(ctx.sql, progress.job), progress.steps - 1 - each("picked_at")
    return Field(
        size=plan.roster_size or len(members),
        step=progress.steps,
        random=np.random.default_rng([plan.seed, progress.steps]),
        projection=each("projection"),
        loss=each("loss"),
        waited=waited,
        streak=each("streak") * (waited == 0),
        picks=each("picks"),
        merit=each("merit"),
        reputation=each("reputation"),
        reference_loss=progress.reference_loss,
        memory=safetensors.numpy.load(stored) if stored else {},
    )


def _proposed(
    ctx: Context, progress: Progress, kind: Kind, roster: list[Participant], quorum: int
) -> RoundProposed:
    progress.in_round = True
    return RoundProposed(
        job=progress.job,
        round=progress.opened,
        kind=kind,
        step=progress.steps,
        quorum=quorum,
        base_model=progress.model,
        direction=progress.direction,
        counts={member.member: member.n_samples for member in roster},
        revision=copies.revision(ctx),
        tracking={m.member: m.tracking for m in roster if m.tracking and kind == "count"},
    )
