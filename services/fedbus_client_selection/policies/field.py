"""What a policy knows when it chooses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedbus.tensors import Array, Tensors

_WIDEST = 3.0
_FADING = 0.8


@dataclass(frozen=True)
class Choice:
    chosen: Array  # A flag for each member.
    scores: Array | None = None  # To be logged as a ranking.


@dataclass(frozen=True)
class Field:
    """Each array has a value for each member that is online."""

    size: int  # Of the roster.
    step: int
    random: np.random.Generator  # From the plan's public seed, so that an auditor can repeat it.
    projection: Array  # From its last probe, standardised, and 0 before its first.
    loss: Array  # Likewise.
    waited: Array  # Rounds since it last trained.
    streak: Array
    picks: Array
    merit: Array  # A fading mean of its standardised contributions.
    reputation: Array
    reference_loss: float | None  # Of the model as it stands.
    memory: Tensors  # The policy's own, for this job. Whatever is left here is saved.

    def __len__(self) -> int:
        return len(self.projection)

    def top(self, scores: Array) -> Choice:
        return Choice(best(scores, self.size), scores)


def standardised(figures: Sequence[float]) -> Array:
    """From the median, in units of the usual distance from it, so that no liar sets the scale."""
    away = np.array(figures) - np.median(figures)
    found: Array = away / (1.5 * np.median(np.abs(away)) + 1e-12)
    return found.clip(-_WIDEST, _WIDEST)


def faded(mean: float, count: int, figure: float) -> float:
    """`count` includes this figure."""
    return mean + (figure - mean) * max(1 / count, 1 - _FADING)


def best(scores: Array, size: int) -> Array:
    """Flags for the highest. Of equals, the first."""
    return np.argsort(np.argsort(-scores, kind="stable")) < size
