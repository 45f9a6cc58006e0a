"""From an attack's scores to how well it did."""

import numpy as np

from fedbus.tensors import Array
from fedbus_schemas.leakage import Exposure, Interval

RATES = {"1%": 0.01, "0.1%": 0.001}
FEWEST_FALSE_POSITIVES = 5  # A rate that rests on fewer is not given.
_RESAMPLES = 200
_CURVE = np.geomspace(1e-4, 1, 41)


class Ranking:
    """`scores` and `truth` have a row for each target model, and a column for each table row."""

    def __init__(self, scores: Array, truth: Array) -> None:
        self._rows, self._outside = truth.shape[1], int((~truth).sum())
        order = np.argsort(-scores.ravel(), kind="stable")
        self._row, self._truth = order % self._rows, truth.ravel()[order]
        # Rows with equal scores can only be named together.
        self._ends = np.flatnonzero(np.diff(scores.ravel()[order], append=-np.inf))

    def exposure(self) -> Exposure:
        """The intervals resample whole table rows, since one row's scores are not independent."""
        random, estimates = np.random.default_rng(0), self._figures(np.ones(self._rows))
        again = [
            self._figures(np.asarray(random.poisson(1, self._rows))) for _ in range(_RESAMPLES)
        ]
        lows, highs = np.quantile(again, [0.025, 0.975], axis=0)
        auc, *found = (
            Interval(estimate=estimate, low=low, high=high)
            for estimate, low, high in zip(estimates, lows, highs, strict=True)
        )
        enough = (rate * self._outside >= FEWEST_FALSE_POSITIVES for rate in RATES.values())
        rates = zip(RATES, found, enough, strict=True)
        return Exposure(auc=auc, found_at={name: f if known else None for name, f, known in rates})

    def curve(self) -> tuple[list[float], list[float]]:
        """False and true positive rates, evenly spaced on a log scale."""
        rates = _CURVE[_CURVE * self._outside >= 1]
        found = _found_at(rates, *self._roc(np.ones(self._rows)))
        return rates[found > 0].tolist(), found[found > 0].tolist()

    def _figures(self, weights: Array) -> list[float]:
        false, true = self._roc(weights)
        return [
            float(np.trapezoid(true, false)),
            *_found_at(np.array([*RATES.values()]), false, true),
        ]

    def _roc(self, weights: Array) -> tuple[Array, Array]:
        sums = (
            (weights[self._row] * side).cumsum()[self._ends] for side in (~self._truth, self._truth)
        )
        false, true = (np.r_[0, each / max(each[-1], 1)] for each in sums)
        return false, true


def _found_at(rates: Array, false: Array, true: Array) -> Array:
    found: Array = true[np.searchsorted(false, rates, side="right") - 1]
    return found
