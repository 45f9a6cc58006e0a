from collections import defaultdict

from sqlalchemy import select

from fedbus.privacy.budget import Budget
from fedbus.privacy.cost import FREE, Cost
from fedbus.privacy.gaussian import or_infinite
from fedbus.privacy.ledger import Charge, Ledger
from fedbus.privacy.schedule import Schedule
from fedbus.runtime.service import Context
from fedbus_privacy_accountant.tables import RaisedCap, Spend
from fedbus_schemas.events import Tracking


class Accounts:
    """Every member's budget, as one job sees it."""

    def __init__(self, ctx: Context, job: str) -> None:
        self._ctx, self._job, self._limits = ctx, job, ctx.charter.limits
        self._spends: dict[str, dict[str, Spend]] = defaultdict(dict)
        for spend in ctx.db.scalars(select(Spend)):
            self._spends[spend.member][spend.job] = spend
        self._caps = {row.member: row.max_epsilon for row in ctx.db.scalars(select(RaisedCap))}

    def cap(self, member: str) -> float:
        return self._caps.get(member, self._limits.max_epsilon)

    def ledger(self, member: str) -> Ledger:
        return Ledger.of(
            Charge(s.job, s.cost, s.promised, s.book, tuple(s.cohorts))
            for s in self._spends[member].values()
        )

    def spend(self, member: str, tracking: Tracking | None, schedule: Schedule) -> Spend:
        """The member's entry for this job. Which rows take part is settled at its first charge."""
        if spend := self._spends[member].get(self._job):
            return spend
        cohorts = []
        if tracking:
            limit = min(self.cap(member), or_infinite(tracking.max_epsilon))
            limit = limit if schedule.noise_multiplier else float("inf")
            books, cost = self.ledger(member).committed(), schedule.total_cost
            cohorts = [*books.affording(tracking.book, cost, limit, self._limits.delta), self._job]
        return Spend(
            member=member,
            job=self._job,
            cost=FREE,
            promised=schedule.total_cost,
            book=tracking.book if tracking else "",
            cohorts=cohorts,
        )

    def budget(self, spend: Spend) -> Budget:
        spent = self.ledger(spend.member).among(spend.book, spend.cohorts)
        return Budget(self.cap(spend.member), self._limits.delta, spent, spend.cost)

    def charge(self, spend: Spend, cost: Cost) -> None:
        spend.cost += cost
        self._spends[spend.member][self._job] = spend
        self._ctx.db.add(spend)
