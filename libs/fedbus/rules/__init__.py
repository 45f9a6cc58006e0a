"""Aggregation rules: from a round's updates to one, and whom that left out."""

from fedbus.rules.ballot import Decision, Rule
from fedbus.rules.geometric_median import geometric_median
from fedbus.rules.krum import bulyan, krum, multi_krum
from fedbus.rules.order import filtered_median, median, trimmed_mean
from fedbus.rules.screening import screened

AUTO = "auto"  # Admission replaces it: by `reference` where there are such rows, or `screened`.

RULES: dict[str, Rule] = {
    "mean": Rule(lambda b: Decision(b.updates.combined(b.weights())), tolerates=lambda n: 0),
    "median": Rule(median),
    "trimmed-mean": Rule(trimmed_mean),
    "krum": Rule(krum, tolerates=lambda n: max(0, (n - 3) // 2), weighted=False),
    "multi-krum": Rule(multi_krum, tolerates=lambda n: max(0, (n - 3) // 2)),
    "bulyan": Rule(bulyan, tolerates=lambda n: max(0, (n - 3) // 4), weighted=False),
    "geometric-median": Rule(geometric_median),
    "filtered-median": Rule(filtered_median),
    "screened": Rule(screened),
    "reference": Rule(screened, needs_reference=True),
}


def resolved(rule: str, *, has_reference: bool) -> str:
    return rule if rule != AUTO else "reference" if has_reference else "screened"


def intolerance(rule: str, attackers: int, members: int) -> str | None:
    if attackers <= (most := RULES[rule].tolerates(members)):
        return None
    return f"{rule} tolerates {most} attackers among {members} members, not {attackers}"
