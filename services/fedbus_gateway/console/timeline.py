"""One round as the log tells it: who did what, and how long after the step before."""

from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import Connection

from fedbus_gateway import queries, tables
from fedbus_schemas import events

_ENTRIES = tables.entries.c
_KINDS = [name for name, kind in events.EVENT_TYPES.items() if issubclass(kind, events.RoundEvent)]

# Each runs from one decision's time to another's, so it includes the wait on the bus.
_STEPS: list[tuple[type[events.Event], type[events.Event], str, str]] = [
    (events.RoundProposed, events.RoundOpened, "privacy-accountant", "charged the roster"),
    (events.RoundOpened, events.UpdateJudged, "members, verification", "answered, and judged"),
    (events.UpdateJudged, events.RoundClosed, "robust-aggregation", "closed the round"),
    (events.RoundClosed, events.EntryLogged, "audit", "logged it"),
    (events.RoundClosed, events.RoundAssessed, "attack-evaluation", "looked for poisoning"),
    (events.RoundClosed, events.RoundValued, "fairness", "valued each update"),
    (events.RoundClosed, events.FairnessMeasured, "fairness", "measured fairness"),
]


@dataclass(frozen=True)
class Stage:
    service: str
    did: str
    start: float  # Seconds from the round's proposal.
    seconds: float


@dataclass
class Timeline:
    opening: events.RoundOpened
    closed: events.RoundClosed | None = None
    verdicts: dict[str, tuple[events.UpdateJudged, float]] = field(default_factory=dict)
    worths: dict[str, events.Worth] = field(default_factory=dict)
    stages: list[Stage] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return max((stage.start + stage.seconds for stage in self.stages), default=0.0)


def decisions(
    sql: Connection, job: str, first: int, last: int, kinds: list[str]
) -> list[tuple[events.Event, datetime]]:
    which = _ENTRIES.type.in_(kinds), _ENTRIES.job == job, _ENTRIES.round.between(first, last)
    found = queries.entries(sql, *which)
    return [(queries.decision(e), datetime.fromisoformat(e.event["time"])) for e in found]


def timeline(sql: Connection, job: str, round: int) -> Timeline | None:
    found = decisions(sql, job, round, round, _KINDS)
    opening = next((event for event, _ in found if isinstance(event, events.RoundOpened)), None)
    if opening is None:
        return None
    line, times = Timeline(opening), dict[type[events.Event], datetime]()
    for event, time in found:
        if isinstance(event, events.UpdateJudged):
            line.verdicts[event.member] = event, (time - times[events.RoundOpened]).total_seconds()
            if line.closed:  # It is late, and held nothing up.
                continue
        elif isinstance(event, events.RoundClosed):
            line.closed = event
        elif isinstance(event, events.RoundValued):
            line.worths = event.members
        times[type(event)] = max(time, times.get(type(event), time))

    if logged := queries.time_logged(sql, events.RoundClosed.type_name, job, round):
        times[events.EntryLogged] = logged
    began = min(times.values())
    line.stages = [
        Stage(
            service,
            did,
            (times[start] - began).total_seconds(),
            max(0.0, (times[end] - times[start]).total_seconds()),
        )
        for start, end, service, did in _STEPS
        if start in times and end in times
    ]
    return line
