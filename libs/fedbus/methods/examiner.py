"""The shared model on one set of rows: a member's, or the operator's reference rows."""

from collections.abc import Callable, Sequence
from typing import Protocol

from fedbus.tensors import Array, Tensors

# From shares of a round's updates, a row for each blend, to the logits of each blend's model.
Blends = Callable[[Array], Array]


class Examiner(Protocol):
    def logits(self, model: Tensors) -> Array:
        """Shaped as the labels. No row affects another's."""

    def blends(self, model: Tensors, updates: Sequence[Tensors], step: int) -> Blends: ...


class Prober(Examiner, Protocol):
    def gradient(self, model: Tensors) -> Array:
        """Of the loss, summed over the rows. In a private job each is no longer than 1."""
