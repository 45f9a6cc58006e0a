"""What each row has spent, across jobs. The accountant and the member each keep one of these.

A member that follows its rows by id puts each in a cohort, named after the job in which it first
appeared, and a job charges only the cohorts that take part. Every job opens a cohort, with or
without new rows, so the ledger says nothing about the rows.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from fedbus.privacy.cost import FREE, Cost, worst
from fedbus.privacy.gaussian import cost_of
from fedbus_schemas.plan import DEFAULT_EPSILON


@dataclass(frozen=True)
class Charge:
    job: str
    cost: Cost  # For each row that takes part.
    promised: Cost = FREE  # The whole job's cost, set aside until it ends.
    book: str = ""  # Names the key that the ids were hashed under. Empty: they had none.
    cohorts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Ledger:
    charges: tuple[Charge, ...] = ()

    @classmethod
    def of(cls, charges: Iterable[Charge]) -> "Ledger":
        return cls(tuple(charges))

    def most(self) -> Cost:
        """The most that any row can have spent."""
        return sum((worst(cohorts.values()) for cohorts in self._books().values()), FREE)

    def by_cohort(self, book: str) -> dict[str, Cost]:
        """The most that a row of each cohort can have spent."""
        own = self._books().get(book, {}) if book else {}
        before = self.newcomer(book)
        return {cohort: cost + before for cohort, cost in own.items()}

    def newcomer(self, book: str) -> Cost:
        """The most that a row new to this book can have spent. Any other book may have held it."""
        return self.without(book).most() if book else self.most()

    def among(self, book: str, cohorts: Iterable[str]) -> Cost:
        """The most that a row in any of these cohorts can have spent."""
        spent = self.by_cohort(book)
        return worst([self.newcomer(book), *(spent.get(cohort, FREE) for cohort in cohorts)])

    def committed(self, *, besides: str = "") -> "Ledger":
        """As it will be once every job under way has ended."""
        others = (charge for charge in self.charges if charge.job != besides)
        return Ledger.of(replace(c, cost=worst([c.cost, c.promised])) for c in others)

    def without(self, book: str) -> "Ledger":
        return Ledger.of(charge for charge in self.charges if charge.book != book)

    def affording(self, book: str, cost: Cost, max_epsilon: float, delta: float) -> list[str]:
        """The cohorts that can pay this much more."""
        spent = self.by_cohort(book)
        return [name for name in spent if (spent[name] + cost).epsilon(delta) <= max_epsilon]

    def _books(self) -> dict[str, dict[str, Cost]]:
        books: dict[str, dict[str, Cost]] = defaultdict(lambda: defaultdict(Cost))
        for charge in self.charges:
            for cohort in charge.cohorts or ("",):
                books[charge.book][cohort] += charge.cost
        return books


def jobs_left(spent: Cost, job: Cost, max_epsilon: float, delta: float) -> int | None:
    """How many more such jobs a row can afford. None: there is no cap."""
    if max_epsilon == float("inf"):
        return None
    more = range(1, 2**62)
    return bisect_left(more, True, key=lambda n: (spent + job * n).epsilon(delta) > max_epsilon)


def job_like(epsilon: float | None, last: Cost | None, delta: float) -> Cost:
    """What to count jobs by: a stated ε, or else the last job, or else a default one."""
    if epsilon is None and last and last.epsilon(delta) < float("inf"):
        return last
    return Cost(cost_of(epsilon or DEFAULT_EPSILON, delta) * (1 - 1e-9))
