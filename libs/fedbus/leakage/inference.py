"""Membership attacks. Each scores every row, higher if it seems to have been trained on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from fedbus.data.rows import Rows, kinds_of
from fedbus.models.ensemble import quick_scores
from fedbus.tensors import Array

_BORROWED = 4  # How many shadows' worth of every row's spread steadies one row's own.
_MOST_EXAMPLES = 50_000


@dataclass(frozen=True)
class Shadows:
    task: str
    labels: Array
    logits: Array  # By shadow, then as the labels.
    masks: Array

    def confidence(self, logits: Array) -> Array:
        """The logit of the true label, which is near normal over shadows (Carlini et al. 2022)."""
        logits = np.nan_to_num(logits.astype(float)).clip(-1e6, 1e6)
        if self.task == "binary":
            return np.asarray(logits * (2 * self.labels - 1))
        if self.task == "regression":  # Training on a row draws its prediction towards its label.
            return np.asarray(
                (logits - self.labels) * np.sign(self.labels - self.logits.mean(axis=0))
            )
        others = logsumexp(logits, axis=-1, b=1 - self.labels)
        return np.asarray(np.vecdot(logits, self.labels) - others)

    @cached_property
    def confidences(self) -> Array:
        return self.confidence(self.logits)

    def normal(self, among: Array) -> tuple[Array, Array]:
        """Each row's mean and deviation over those shadows."""
        count = among.sum(axis=0)
        mean = (self.confidences * among).sum(axis=0) / count
        squares = ((self.confidences - mean) ** 2 * among).sum(axis=0)
        usual = np.median(squares / (count - 1))
        return mean, np.sqrt((squares + _BORROWED * usual) / (count - 1 + _BORROWED)) + 1e-9


def loss_threshold(shadows: Shadows, targets: Array) -> Array:
    """Yeom et al. 2018. It needs no shadow."""
    found = shadows.confidence(targets)
    return -np.abs(targets - shadows.labels) if shadows.task == "regression" else found


def shokri(shadows: Shadows, targets: Array) -> Array:
    """Trees learn from shadows how confidence and class betray a member (Shokri et al. 2017)."""
    kinds = kinds_of(shadows.labels)

    def described(confidences: Array) -> Array:
        return np.column_stack([confidences.ravel(), np.tile(kinds, len(confidences))])

    known = Rows(described(shadows.confidences), shadows.masks.ravel().astype(float))
    known = known.take(np.random.default_rng(0).permutation(len(known))[:_MOST_EXAMPLES])
    return quick_scores(known, described(shadows.confidence(targets))).reshape(len(targets), -1)


def lira_online(shadows: Shadows, targets: Array) -> Array:
    """The log of how much likelier its confidence is among shadows that trained on the row."""

    def likelihood(mean: Array, deviation: Array) -> Array:
        away = (shadows.confidence(targets) - mean) / deviation
        return np.asarray(-(away**2) / 2 - np.log(deviation))

    return likelihood(*shadows.normal(shadows.masks)) - likelihood(*shadows.normal(~shadows.masks))


def lira_offline(shadows: Shadows, targets: Array) -> Array:
    """How far its confidence stands above that of the shadows that did not."""
    mean, deviation = shadows.normal(~shadows.masks)
    return np.asarray((shadows.confidence(targets) - mean) / deviation)


INFERENCES: dict[str, Callable[[Shadows, Array], Array]] = {
    "loss threshold": loss_threshold,
    "Shokri": shokri,
    "LiRA online": lira_online,
    "LiRA offline": lira_offline,
}
