"""What a member ends up with, whatever the method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fedbus.tensors import Array

Files = dict[str, bytes]


class Scorer(Protocol):
    def scores(self, features: Array) -> Array:
        """Shaped and scaled as the task's labels are."""

    def effects(self, features: Array) -> Array:
        """Each value's part in its row's score."""


@dataclass(frozen=True)
class Predictor:
    """A scorer for each output, and the files from which its method can restore them."""

    scorers: Sequence[Scorer]
    files: Files

    def scores(self, features: Array) -> Array:
        if len(self.scorers) == 1:
            return self.scorers[0].scores(features)
        each = np.column_stack([scorer.scores(features) for scorer in self.scorers]) + 1e-12
        shares: Array = each / each.sum(axis=1, keepdims=True)
        return shares

    def effects(self, features: Array) -> Array:
        """With several classes, on the score of the likeliest against the rest."""
        if len(self.scorers) == 1:
            return self.scorers[0].effects(features)
        effects, likeliest = np.empty(features.shape), self.scores(features).argmax(axis=1)
        for output in np.unique(likeliest):
            rows = likeliest == output
            effects[rows] = self.scorers[output].effects(features[rows])
        return effects
