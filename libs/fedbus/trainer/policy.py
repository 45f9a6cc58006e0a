"""What a member will agree to, whatever the operator's plan says."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import date
from fnmatch import fnmatchcase
from hashlib import sha256
from pathlib import Path

from pydantic import Field, ValidationError

from fedbus.data.cells import fold
from fedbus.data.rows import columns_read
from fedbus.errors import InputError, first_problem
from fedbus.methods import METHODS, method_for
from fedbus.planning import read_toml
from fedbus.privacy.cost import Cost
from fedbus_schemas.events import JobAdmitted
from fedbus_schemas.plan import DEFAULT_EPSILON, Plan
from fedbus_schemas.types import Value


class StandingPolicy(Value):
    """Approves, in advance, each job that meets all of its conditions."""

    jobs: str = "*"
    methods: tuple[str, ...] | None = None
    columns: tuple[str, ...] | None = None
    feature_version: int | None = None
    max_job_epsilon: float | None = Field(default=None, gt=0)
    until: date | None = None

    @classmethod
    def read(cls, file: Path) -> "StandingPolicy":
        try:
            return cls.model_validate(read_toml(file))
        except ValidationError as error:
            keys = ", ".join(cls.model_fields)
            raise InputError(f"{file}: {first_problem(error)}; its keys are {keys}") from None

    def unmet(self, job: JobAdmitted, today: date, delta: float) -> list[str]:
        plan = job.plan
        used = set(map(fold, [plan.label, *columns_read(plan)]))
        epsilon = job_epsilon(plan, delta) if plan.method in METHODS else 0.0
        met = {
            "jobs": fnmatchcase(job.job, self.jobs),
            "methods": self.methods is None or plan.method in self.methods,
            "columns": self.columns is None or used <= set(map(fold, self.columns)),
            "feature_version": self.feature_version in (None, plan.feature_version),
            "max_job_epsilon": self.max_job_epsilon is None or epsilon <= self.max_job_epsilon,
            "until": self.until is None or today <= self.until,
        }
        return [condition for condition, holds in met.items() if not holds]


@dataclass(frozen=True)
class Policy:
    """As it comes, it approves no job."""

    max_epsilon: float = 10.0  # For each row, across all jobs.
    delta: float = 1e-5
    require_own_noise: bool = True
    jobs: tuple[str, ...] = ()
    standing: StandingPolicy | None = None
    asks: bool = False  # Somebody is there to decide on each other job, by `Trainer.decide`.
    reviewed: Mapping[str, str] = field(default_factory=dict)  # Plans' digests, from a dry run.
    max_rounds: int | None = None  # Training rounds in one job.
    peers: Collection[str] = ()  # Keys that it has had from their owners, and not the operator.
    # For one job that is approved by name or in advance. None: the standing policy's, or else 3.
    max_job_epsilon: float | None = None

    def approves(self, job: JobAdmitted, today: date) -> bool:
        if job.job in self.jobs:
            return True
        return self.standing is not None and not self.standing.unmet(job, today, self.delta)

    def find_excess_epsilon(self, plan: Plan) -> float | None:
        """The job's ε at the member's own δ, if a blanket approval does not cover that much."""
        epsilon = job_epsilon(plan, self.delta)
        is_covered = plan.privacy.unit == "off" or epsilon <= self._get_job_limit() * (1 + 1e-6)
        return None if is_covered else epsilon

    def _get_job_limit(self) -> float:
        stated = self.standing.max_job_epsilon if self.standing else None
        return self.max_job_epsilon or stated or DEFAULT_EPSILON

    def objection(self, job: JobAdmitted, committed: Cost) -> str | None:
        """`committed` is what other jobs take from even its least used rows."""
        plan = job.plan
        if self.reviewed.get(job.job) not in (None, plan_digest(plan)):
            return "the plan is not the one that its dry run showed"
        if plan.method not in METHODS:
            return f"it has no method named {plan.method!r}"
        if self.require_own_noise and not plan.privacy.member_adds_noise:
            return "its policy requires that it adds its own noise"
        try:
            method = method_for(plan)
        except InputError as error:
            return str(error)
        if fault := next(method.faults(), None):
            return f"the plan is unsound: {fault}"
        # Dropping out half-way would waste the others' budgets too.
        epsilon = (committed + method.schedule.total_cost).epsilon(self.delta)
        if plan.privacy.unit != "off" and epsilon > self.max_epsilon:
            return f"it would reach ε = {epsilon:.3g}, and its own limit is {self.max_epsilon:g}"
        if self.approves(job, date.today()) and (excess := self.find_excess_epsilon(plan)):
            return (
                f"the job costs ε = {excess:.3g} at δ = {self.delta:g}, and its approval covers "
                f"{self._get_job_limit():g} (--max-job-epsilon)"
            )
        return None


def job_epsilon(plan: Plan, delta: float) -> float:
    return method_for(plan).schedule.epsilon(delta)


def plan_digest(plan: Plan) -> str:
    return sha256(plan.model_dump_json(exclude_defaults=True).encode()).hexdigest()
