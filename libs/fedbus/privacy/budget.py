"""Whether one more release fits. The accountant, the member and the auditor each have books."""

import math
from dataclasses import dataclass
from functools import lru_cache

from fedbus.privacy.cost import Cost
from fedbus.privacy.ledger import Charge, Ledger
from fedbus.privacy.schedule import Schedule
from fedbus_schemas.events import Kind, Terms
from fedbus_schemas.plan import DEFAULT_EPSILON, Privacy

_SLACK = 1 + 1e-6


@dataclass(frozen=True)
class Budget:
    max_epsilon: float
    delta: float
    spent: Cost  # Across jobs.
    spent_on_job: Cost

    def overdraft(self, cost: Cost, schedule: Schedule) -> str | None:
        """Why a release that costs this much cannot be made, if it cannot."""
        if (self.spent_on_job + cost).exceeds(schedule.total_cost):
            return "it has spent all that the job's plan allows"
        if schedule.noise_multiplier == 0:
            return None  # Privacy is off: the spend is recorded as unbounded, and no cap can apply.
        needed = (self.spent + cost).epsilon(self.delta)
        if needed <= self.max_epsilon:
            return None
        return (
            f"it has spent ε = {self.spent.epsilon(self.delta):.3g} of {self.max_epsilon:g}, "
            f"and this round would reach {needed:.3g}"
        )


def least_charge(kind: Kind, terms: Terms, privacy: Privacy) -> float:
    """The μ² that each seat must show for the terms' noise. It uses no method's own code."""
    if kind in ("keys", "shares", "survivors", "unmask"):
        return 0.0
    if privacy.unit == "off" or not 1e-9 < terms.noise_multiplier < 1e100:
        return math.inf
    if terms.sampling:
        return terms.sampling.steps / terms.noise_multiplier**2 * (terms.sampling.rate == 1)
    sensitivity = 1 if terms.averaged or kind == "count" else 2
    return max(0.0, (sensitivity / terms.noise_multiplier) ** 2 - terms.concentrated)


@lru_cache(maxsize=1024)
def overspent(
    others: tuple[Charge, ...], own: Charge, privacy: Privacy, cap: float, delta: float
) -> str | None:
    """How a member's charges pass its plan's ε or its cap, if they do."""
    if privacy.unit == "off":
        return None
    stated, spent = privacy.epsilon or DEFAULT_EPSILON, own.cost.epsilon(privacy.delta)
    if spent > stated * _SLACK and not (privacy.round_epsilon or privacy.noise_multiplier):
        return f"ε = {spent:.4g} in this job, whose plan says {stated:g}"
    spent = Ledger((*others, own)).among(own.book, own.cohorts).epsilon(delta)
    return f"ε = {spent:.4g}, over its cap of {cap:g}" if spent > cap * _SLACK else None
