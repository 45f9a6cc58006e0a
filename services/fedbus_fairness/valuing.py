"""A round as a game. A coalition is worth the fall in the reference rows' loss, had the round's
aggregate been the plain mean of its updates."""

from collections.abc import Sequence

import numpy as np

from fedbus.methods.examiner import Examiner
from fedbus.models.losses import row_losses
from fedbus.tensors import Array, Tensors
from fedbus_fairness.shapley import Game

_LOGITS_AT_ONCE = 1 << 19


def round_game(
    examiner: Examiner,
    task: str,
    labels: Array,
    model: Tensors,
    updates: Sequence[Tensors],
    step: int,
) -> Game:
    before = row_losses(task, labels, examiner.logits(model)).mean(dtype=np.float64)
    blends, at_once = examiner.blends(model, updates, step), max(1, _LOGITS_AT_ONCE // labels.size)

    def worth(coalitions: Array) -> Array:
        shares = coalitions / coalitions.sum(axis=1, keepdims=True)
        batches = np.split(shares, range(at_once, len(shares), at_once))
        losses = [row_losses(task, labels, blends(b)).mean(axis=1, dtype=float) for b in batches]
        return np.asarray(before - np.concatenate(losses))

    return worth
