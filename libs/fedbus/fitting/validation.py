"""What a member's own rows say of a model, from scores by fits that did not see them."""

from dataclasses import dataclass

import numpy as np

from fedbus.data.rows import Rows
from fedbus.fitting.scoring import held_out_predictions
from fedbus.methods import Method
from fedbus.tensors import Array, Tensors


@dataclass(frozen=True)
class OutOfFold:
    alone: Array
    federated: Array


def out_of_fold(method: Method, rows: Rows, lesson: Tensors) -> OutOfFold | None:
    """None where the rows are too few or of one class, or the model is not fitted locally."""
    if not (len(rows) and np.ptp(rows.labels, axis=0).any()):
        return None
    found = held_out_predictions(method, {"own": rows}, {"own": lesson}, pooled=False)
    return OutOfFold(**found["own"]) if found else None
