"""`join --dry-run`: what taking part would mean, in words for counsel."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from fedbus.data.rows import Rows, columns_read
from fedbus.methods import METHODS, method_for
from fedbus.pages import Sections
from fedbus.privacy.cost import FREE
from fedbus.privacy.ledger import Ledger, job_like, jobs_left
from fedbus.privacy.meaning import PICTURE, in_words
from fedbus.secure.plans import MAX_SECURE_ROSTER, sharers
from fedbus.trainer import stance
from fedbus.trainer.holdings import Holdings
from fedbus.trainer.policy import Policy, job_epsilon, plan_digest
from fedbus_schemas.events import JobAdmitted
from fedbus_schemas.plan import Plan


@dataclass(frozen=True)
class Review:
    """Everything here is worked out on the member's own machine."""

    member: str
    holdings: Holdings
    policy: Policy
    ledger: Ledger
    jobs: Sequence[JobAdmitted]

    def sections(self) -> Sections:
        plans = [job.plan for job in self.list_acceptable_jobs()] or [Plan()]
        return {
            "In short": [*self._summary(plans)],
            **{f"Job {job.job}": [*self._job(job)] for job in self.jobs},
            "What would leave": [*self._leaving(plans)],
            "Who sees it": _WHO_SEES,
            "What ε means": [*self._meaning(plans)],
            "What is not protected": [*self._unprotected(plans)],
            "What leaving cannot undo": _FOR_GOOD,
        }

    def list_acceptable_jobs(self) -> list[JobAdmitted]:
        return [job for job in self.jobs if not self._objection(job)]

    def _summary(self, plans: Sequence[Plan]) -> Iterator[str]:
        yield (
            f"{self.member} would help to train a shared detector from {self.holdings.table.name}. "
            "No row, identifier or case outcome would be sent. What leaves is computed from many "
            "rows at once, and has random noise added on your own machine."
        )
        if not all(plan.privacy.member_adds_noise for plan in plans):
            yield "BUT your options accept a job below in which you add NO noise, whatever follows."
        yield (
            "This dry run asked the federation for its list of jobs, and sent nothing else. It has "
            "not enrolled you or used your invitation."
        )
        if not self.jobs:
            yield "No job was found, so this page describes a default one. Run it again for yours."

    def _job(self, job: JobAdmitted) -> Iterator[str]:
        plan = job.plan
        if objection := self._objection(job):
            yield f"Your trainer would decline this job, even if you approved it: {objection}."
            return
        yield describe(job, self.policy.delta, self.holdings.rows(plan))
        label, names = self.holdings.label or plan.label, ", ".join(columns_read(plan))
        yield f"It reads the label, {label}, and these columns, and no others: {names}."
        yield from self.holdings.doubts(plan)
        if self.policy.approves(job, date.today()):
            yield "Your options approve it."
        elif self.policy.standing:
            unmet = self.policy.standing.unmet(job, date.today(), self.policy.delta)
            yield f"Your standing policy does not approve it, under: {', '.join(unmet)}."
        else:
            options = f"--job {job.job}"
            if epsilon := self.policy.find_excess_epsilon(plan):
                options += f" --max-job-epsilon {math.ceil(round(100 * epsilon, 4)) / 100:g}"
            yield f"It is not approved yet. To approve it, run fedbus join with {options}."
        yield f"Should the plan differ from this one ({plan_digest(plan)[:16]}), it is declined."

    def _objection(self, job: JobAdmitted) -> str | None:
        return stance.objection(job, self.policy, self.holdings, self.ledger)

    def _leaving(self, plans: Sequence[Plan]) -> Iterator[str]:
        noise = max(method_for(plan).schedule.count_noise for plan in plans)
        off = f"typically off by {noise:.0f}" if noise else "exact"
        yield f"Once in each job: the number of rows that take part, {off}."
        for released in sorted({METHODS[plan.method].released for plan in plans}):
            yield f"In each round: {released}"
        if any(plan.probes for plan in plans):
            yield "Before a round: the shared model's loss and gradient on your rows, likewise."
        if any(plan.fairness.every for plan in plans):
            yield (
                "After a round: how many of your rows the shared model gets right and wrong, also "
                "by each sensitive attribute that the plan names, with noise added."
            )
        yield (
            "A public key, whether you are online, your reason for declining a job, and how long "
            "you take to answer."
            + (" Also your limit on ε, but no id or hash of one." if self.holdings.key else "")
        )
        yield "Your own model and its scores stay with you."

    def _meaning(self, plans: Sequence[Plan]) -> Iterator[str]:
        delta, limit = self.policy.delta, self.policy.max_epsilon
        yield PICTURE
        exact = all(method_for(plan).schedule.exact for plan in plans)
        each = max(job_epsilon(plan, delta) for plan in plans)
        for scope, epsilon in {"one job": each, "your limit across all jobs": limit}.items():
            yield in_words(epsilon, delta, scope, exact=exact)
        dearest = max(plans, key=lambda plan: job_epsilon(plan, delta))
        job = job_like(None, method_for(dearest).schedule.total_cost, delta)
        left = jobs_left(FREE, job, limit, delta)
        yield (
            f"Jobs add up. So far no row has spent more than ε = "
            f"{self.ledger.most().epsilon(delta):.3g}, and a row that has spent nothing can be "
            f"in {'any number of' if left is None else left} jobs "
            f"at ε = {job.epsilon(delta):.3g}. After that "
            + ("it sits out, and newer rows go on." if self.holdings.key else "you must stop.")
        )

    def _unprotected(self, plans: Sequence[Plan]) -> Iterator[str]:
        if not all(plan.privacy.member_adds_noise for plan in plans):
            yield "In a job where you add no noise yourself, your updates, from the operator."
        yield (
            "An account's trades also shape its counterparties' rows, and the prices that other "
            "rows are measured against. ε covers the account's own row, with its case outcome. It "
            "does not cover what the others show of its trading."
        )
        yield "A customer with several accounts has several rows, and so less protection."
        if self.policy.peers and (
            shared := [p for p in plans if sharers(p, MAX_SECURE_ROSTER) > 1]
        ):
            yield (
                "Under secure aggregation among the peers that you pinned, you add only a share of "
                f"the noise. ε then holds if at most {min(p.secure.colluders for p in shared)} "
                "of them side with the operator."
            )
        if not self.holdings.key:
            yield "Without --id, nothing checks that each account has only one row."
        yield "What holds for accounts in general, such as what wash trading looks like here."
        yield "That you take part, your ceiling on rows, and roughly how many you have."
        yield "Your saved model. It is fitted on your rows without noise, so treat it as them."


def describe(job: JobAdmitted, delta: float, rows: Rows) -> str:
    plan, epsilon = job.plan, job_epsilon(job.plan, delta)
    cost = f"ε = {epsilon:.3g} for each row" if epsilon < math.inf else "NO PRIVACY"
    return (
        f"{job.by} started {job.job}: {plan.rounds} rounds of {plan.method} at {cost}, on "
        f"{len(columns_read(plan))} columns of up to {len(rows):,} labelled rows."
    )


_WHO_SEES = [
    "The operator: your name, your network address, and everything listed above.",
    "Other members: the shared model, and the log. There you are a pseudonym, with your noisy "
    "count, your spend, and each update's length, verdict and any alert. They see no update.",
    "Auditors: the log, and any updates that the operator exports to them.",
]
_FOR_GOOD = [
    "fedbus leave stops all further rounds, and is logged. It takes nothing back.",
    "Updates already sent are part of models that other members hold and may keep using.",
    "The log cannot be changed, so your pseudonym's entries stay in it. Others may have kept "
    "copies of your updates.",
    "Spent ε is never refunded, not even if you join again.",
]
