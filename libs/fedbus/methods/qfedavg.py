"""`qfedavg`: members whom the model serves worse count for more (Li et al. 2020)."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fedbus.data.rows import Rows
from fedbus.methods.method import Turn
from fedbus.methods.reweighting import Reweighting
from fedbus.models.losses import MAX_LOSS
from fedbus.tensors import Tensors, norm
from fedbus_schemas.plan import Plan

if TYPE_CHECKING:
    from fedbus.networks.training import Training

_LEAST_LOSS = 0.01


class QFedAvg(Reweighting):
    """An update is the paper's F^q·u and h, both over L, so the step is one mean over the other."""

    widest = 1e9

    @classmethod
    def defaults(cls, plan: Plan) -> dict[str, object]:
        return super().defaults(plan) | {"weight_cap": 1e-9}  # The loss weighs, and not the count.

    def beside(self) -> dict[str, tuple[int, ...]]:
        return {"curvature": (1,)}

    def update(self, training: "Training", rows: Rows, model: Tensors, turn: Turn) -> Tensors:
        keys = self.plan.fairness
        total = np.fmin(training.losses(model), MAX_LOSS).clip(0).sum(keepdims=True)
        loss = self.mean_of(total, MAX_LOSS, turn).clip(_LEAST_LOSS, MAX_LOSS)
        change, weight = self.change(training, model, turn), loss**keys.q
        bend = keys.q * keys.lipschitz * norm(change["parameters"]) ** 2 / loss
        weighted = {name: weight.item() * values for name, values in change.items()}
        return weighted | {"curvature": (weight * (1 + bend)).astype(np.float32)}

    def stepped(self, model: Mapping[str, Any], aggregate: Mapping[str, Any]) -> dict[str, Any]:
        # No honest member sends less, so a false figure cannot turn the step round.
        curvature = aggregate["curvature"].clip(min=_LEAST_LOSS**self.plan.fairness.q)
        return super().stepped(model, {name: v / curvature for name, v in aggregate.items()})
