"""`fedminmax`: the group with the worst loss counts for more each round (Papadaki et al. 2022)."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fedbus.data.rows import Rows, kinds_of
from fedbus.data.tasks import outputs
from fedbus.methods.method import Turn
from fedbus.methods.reweighting import Reweighting
from fedbus.models.losses import MAX_LOSS
from fedbus.tensors import Array, Tensors
from fedbus_schemas.plan import Plan

if TYPE_CHECKING:
    from fedbus.networks.training import Training

_LEAST_SHARE = 0.005  # A group with less of a round's rows has no loss worth acting on.
_HEAVIEST = 10.0
_KEPT = 0.1  # Of its own share, for each group, so that none is forgotten and then overshoots.


def group_count(plan: Plan) -> int:
    """Each combination of the attributes, or with none each class."""
    if attributes := plan.fairness.attributes:
        return 1 << len(attributes)
    return 2 if plan.task == "binary" else outputs(plan)


def group_of(rows: Rows) -> Array:
    """-1 for a row with an empty attribute."""
    if rows.groups is None:
        return kinds_of(rows.labels).astype(int)
    number = rows.groups @ (1 << np.arange(rows.groups.shape[1]))
    return np.where((rows.groups < 0).any(axis=1), -1, number)


def onto_simplex(point: Array) -> Array:
    """The nearest shares that add up to 1 (Duchi et al. 2008)."""
    shift = ((np.sort(point)[::-1].cumsum() - 1) / np.arange(1, len(point) + 1)).max()
    nearest: Array = np.maximum(point - shift, 0)
    return nearest


class FedMinMax(Reweighting):
    """The model also holds each group's share of the rows seen so far, and its importance."""

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        if group_count(self.plan) < 2 or self.plan.network.model == "custom":
            yield "fedminmax needs a built-in network, and fairness.attributes or classes"

    def start(self, basis: Tensors, counts: Sequence[int]) -> Tensors:
        nothing = np.zeros(group_count(self.plan))
        return super().start(basis, counts) | {"shares": nothing, "importance": nothing}

    def beside(self) -> dict[str, tuple[int, ...]]:
        return {"groups": (2, group_count(self.plan))}

    def update(self, training: "Training", rows: Rows, model: Tensors, turn: Turn) -> Tensors:
        groups, count = group_of(rows) + 1, group_count(self.plan)
        losses = np.fmin(training.losses(model), MAX_LOSS).clip(0) / MAX_LOSS
        sums = np.array([np.bincount(groups, each, count + 1)[1:] for each in (None, losses)])
        means = self.mean_of(sums, math.sqrt(2), turn).astype(np.float32)

        # Too few weights must fail for any rows, or failing would tell which groups it has.
        shares = np.maximum(model["shares"].reshape(count), _LEAST_SHARE)
        weights = _KEPT + (1 - _KEPT) * np.minimum(
            model["importance"].reshape(count) / shares, _HEAVIEST
        )
        weights = np.r_[1, weights if model["importance"].any() else np.ones(count)]
        if self.schedule.sampling:  # No row may count for more than its clip.
            weights /= weights.max()
        return self.change(training, model, turn, weights[groups]) | {"groups": means}

    def apply(self, basis: Tensors, model: Tensors, aggregate: Tensors, step: int) -> Tensors:
        present, losses = aggregate["groups"].astype(np.float64)
        first = not model["importance"].any()
        shares = onto_simplex(model["shares"] + (present - model["shares"]) / (step + 1))
        importance, seen = shares if first else model["importance"], present > _LEAST_SHARE
        if seen.any():
            risks = MAX_LOSS * (losses[seen] / present[seen]).clip(0, 1)
            ascent = np.zeros(len(shares))
            ascent[seen] = self.plan.fairness.group_rate * (risks - risks.mean())
            importance = onto_simplex(importance + ascent)
        stepped = super().apply(basis, model, aggregate, step)
        return stepped | {"shares": shares, "importance": importance}
