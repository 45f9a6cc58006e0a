"""How each decision changes what the gateway tells of its job."""

from datetime import timedelta

from fedbus.privacy.cost import Cost, charged
from fedbus.privacy.gaussian import bounded, or_infinite
from fedbus_schemas import events
from fedbus_schemas.views import ChargeView, Exclusion, JobView, RoundView

_MOVE_A_JOB = events.JobProgress | events.RoundOpened | events.RoundClosed | events.Advice


def moves_a_job(decision: events.Event) -> bool:
    if isinstance(decision, events.UpdateJudged):
        return decision.outcome == "refused"
    return isinstance(decision, _MOVE_A_JOB)


def after(job: JobView, decision: events.Event) -> JobView:
    return job.model_copy(update=_changes(job, decision))


def uses_a_round(closed: events.RoundClosed) -> bool:
    """A secure sum that fails before members train uses up none of the plan's."""
    return closed.ends_a_step and closed.kind not in ("keys", "shares")


def _excluding(job: JobView, reasons: dict[str, str]) -> dict[str, object]:
    counts = {member: before.rounds for member, before in job.excluded.items()}
    new = {m: Exclusion(rounds=counts.get(m, 0) + 1, reason=why) for m, why in reasons.items()}
    return {"excluded": job.excluded | new}


def _charged(before: ChargeView | None, terms: events.Terms, seat: events.Seat) -> ChargeView:
    charge = before or ChargeView(book=seat.book or "", cohorts=seat.cohorts or ())
    total = Cost(or_infinite(charge.cost), charge.renyi) + charged(terms, seat.charged)
    return charge.model_copy(update={"cost": bounded(total.gaussian), "renyi": total.renyi})


def _changes(job: JobView, decision: events.Event) -> dict[str, object]:
    match decision:
        case events.RoundOpened():
            spent = {member: seat.spent for member, seat in decision.roster.items()}
            opened = RoundView(
                **decision.model_dump(include={"round", "kind", "quorum", "deadline"}),
                roster=tuple(decision.roster),
                opened=decision.deadline - timedelta(seconds=job.admitted.plan.deadline),
            )
            return {
                "stage": "running" if job.stage == "waiting" else job.stage,
                "open_round": opened,
                "rounds": decision.round + 1,
                "spent": job.spent | spent,
                "charges": job.charges
                | {
                    m: _charged(job.charges.get(m), decision.terms, seat)
                    for m, seat in decision.roster.items()
                },
                "declined": {m: why for m, why in job.declined.items() if m not in spent},
            }
        case events.RoundClosed():
            training = uses_a_round(decision)
            return _excluding(job, decision.dropped) | {
                "open_round": None,
                "steps": job.steps + training,
                "failed": job.failed + (training and not decision.succeeded),
                "model": decision.model,
            }
        case events.UpdateJudged():
            reason = next(f.reason for f in decision.findings if f.action == "refused")
            return _excluding(job, {decision.member: reason})
        case events.JobDeclined():
            return {"declined": job.declined | {decision.member: decision.reason}}
        case events.MemberSuspected():
            return {"suspects": job.suspects | {decision.member: decision}}
        case events.RoundValued():
            totals = {member: worth.total for member, worth in decision.members.items()}
            return {"contributions": job.contributions | totals}
        case events.FairnessMeasured():
            return {"fairness": decision.measures}
        case events.JobWaiting():
            return {"stage": "waiting", "reason": decision.reason, "missing": decision.missing}
        case events.JobPaused():
            return {"stage": "paused", "reason": decision.reason}
        case events.JobStopped():
            return {"stage": "stopping"}
    return {"stage": "finished" if isinstance(decision, events.JobFinished) else "running"}
