"""Exact accounting for Gaussian noise.

A release with sensitivity Δ and noise σ costs μ² = (Δ/σ)². Costs add exactly, and their sum
converts to (ε, δ) without slack (Dong, Roth and Su 2019, "Gaussian differential privacy",
corollaries 2.13 and 3.3).
"""

import math
from collections.abc import Callable
from functools import lru_cache

from scipy.special import erfcx, ndtr, ndtri


@lru_cache(maxsize=4096)
def epsilon_of(cost: float, delta: float) -> float:
    """The least ε for which a total cost μ² is (ε, δ)-private. It errs upwards."""
    if cost in (0, math.inf):
        return cost
    mu = math.sqrt(cost)

    def holds(a: float) -> bool:
        # δ(ε) at ε = μ(a + μ/2), written so that e^ε never appears and nothing overflows.
        tail = math.exp(-a * a / 2) * erfcx((a + mu) / math.sqrt(2)) / 2
        return bool(ndtr(-a) - tail <= delta)

    if math.erf(mu / math.sqrt(8)) <= delta:  # δ(0)
        return 0.0
    return mu * (_edge(holds, good=-float(ndtri(delta)), bad=max(-mu / 2, -40)) + mu / 2)


@lru_cache(maxsize=256)
def cost_of(epsilon: float, delta: float) -> float:
    """The greatest total cost μ² that is (ε, δ)-private. It errs downwards."""
    return _edge(lambda cost: epsilon_of(cost, delta) <= epsilon, good=0, bad=2 * epsilon + 1)


def bounded(value: float) -> float | None:
    """An ε or a cost as events hold it: JSON has no infinity."""
    return None if value == math.inf else value


def or_infinite(value: float | None) -> float:
    return math.inf if value is None else value


def _edge(holds: Callable[[float], bool], *, good: float, bad: float) -> float:
    """Bisection which, unlike a general root finder, always answers from the safe side."""
    while (middle := (good + bad) / 2) not in (good, bad) and abs(good - bad) > 1e-15 * abs(good):
        good, bad = (middle, bad) if holds(middle) else (good, middle)
    return good
