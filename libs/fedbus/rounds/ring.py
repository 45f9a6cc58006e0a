"""An update as whole numbers, for a secure sum, and the sum as an aggregate again."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedbus.methods import Method
from fedbus.privacy.noise import TAIL, NoiseSource
from fedbus.privacy.schedule import GRID_SLACK
from fedbus.rounds.bounds import member_sigma, most_rows
from fedbus.tensors import Array
from fedbus_schemas.events import Terms

_PLAIN_GRID = 2.0**-24  # Of the mean, where no noise is added to the sum.
# Each of a hundred shares of the noise is then over six steps wide. At that width a sum of discrete
# Gaussians is one, to within e^-400 (Kairouz, Liu and Steinke 2021, theorem 1).
_STEPS_IN_SIGMA = 64


@dataclass(frozen=True)
class Ring:
    grid: float
    word: str
    sigma: float  # Of all the noise that a sum needs.
    weights: Array  # What each member's statistic is multiplied by.
    sizes: Array  # What each adds to the divisor.
    reach: Array  # The furthest that a value of each one's weighted statistic can go.

    @classmethod
    def of(cls, method: Method, terms: Terms, counts: Sequence[int]) -> "Ring":
        """`terms` are a plain training round's. With noise, no count affects what is sent."""
        sigma, rows, ones = member_sigma(terms), np.array(counts, float), np.ones(len(counts))
        weighted = not (terms.averaged or sigma) and method.plan.weight_cap == 1
        sizes = rows if terms.averaged or weighted else ones
        if sigma:
            grid = min(GRID_SLACK * terms.clip / math.sqrt(terms.size), sigma / _STEPS_IN_SIGMA)
            most = np.array([most_rows(terms, n) for n in counts]) if terms.averaged else ones
            reach = terms.clip * most + TAIL * sigma
        else:
            grid, reach = _PLAIN_GRID * sizes.sum(), method.widest * sizes
        word = "uint32" if reach.sum() / grid < 2**31 else "uint64"
        return cls(grid, word, sigma, rows if weighted else ones, sizes, reach)

    def encode(
        self, vector: Array, place: int, sharers: int, noise: NoiseSource, release: str
    ) -> Array:
        """With its part of the noise, if any `sharers` such parts are to make the whole."""
        limit = (2.0**62 * self.grid if self.sigma else self.reach[place]) / self.weights[place]
        steps = np.multiply(
            vector.clip(-limit, limit), self.weights[place] / self.grid, dtype=float
        )
        whole = np.rint(steps, out=steps).astype(np.int64)
        sigma = self.sigma / math.sqrt(sharers) / self.grid
        return noise.add_discrete(whole, sigma, release=release).astype(self.word)

    def decode(self, total: Array, survivors: Array) -> Array:
        signed = total.view(self.word.removeprefix("u"))
        return np.asarray(signed * (self.grid / self.sizes[survivors].sum()))
