"""Columns that alone nearly determine the label. Most often they were filled in after it."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from fedbus.data.columns import sources
from fedbus.data.rows import Rows
from fedbus.models.metrics import MEASURES, area_under_roc, quality
from fedbus.tensors import Array
from fedbus_schemas.plan import Plan

_NEARLY = 0.88  # Of the way from guessing to perfect.
_BINS = 40
_FEWEST_ROWS, _MOST_ROWS = 100, 10_000


def giveaways(hands: Sequence[Rows], plan: Plan) -> Iterator[str]:
    """A sentence for each. Half of the rows learn its values' labels, and the rest test that."""
    if (size := sum(map(len, hands))) < _FEWEST_ROWS or not plan.columns or plan.smiles:
        return
    random = np.random.default_rng(0)
    rows = Rows.pooled([hand.take(random.random(len(hand)) < _MOST_ROWS / size) for hand in hands])
    rows = rows.take(random.permutation(len(rows)))
    half, owners = len(rows) // 2, sources(plan.columns)
    labels, usual = pd.DataFrame(rows.labels[:half]), rows.labels[:half].mean(axis=0)
    # Average precision would punish the ties that a column of few values makes.
    binary = plan.task == "binary"
    name = "AUC" if binary else MEASURES[plan.task]
    measure = area_under_roc if binary else partial(quality, plan.task)

    def score(bins: Array) -> float | None:
        known = labels.groupby(bins[:half]).mean().reindex(bins[half:]).to_numpy()
        guesses = np.where(np.isnan(known), usual, known).reshape(rows.labels[half:].shape)
        return measure(rows.labels[half:], guesses)

    if (chance := score(np.zeros(len(rows)))) is None:
        return
    for place, column in enumerate(plan.columns):
        values = rows.features[:, owners == place]
        found = score(
            values @ np.arange(1, values.shape[1] + 1)
            if column.categories
            else _binned(values[:, 0])
        )
        if found is not None and found - chance > _NEARLY * (1 - chance):
            yield (
                f"Column {column.name!r} alone nearly determines the label ({name} "
                f"{found:.2f}). If new rows will not have it, leave it out."
            )


def _binned(values: Array) -> Array:
    ranks = pd.Series(values).rank(method="min", pct=True)
    return np.ceil(ranks.fillna(-1).to_numpy() * _BINS)
