"""Every membership attack on some published models, and the result."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from fedbus.data.rows import Rows
from fedbus.leakage.inference import INFERENCES, Shadows
from fedbus.leakage.rates import Ranking
from fedbus.methods import Method
from fedbus.tensors import Array, Tensors
from fedbus_schemas.leakage import Exposure
from fedbus_schemas.types import Epsilon, Value


class Level(Value):
    """One level of privacy."""

    epsilon: Epsilon
    utility: float | None  # Members' own models on the test rows, where there are any.
    inside: int  # Guesses about rows that were trained on, over all the targets.
    outside: int
    attacks: dict[str, Exposure]
    curves: dict[str, tuple[list[float], list[float]]]


class Membership(Value):
    version: Literal[1] = 1
    method: str
    measure: str
    shadows: int
    levels: tuple[Level, ...]
    notes: tuple[str, ...]


def attack(
    method: Method,
    basis: Tensors,
    rows: Rows,
    shadows: tuple[Sequence[Tensors], Array],
    targets: tuple[Sequence[Tensors], Array],
) -> tuple[dict[str, Ranking], Ranking]:
    """Shadows and targets are models, with which rows each trained on.

    The last ranking is blind: it looks at no target, so it finds only a difference in the rows.
    """
    examiner = method.examiner(basis, rows)
    known, asked = (np.array([*map(examiner.logits, models)]) for models, _ in (shadows, targets))
    seen, truth = Shadows(method.plan.task, rows.labels, known, shadows[1]), targets[1]
    blind = np.broadcast_to(seen.normal(~seen.masks)[0], truth.shape)
    rankings = {name: Ranking(infer(seen, asked), truth) for name, infer in INFERENCES.items()}
    return rankings, Ranking(blind, truth)


def level(
    rankings: dict[str, Ranking], truth: Array, epsilon: float | None, utility: float | None
) -> Level:
    return Level(
        epsilon=epsilon,
        utility=utility,
        inside=int(truth.sum()),
        outside=int((~truth).sum()),
        attacks={name: ranking.exposure() for name, ranking in rankings.items()},
        curves={name: ranking.curve() for name, ranking in rankings.items()},
    )
