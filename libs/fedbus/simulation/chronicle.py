"""What happened in a job, gathered by name as the operator watches the bus."""

from collections import defaultdict
from collections.abc import Mapping

from fedbus.simulation.result import Incident, Valuation
from fedbus_schemas import events


class Chronicle:
    def __init__(self, names: Mapping[str, str], planned_rounds: int) -> None:
        self._names, self._planned = names, planned_rounds
        self._incidents: dict[str, dict[tuple[str, str], list[int]]] = defaultdict(dict)
        self._step = 0
        self.rounds = 0
        self.rosters: list[list[str]] = []  # Of the training rounds.
        self.models: list[str] = []
        self.points: dict[int, dict[str, object]] = defaultdict(dict)  # By step.
        self._steps: dict[int, int] = {}
        self.most_probed = 0
        self.contributions: dict[str, float] = {}
        self.valuations: list[Valuation] = []
        self.fairness: list[events.Measures] = []
        self.unvalued: str | None = None
        self.spent: dict[str, float | None] = dict.fromkeys(names.values(), 0.0)
        self.reputations = dict.fromkeys(names.values(), 1.0)
        self.stall: str | None = None

    @property
    def picks(self) -> dict[str, int]:
        return {name: sum(name in r for r in self.rosters) for name in self._names.values()}

    def incidents(self, kind: str) -> tuple[Incident, ...]:
        """`kind` is "refused", "clamped", "dropped" or "alert"."""
        return tuple(
            Incident(member=member, reason=reason, rounds=tuple(rounds))
            for (member, reason), rounds in self._incidents[kind].items()
        )

    def record(self, kind: str, member: str, reason: str, *rounds: int) -> None:
        self._incidents[kind].setdefault((self._names[member], reason), []).extend(rounds)

    def note(self, event: events.Event) -> str | None:
        """Returns a line of progress, where the event makes one."""
        match event:
            case events.RoundOpened():
                self.spent |= {self._names[m]: seat.spent for m, seat in event.roster.items()}
                if event.trains:
                    self._step = event.step + 1
                    self.rosters.append([self._names[member] for member in event.roster])
                elif event.kind == "probe":
                    self.most_probed = max(self.most_probed, len(event.roster))
            case events.UpdateJudged():
                for finding in event.findings:
                    self.record(finding.action, event.member, finding.reason, event.round)
            case events.JobDeclined():
                self.record("refused", event.member, f"it declined: {event.reason}")
            case events.JobWaiting() | events.JobPaused():
                self.stall = event.reason
            case events.MemberSuspected():
                partner = f" ({self._names[event.partner]})" if event.partner else ""
                self.record("alert", event.member, event.reason + partner, event.round)
                return f"alert: {self._names[event.member]} is suspect"
            case events.RoundAssessed():
                self.reputations |= {self._names[m]: s.reputation for m, s in event.members.items()}
            case events.RoundValued():
                found = {self._names[member]: worth for member, worth in event.members.items()}
                self.valuations.append(Valuation(round=event.round, members=found))
                self.contributions |= {name: worth.total for name, worth in found.items()}
                self.points[self._steps[event.round]]["score"] = event.score
                self.unvalued = event.unavailable or self.unvalued
            case events.FairnessMeasured():
                self.fairness.append(event.measures)
                self.points[event.measures.step]["fairness"] = event.measures
            case events.RoundClosed() if event.kind == "count" or event.ends_a_step:
                for member, reason in event.dropped.items():
                    self.record("dropped", member, reason, event.round)
                training = event.ends_a_step
                self.rounds += training and event.succeeded
                self.models += [event.model] if training and event.model else []
                name = f"round {self._step} of {self._planned}" if training else "row counts"
                included = len(event.participants) - len(event.dropped)
                if training:
                    self._steps[event.round] = self._step
                    self.points[self._step]["epsilon"] = event.cumulative_epsilon
                tally = f"{included} of {len(event.outcomes)} members included"
                failure = (
                    f", but {event.failure}" if event.failure else ", which is below the quorum"
                )
                return f"{name}: {tally}{'' if event.succeeded else failure}"
        if isinstance(event, events.RoundOpened | events.RoundWithheld):
            for member, omission in event.omitted.items():
                if omission.cause == "budget":
                    self.record("refused", member, omission.reason, event.round)
        return None
