"""What secure aggregation asks of a plan, and what it gives."""

import math
from collections.abc import Iterator

from fedbus_schemas.plan import Plan, Secure

MAX_SECURE_ROSTER = 100  # Everyone masks with everyone, so a transcript grows as the square.
DEFAULTS = {"rule": "mean", "weight_cap": 1}
_EQUAL_WEIGHTS = 1e-6


def threshold(keys: Secure, roster: int) -> int:
    """How many must stay to the end. No two groups so large can be told different things."""
    return max(roster // 2 + keys.colluders + 1, roster - math.floor(keys.dropouts * roster))


def smallest_roster(keys: Secure) -> int:
    return 2 * keys.colluders + 1


def sharers(plan: Plan, roster: int) -> int:
    """How many members' noise, at the least, is in any sum and unknown to the colluders."""
    shares = plan.secure_aggregation and plan.secure.shared_noise
    return threshold(plan.secure, roster) - plan.secure.colluders if shares else 1


def hidden_checks(plan: Plan, *, sums_rows: bool) -> Iterator[str]:
    capped = plan.weight_cap < 1 and (sums_rows or plan.weight_cap > _EQUAL_WEIGHTS)
    needs = {
        f"rule={plan.rule}": plan.rule != "mean",
        "min_cosine": plan.min_cosine is not None,
        "weight_cap": capped,
        "compression": plan.compression != "none",
        f"selection={plan.selection}": plan.ranks_members,
        f"privacy.noise_at={plan.privacy.noise_at}": plan.privacy.aggregator_adds_noise,
    }
    for key in filter(needs.get, needs):
        yield f"{key} needs single updates, which secure aggregation hides"
