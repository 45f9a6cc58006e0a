"""Bounded values for each row, from logits that may have more axes in front, one for each model."""

import numpy as np
from scipy.special import expit

from fedbus.data.tasks import BOUND
from fedbus.tensors import Array

MAX_LOSS = 6.0


def row_losses(task: str, labels: Array, logits: Array) -> Array:
    """Cross-entropy, or half the squared error. What is not finite counts as the worst."""
    labels = labels.astype(logits.dtype)
    with np.errstate(all="ignore"):
        if task == "regression":
            losses = (logits - labels) ** 2 / 2
        elif task == "binary":
            losses = np.log1p(np.exp(logits * (1 - 2 * labels)))
        else:
            margins = logits - np.einsum("...nk,nk->...n", logits, labels)[..., None]
            losses = np.log(np.exp(margins) @ np.ones(labels.shape[1], logits.dtype))
    capped: Array = np.fmin(losses, MAX_LOSS).clip(0)
    return capped


def row_accuracies(task: str, labels: Array, scores: Array) -> Array:
    """1 or 0. A value gets 1 less its error, as a share of half the plan's range."""
    if task == "regression":
        return np.asarray(1 - np.fmin(np.abs(scores - labels) / BOUND, 1))
    if task == "binary":
        return np.asarray((scores > 0.5) == labels, float)
    return np.asarray(scores.argmax(axis=1) == labels.argmax(axis=1), float)


def as_scores(task: str, logits: Array) -> Array:
    """Enough to judge by. Classes keep their order, but are not made to add up to 1."""
    return np.asarray(expit(logits)) if task == "binary" else logits
