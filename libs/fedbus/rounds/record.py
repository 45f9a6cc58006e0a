"""A round's closing record, which aggregation publishes and replay rebuilds."""

import math
from collections.abc import Mapping
from datetime import datetime

from fedbus.privacy.cost import charged, worst
from fedbus.privacy.gaussian import bounded, or_infinite
from fedbus.rounds.close import Closing
from fedbus.rules.reasons import describe_reason
from fedbus.tensors import norm
from fedbus_schemas.events import RoundClosed, RoundOpened, UpdateJudged


def closing_record(
    opening: RoundOpened,
    verdicts: Mapping[str, UpdateJudged],
    closing: Closing,
    *,
    model: str | None,
    direction: str | None,
    memory: str | None,
    transcript: str | None,
    delta: float,
    time: datetime,
) -> RoundClosed:
    """`model` and `direction` are the digests of the closing's tensors, where it has any."""
    outcomes = {member: verdicts[member].outcome for member in opening.roster}
    included = tuple(member for member, outcome in outcomes.items() if outcome == "included")
    refused = tuple(member for member, outcome in outcomes.items() if outcome == "refused")
    cost = worst(charged(opening.terms, seat.charged) for seat in opening.roster.values())
    return RoundClosed(
        job=opening.job,
        round=opening.round,
        kind=opening.kind,
        succeeded=closing.succeeded,
        failure=closing.failure and describe_reason(closing.failure),
        failure_code=closing.failure,
        transcript=transcript,
        model=model or opening.base_model,
        direction=direction or opening.direction,
        outcomes=outcomes,
        n_samples={member: verdicts[member].n_samples for member in included},
        commitments={member: str(verdicts[member].commitment) for member in included},
        readings=closing.readings,
        reference_loss=closing.reference_loss,
        weights=closing.weights,
        dropped={member: describe_reason(code) for member, code in closing.dropped.items()},
        dropped_codes=closing.dropped,
        byzantine=closing.byzantine,
        memory=memory,
        withdrawn=tuple(m for m in outcomes if _withdraws(opening, verdicts[m])),
        round_id=f"{opening.job}/{opening.round}",
        participants=included,
        excluded_participants=refused,
        weight_capped_participants=closing.capped,
        aggregated_update_norm=math.hypot(*map(norm, (closing.aggregate or {}).values())),
        dp_epsilon_consumed=bounded(cost.epsilon(delta)),
        cumulative_epsilon=bounded(max(or_infinite(s.spent) for s in opening.roster.values())),
        dp_delta=delta,
        noise_multiplier=opening.terms.noise_multiplier,
        timestamp=time,
    )


def _withdraws(opening: RoundOpened, verdict: UpdateJudged) -> bool:
    uncounted = opening.kind == "count" and verdict.outcome == "refused"
    lasting = any(finding.check in ("declined", "growth") for finding in verdict.findings)
    return verdict.last or uncounted or lasting
