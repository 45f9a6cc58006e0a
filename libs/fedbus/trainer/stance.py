"""Whether a member takes part in each job: its consent, and its objections."""

from dataclasses import dataclass, field
from datetime import date

from sqlalchemy import Connection
from sqlalchemy.orm import Session

from fedbus.privacy.ledger import Ledger
from fedbus.runtime import copies
from fedbus.runtime.service import Context
from fedbus.trainer.holdings import Holdings
from fedbus.trainer.policy import Policy
from fedbus.trainer.tables import EVERY_JOB, Participation, ledger
from fedbus_schemas.events import JobAdmitted


@dataclass(frozen=True)
class Standing:
    admitted: JobAdmitted
    approved: bool | None  # None: it has yet to ask.
    objection: str | None  # To the plan, approved or not.
    counted: bool
    rounds: int
    epsilon: float  # What this job has cost.
    ended: bool
    has_model: bool

    @property
    def job(self) -> str:
        return self.admitted.job


def objection(job: JobAdmitted, policy: Policy, holdings: Holdings, books: Ledger) -> str | None:
    """Why the member would decline this job, even if it were approved."""
    committed = books.committed(besides=job.job).newcomer(holdings.key.book if holdings.key else "")
    return holdings.objection(job.plan) or policy.objection(job, committed)


@dataclass
class Stance:
    policy: Policy
    holdings: Holdings
    asked: set[str] = field(default_factory=set)  # The jobs that were decided in this run.
    _jobs: dict[str, JobAdmitted] = field(default_factory=dict)

    def refusal(self, ctx: Context, job: JobAdmitted) -> str | None:
        """Never depends on what the rows hold, which even a refusal would give away."""
        if not self.approval(job, ctx.db.get_one(Participation, job.job)):
            return "it has not approved this job"
        return self._objection(ctx.sql, job)

    def approval(self, job: JobAdmitted, own: Participation) -> bool | None:
        if self.policy.approves(job, date.today()) or (self.policy.asks and own.approved):
            return True
        return None if self.policy.asks and job.job not in self.asked else False

    def _objection(self, sql: Connection, job: JobAdmitted) -> str | None:
        return objection(job, self.policy, self.holdings, ledger(sql))

    def job(self, sql: Connection, name: str) -> JobAdmitted:
        if name not in self._jobs and (job := copies.jobs.get(sql, name)):
            self._jobs[name] = job
        return self._jobs[name]

    def standings(self, sql: Connection) -> list[Standing]:
        return [
            Standing(
                job := self.job(sql, own.job),
                approved=self.approval(job, own),
                objection=None if own.finished else self._objection(sql, job),
                counted=own.n_samples is not None,
                rounds=own.rounds,
                epsilon=own.cost.epsilon(self.policy.delta),
                ended=own.finished,
                has_model=own.model is not None,
            )
            for own in Session(sql).scalars(EVERY_JOB).all()
        ]
