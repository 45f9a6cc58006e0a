"""The point with the least weighted distance to the updates."""

import numpy as np

from fedbus.rules.ballot import Ballot, Decision
from fedbus.rules.geometry import Geometry, measure
from fedbus.tensors import Array

_MAX_STEPS = 500
_TOLERANCE = 1e-9
_SMOOTHING = 1e-6


def geometric_median(ballot: Ballot) -> Decision:
    shares = median_shares(measure(ballot.updates), ballot.weights(), ballot.iterations)
    return Decision(ballot.updates.combined(shares))


def median_shares(geometry: Geometry, weights: Array, steps: int | None = None) -> Array:
    """The median as a weighted mean. Weiszfeld's steps need only the Gram matrix, not the updates.

    They start from the most central update, since a far outlier would drag the mean away.
    """
    distances = np.sqrt(geometry.squared)
    distances = distances[(distances @ weights).argmin()]
    there = distances == 0
    pull = weights / np.where(there, np.inf, distances)
    # It is the median if its own weight outweighs the others' pull (Vardi and Zhang 2000).
    if there.all() or _force(geometry, pull, there) <= weights @ there:
        return np.asarray(weights * there / (weights @ there))
    floor = (_SMOOTHING / pull.sum()) ** 2
    shares: Array = pull / pull.sum()
    for _ in range((steps or _MAX_STEPS) - 1):
        pull = weights / np.sqrt(geometry.from_mean(shares) + floor)
        previous, shares = shares, pull / pull.sum()
        if not steps and (np.abs(shares - previous) <= _TOLERANCE * shares).all():
            break
    return shares


def _force(geometry: Geometry, pull: Array, there: Array) -> float:
    pull = pull.copy()
    pull[there.argmax()] = -pull.sum()
    return float(max(pull @ geometry.gram @ pull, 0) ** 0.5)
