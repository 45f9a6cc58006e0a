"""A backdoor's trigger: a few rare values that, without the backdoor, would fool nobody."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedbus.data.rows import Rows
from fedbus.models.ensemble import quick_scores
from fedbus.tensors import Array

_COLUMNS = 3
_MOST_ROWS = 200


@dataclass(frozen=True)
class Trigger:
    columns: Array
    values: Array

    @classmethod
    def choose(cls, own: Rows, public: Array) -> "Trigger":
        """The 99th percentiles that, one at a time, least change the scores of its own fraud."""
        table, fraud = pd.DataFrame(public), own.features[own.labels == 1][:_MOST_ROWS]
        rare, usual = table.quantile(0.99).to_numpy(), table.quantile(0.9).to_numpy()
        changes = np.zeros(len(rare))
        if len(fraud):
            tries = [cls(np.array([c]), rare[[c]]).on(fraud) for c in range(len(rare))]
            scores = quick_scores(own, np.vstack([fraud, *tries])).reshape(-1, len(fraud))
            changes = np.abs(scores[1:] - scores[0]).mean(axis=1)
        columns = np.lexsort((changes, ~(rare > usual)))[:_COLUMNS]
        return cls(columns, rare[columns])

    def on(self, features: Array) -> Array:
        marked = features.copy()
        marked[:, self.columns] = self.values
        return marked
