"""What a rule is given, and what it answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from fedbus.rules.updates import Updates
from fedbus.rules.weights import capped_weights
from fedbus.tensors import Array

# Ways in which an update can do harm, each a direction that the method works out.
Harm = Literal["hides", "opposes", "reference", "flags"]


@dataclass(frozen=True)
class Ballot:
    updates: Updates
    counts: Array | None = None  # What weights follow. None: all are equal.
    cap: float = 1.0
    byzantine: int = 0
    noise: Array | None = None  # The deviation of each member's own noise, in each value.
    # From a fair aggregate to the directions in which going further would do harm.
    harms: Callable[[Array], Mapping[Harm, Array]] | None = None
    memory: Array | None = None  # Each member's row from the last round that it was in, or zeros.
    iterations: int | None = None

    def weights(self, kept: Array | None = None) -> Array:
        """Capped among those that are kept, and 0 for the rest."""
        weights = np.zeros(len(self.updates))
        kept = np.arange(len(weights)) if kept is None else kept
        if self.counts is None:
            weights[kept] = 1 / len(kept)
        else:
            weights[kept] = capped_weights(self.counts[kept], self.cap)[0]
        return weights


@dataclass(frozen=True)
class Decision:
    aggregate: Array
    dropped: dict[int, str] = field(default_factory=dict)  # Each one's code in `reasons`.
    memory: Array | None = None


@dataclass(frozen=True)
class Rule:
    decide: Callable[[Ballot], Decision]
    tolerates: Callable[[int], int] = lambda members: (members - 1) // 2  # Attackers among them.
    weighted: bool = True
    needs_reference: bool = False
