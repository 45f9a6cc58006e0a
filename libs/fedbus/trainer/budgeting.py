"""`budget`, for a member: what its own books say is left."""

from pathlib import Path

from fedbus.methods import method_for
from fedbus.privacy.gaussian import bounded
from fedbus.privacy.ledger import job_like, jobs_left
from fedbus.runtime import copies
from fedbus.trainer.folder import MemberFolder
from fedbus.trainer.policy import Policy
from fedbus.trainer.tables import cohorts, ledger
from fedbus_schemas.types import Epsilon, Value


class Allowance(Value):
    rows: str
    count: int | None = None
    spent: Epsilon
    jobs_left: int | None


class OwnBudget(Value):
    max_epsilon: Epsilon
    job_epsilon: float  # Of the jobs that are counted.
    allowances: list[Allowance]


def own_budget(out: Path, like: float | None) -> OwnBudget:
    """It counts jobs at ε = `like`, or else like its last."""
    delta = Policy.delta
    with MemberFolder(out).books() as (sql, identity):
        books, key = ledger(sql), identity.id_key
        sizes = {job: len(hashes) // 8 for (job,), hashes in cohorts.under(sql).items()}
        last = copies.jobs.get(sql, books.charges[-1].job) if books.charges else None
    job = job_like(like, method_for(last.plan).schedule.total_cost if last else None, delta)
    book = key.book if key else ""

    def allowance(rows: str, cohort: str, count: int | None = None) -> Allowance:
        return Allowance(
            rows=rows,
            count=count,
            spent=bounded(books.among(book, [cohort]).epsilon(delta)),
            jobs_left=jobs_left(
                books.committed().among(book, [cohort]), job, identity.max_epsilon, delta
            ),
        )

    old = [allowance(f"first in {c}", c, sizes[c]) for c in books.by_cohort(book) if sizes.get(c)]
    return OwnBudget(
        max_epsilon=bounded(identity.max_epsilon),
        job_epsilon=job.epsilon(delta),
        allowances=[*old, allowance("new" if key else "all", "")],
    )
