"""Did the services keep the federation's rules? The log alone can tell."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from fedbus.privacy.budget import least_charge, overspent
from fedbus.privacy.cost import FREE, charged
from fedbus.privacy.gaussian import or_infinite
from fedbus.privacy.ledger import Charge
from fedbus.runtime.signing import Rejection
from fedbus_schemas import events
from fedbus_schemas.plan import Plan

_SLACK = 1 + 1e-6


class Verdict(NamedTuple):
    job: str
    round: int
    member: str
    outcome: str
    n_samples: int


class Seat(NamedTuple):
    key: str
    max_n_samples: int
    charged: float | None
    book: str | None
    cohorts: tuple[str, ...] | None


class Opening(NamedTuple):
    request: events.RoundOpened  # Without its roster.
    roster: dict[str, Seat]


Essence = events.Event | Verdict | Opening | None


def essence(event: events.Event) -> Essence:
    """As much of a decision as the rules need, in a form that passes quickly between cores."""
    match event:
        case events.UpdateJudged():
            return Verdict(event.job, event.round, event.member, event.outcome, event.n_samples)
        case events.RoundOpened():
            seats = {
                m: Seat(s.key, s.max_n_samples, s.charged, s.book, s.cohorts)
                for m, s in event.roster.items()
            }
            return Opening(event.model_copy(update={"roster": {}}), seats)
    return None if isinstance(event, events.Advice | events.RoundProposed) else event


@dataclass
class _Member:
    keys: list[str] = field(default_factory=list)  # Every one that it has held.
    dead: int = 0  # So many of those are revoked, as the accountant has recorded.
    dying: list[int] = field(default_factory=list)  # Revocations that it has yet to record.
    ceilings: list[int] = field(default_factory=list)  # At each admission.
    cap: float | None = None
    charges: dict[str, Charge] = field(default_factory=dict)


@dataclass
class _Job:
    plan: Plan
    rounds: int = 0
    steps: int = 0
    model: str | None = None
    opening: events.RoundOpened | None = None
    ceilings: dict[str, int] = field(default_factory=dict)  # Of its roster.
    verdicts: dict[str, list[Verdict]] = field(default_factory=dict)


@dataclass
class Conduct:
    members: dict[str, _Member] = field(default_factory=dict)
    jobs: dict[str, _Job] = field(default_factory=dict)  # Those under way.

    def follow(self, decision: Essence, limits: events.Limits) -> None:
        """Raises Rejection, and names the rule, if this decision breaks one."""
        match decision:
            case Verdict():
                job = self.jobs.get(decision.job)
                if job and job.opening and job.opening.round == decision.round:
                    job.verdicts.setdefault(decision.member, []).append(decision)
            case Opening(request, roster):
                self._opening(request, roster, self._job(request.job), limits)
            case events.RoundClosed():
                self._closing(decision, self._job(decision.job))
            case events.JobAdmitted():
                self.jobs[decision.job] = _Job(decision.plan)
            case events.JobFinished():
                if decision.model not in (None, self._job(decision.job).model):
                    raise Rejection(f"{decision.job} ends with a model that no round published")
                self.jobs.pop(decision.job, None)
            case events.MemberChanged():
                self._change(decision)
            case events.RevocationRecorded() if (member := self._member(decision.member)).dying:
                member.dead = member.dying.pop(0)
            case events.BudgetRaised():
                self._member(decision.member).cap = or_infinite(decision.max_epsilon)

    def _member(self, pseudonym: str) -> _Member:
        if pseudonym not in self.members:
            self.members[pseudonym] = _Member()
        return self.members[pseudonym]

    def _job(self, name: str) -> _Job:
        if name not in self.jobs:
            raise Rejection(f"job {name} was never admitted, or is over")
        return self.jobs[name]

    def _change(self, change: events.MemberChanged) -> None:
        member = self._member(change.member.pseudonym)
        if isinstance(change, events.MemberAdmitted):
            member.ceilings.append(change.member.max_n_samples)
        if isinstance(change, events.MemberRevoked | events.MemberLeft):
            member.dying.append(len(member.keys))
        elif (key := change.member.key) and key not in member.keys and not change.member.auditor:
            member.keys.append(key)

    def _opening(
        self, opening: events.RoundOpened, roster: dict[str, Seat], job: _Job, limits: events.Limits
    ) -> None:
        name = f"round {opening.round} of {opening.job}"
        job.steps += opening.trains
        if job.opening or opening.round != job.rounds or job.steps > job.plan.rounds:
            raise Rejection(f"{name} was opened out of turn, or beyond its plan")
        if opening.base_model != job.model:
            raise Rejection(f"{name} does not start from the last model that was published")
        least = least_charge(opening.kind, opening.terms, job.plan.privacy)
        costs = {c: charged(opening.terms, c) for c in {s.charged for s in roster.values()}}
        for pseudonym, seat in roster.items():
            member, who = self._member(pseudonym), f"member {pseudonym[:12]}"
            if (
                seat.key not in member.keys[member.dead :]
                or seat.max_n_samples not in member.ceilings
            ):
                raise Rejection(f"{name} has {who}, which was not admitted so at the time")
            before = member.charges.pop(opening.job, None)
            recounted = opening.kind == "count" and before  # It repeats its first answer.
            if or_infinite(seat.charged) * _SLACK < least and not recounted:
                raise Rejection(f"{name} was opened without charging {who} for it")
            own = before or Charge(
                opening.job, FREE, book=seat.book or "", cohorts=seat.cohorts or ()
            )
            own, others = (
                replace(own, cost=own.cost + costs[seat.charged]),
                (*member.charges.values(),),
            )
            member.charges[opening.job], cap = own, member.cap or limits.max_epsilon
            if problem := overspent(others, own, job.plan.privacy, cap, limits.delta):
                raise Rejection(f"{name} takes {who} to {problem}")
        job.ceilings = {member: seat.max_n_samples for member, seat in roster.items()}
        job.opening, job.verdicts, job.rounds = opening, {}, job.rounds + 1

    def _closing(self, closed: events.RoundClosed, job: _Job) -> None:
        name, opening = f"round {closed.round} of {closed.job}", job.opening
        if not opening or (opening.round, opening.kind) != (closed.round, closed.kind):
            raise Rejection(f"{name} was closed, but never charged and opened")
        if closed.outcomes.keys() != job.ceilings.keys():
            raise Rejection(f"{name} was closed with other members than its roster")
        included = {member for member, outcome in closed.outcomes.items() if outcome == "included"}
        for member, outcome in closed.outcomes.items():
            said = outcome, closed.n_samples.get(member, 0)
            verdicts = (
                (v.outcome, v.n_samples * (member in included))
                for v in job.verdicts.get(member, ())
            )
            if said not in verdicts or said[1] > job.ceilings[member]:
                raise Rejection(
                    f"{name} does not treat member {member[:12]}'s update as it was judged"
                )
        # A secure sum's weights are of those who sent a masked update, two rounds before.
        contributors = {*closed.participants, *(() if closed.kind == "unmask" else closed.weights)}
        if contributors != included or (closed.succeeded and len(included) < opening.quorum):
            raise Rejection(f"{name} counts other updates than were accepted, or too few")
        weights = closed.weights.values()
        if weights and max(weights) > _SLACK * max(job.plan.weight_cap, 1 / len(weights)):
            raise Rejection(f"{name} gives one member a weight of {max(weights):.3g}, over the cap")
        if closed.model != job.model and not (
            closed.trained or (closed.succeeded and not job.model)
        ):
            raise Rejection(f"{name} changes the model, though it trained none")
        job.model, job.opening, job.verdicts = closed.model, None, {}
