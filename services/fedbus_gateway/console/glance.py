"""The four questions, each answered in a few words."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from fedbus.models.metrics import MEASURES
from fedbus_gateway.queries import budget_left
from fedbus_schemas.views import JobView, MemberView, Point

_OVERDUE_SECONDS = 60
_LOW_BUDGET = 0.2
_NAMED = 3


@dataclass(frozen=True)
class Answer:
    question: str
    tone: Literal["good", "warn", "bad", "none"]
    short: str
    detail: str


def health(ready: bool, jobs: Sequence[JobView], log_failure: str | None) -> Answer:
    faults = [log_failure] if log_failure else []
    faults += [] if ready else ["The gateway cannot reach the broker or its database."]
    waits = []
    for job in jobs:
        name, opened = job.admitted.job, job.open_round
        if job.stage == "paused":
            faults.append(f"{name} is paused: {job.reason}.")
        elif opened and time.time() - opened.deadline.timestamp() > _OVERDUE_SECONDS:
            faults.append(
                f"Round {opened.round} of {name} is past its deadline, so a service is down."
            )
        elif job.stage == "waiting":
            waits.append(f"{name} is waiting: {job.reason}.")
    if faults or waits:
        return Answer(
            "Is it healthy?",
            "bad" if faults else "warn",
            "No" if faults else "Waiting",
            " ".join(faults + waits),
        )
    running = sum(job.stage != "finished" for job in jobs)
    return Answer("Is it healthy?", "good", "Yes", f"Nothing is stuck. Jobs under way: {running}.")


def learning(job: JobView | None, points: Sequence[Point]) -> Answer:
    question, scores = "Is it learning?", [p.score for p in points if p.score is not None]
    if job is None or not points:
        return Answer(question, "none", "Not yet", "No training round has closed.")
    name = job.admitted.job
    if not scores:
        made = f"{name} has made {job.steps - job.failed} models"
        return Answer(
            question, "none", "Not measured", f"{made}, with no reference rows to score them on."
        )
    measure = MEASURES[job.admitted.plan.task]
    detail = f"{name}: {measure} on the reference rows is {scores[-1]:.3f}, from {scores[0]:.3f}."
    if scores[-1] < max(scores) - 0.05:
        return Answer(
            question, "warn", "Getting worse", f"{detail} Its best was {max(scores):.3f}."
        )
    return Answer(question, "good", "Yes" if scores[-1] > scores[0] + 0.001 else "Level", detail)


def cheating(
    jobs: Sequence[JobView], members: Sequence[MemberView], names: Mapping[str, str]
) -> Answer:
    question = "Is anyone cheating?"
    present = {v.member.pseudonym for v in members if v.state == "enrolled"}
    suspects = {member: alert for job in jobs for member, alert in job.suspects.items()}
    if found := [f"{names[m]}: {alert.reason}." for m, alert in suspects.items() if m in present]:
        return Answer(question, "bad", f"{len(found)} suspect", " ".join(found[:_NAMED]))
    if any(job.admitted.plan.secure_aggregation and job.stage != "finished" for job in jobs):
        return Answer(question, "none", "Not known", "Secure aggregation hides single updates.")
    gone = f" Out after an alert: {len(suspects)}." if suspects else ""
    return Answer(question, "good", "No sign", f"No member has an alert.{gone}")


def budget(members: Sequence[MemberView], names: Mapping[str, str]) -> Answer:
    question = "How much budget is left?"
    capped = [
        v for v in members if v.state == "enrolled" and not v.member.auditor and v.max_epsilon
    ]
    if not capped:
        return Answer(question, "none", "No cap applies", "No member with a cap is enrolled.")
    least = min(capped, key=budget_left)
    left, cap, name = budget_left(least), least.max_epsilon or 0, names[least.member.pseudonym]
    detail = f"The least is {name}'s, for its most used rows."
    return Answer(
        question,
        "warn" if left < _LOW_BUDGET * cap else "good",
        f"ε = {left:.2f} of {cap:g}",
        detail,
    )
