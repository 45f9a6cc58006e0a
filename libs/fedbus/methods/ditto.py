"""`ditto`: `fedavg`, and beside it a personal network that is held near the shared one.

The personal network is trained without noise. It never leaves, and never feeds an update.
From Li et al. 2021.
"""

from typing import TYPE_CHECKING

import numpy as np

from fedbus.data.rows import Rows
from fedbus.methods.fedavg import FedAvg
from fedbus.methods.method import Contribution, Turn
from fedbus.tensors import Tensors, norm

if TYPE_CHECKING:
    from fedbus.networks.training import Training


class Ditto(FedAvg):
    personal = True

    def update(self, training: "Training", rows: Rows, model: Tensors, turn: Turn) -> Tensors:
        random = turn.noise.generator(f"{turn.release}/personal")
        personal = training.personalise(turn.kept or model, model, random)
        change = self.change(training, model, turn)
        turn.kept.update(personal)
        return change

    def lesson(self, basis: Tensors, model: Tensors, own: Contribution) -> Tensors:
        """It catches up with the last model, or starts from that if it has sat out too long."""
        training = self.training(basis, own.rows())

        def objective(start: Tensors) -> float:
            away, losses = norm(start["parameters"] - model["parameters"]), training.losses(start)
            return float(losses.sum() / max(1, len(losses)) + self.plan.fairness.pull / 2 * away**2)

        start = min(own.kept or model, model, key=objective)
        return basis | training.personalise(start, model, np.random.default_rng(0))
