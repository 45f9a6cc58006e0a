"""Ridge regression on a member's own sums, plus as much of the others' as helps it."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve, solve_triangular

from fedbus.tensors import Array

_SHARES = (1.0, 0.2, 0.03, 0.003)
_RIDGE_STEP = 4.0
_NOTCHES = range(-12, 9)


@dataclass(frozen=True)
class Sums:
    gram: Array  # HᵀH
    moments: Array  # HᵀY, with a column for each output.


@dataclass(frozen=True)
class Solution:
    coefficients: Array
    share: float
    ridge: float
    error: float


def best_solution(
    own: Sums,
    others: Sums | None,
    hidden: Array,
    targets: Array,
    share: float | None,
    ridge: float | None,
) -> Solution:
    """Whatever is None is chosen by the error on each of these rows of its own, when left out."""
    unit = float(np.mean(hidden**2) * hidden.shape[1]) / 100

    @cache
    def at(share: float, notch: int) -> Solution:
        strength = ridge or unit * _RIDGE_STEP**notch
        gram, moments = own.gram.copy(), own.moments
        if others and share:
            gram += share * others.gram
            moments = moments + share * others.moments
        gram.flat[:: len(gram) + 1] += strength
        try:
            factor = cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)
        except LinAlgError:  # Noise in the others' sums can outweigh a weak ridge.
            return Solution(np.zeros_like(moments), share, strength, np.inf)
        coefficients = cho_solve(factor, moments, check_finite=False)
        # Leaving a row out divides its residual by one less its leverage, so nothing is refitted.
        whitened = solve_triangular(factor[0], hidden.T, lower=True, check_finite=False)
        leverage = (whitened**2).sum(axis=0)
        residuals = (targets - hidden @ coefficients) / np.maximum(1 - leverage, 1e-9)[:, None]
        return Solution(coefficients, share, strength, float(np.mean(residuals**2)))

    notch = 1

    def tuned(share: float) -> Solution:
        """Walks downhill from the last share's best ridge."""
        nonlocal notch
        for step in () if ridge else (1, -1):
            while notch + step in _NOTCHES and (
                at(share, notch + step).error < at(share, notch).error
                or (step > 0 and at(share, notch).error == np.inf)
            ):
                notch += step
        return at(share, notch)

    if others is None or share is not None:
        return tuned(share or 0.0)
    found = [tuned(_SHARES[0])]
    for smaller in _SHARES[1:]:
        found.append(tuned(smaller))
        if found[-1].error > found[-2].error:
            break
    return min([*found, tuned(0.0)], key=lambda solution: solution.error)
