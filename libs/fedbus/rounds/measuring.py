"""Rounds that measure and do not train. In a private job each is a sum of bounded values for each
row, under the model that is already public."""

import math
from collections.abc import Callable

import numpy as np

from fedbus.data.rows import Rows
from fedbus.methods.examiner import Examiner
from fedbus.methods.method import Ask, Contribution, Learner, Method, Turn
from fedbus.models.losses import MAX_LOSS, as_scores, row_accuracies, row_losses
from fedbus.tensors import Array, Tensors
from fedbus_schemas.events import Kind
from fedbus_schemas.plan import Plan

LOSS_UNIT = 2 * MAX_LOSS  # A row's loss then takes a fifth of what its probe may reveal.
_UNCLIPPED = 1e6
_MOST_ROWS_TO_PROBE = 640


def measure_ask(method: Method, kind: Kind, model: Tensors) -> Ask:
    plan, private = method.plan, method.plan.privacy.unit != "off"
    shapes: dict[str, tuple[int, ...]]
    if kind == "probe":
        shapes = {"gradient": (method.gradient_size(model),), "loss": (1,)}
        return Ask(shapes, math.hypot(1, MAX_LOSS / LOSS_UNIT) if private else _UNCLIPPED)
    attributes = len(plan.fairness.attributes) * (plan.task == "binary")
    shapes = dict.fromkeys(["received"] if private else ["received", "local"], (2,))
    # By attribute, whether a row has it, its label, and its prediction.
    shapes |= {"outcomes": (attributes, 2, 2, 2)} if attributes else {}
    return Ask(shapes, math.sqrt(1 + attributes) if private else _UNCLIPPED)


def held_out(plan: Plan, rows: int) -> Array:
    """Which rows are kept from training, to evaluate on. Under noise a tenth would be too few."""
    if plan.privacy.unit != "off" or not plan.fairness.every:
        return np.zeros(rows, bool)
    places = np.random.default_rng(plan.seed).permutation(rows)
    return places < min(rows - 1, math.ceil(plan.fairness.holdout * rows))


def prober(method: Method, basis: Tensors, rows: Rows) -> Learner:
    scale = 1.0
    if method.plan.privacy.unit == "off" and len(rows) > _MOST_ROWS_TO_PROBE:
        scale = len(rows) / _MOST_ROWS_TO_PROBE
        rows = rows.take(np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS_TO_PROBE])
    examiner = method.prober(basis, rows)

    def probe(model: Tensors, turn: Turn) -> Tensors:
        loss = row_losses(
            method.plan.task, rows.labels, _logits(examiner, model, rows).astype(float)
        )
        total, gradient = loss.sum(keepdims=True) / LOSS_UNIT, examiner.gradient(model)
        return {"gradient": scale * gradient, "loss": (scale * total).astype(gradient.dtype)}

    return probe


def evaluator(method: Method, basis: Tensors, rows: Rows, trained: Callable[[], Rows]) -> Learner:
    examiner, task = method.examiner(basis, rows), method.plan.task

    def right_and_wrong(scores: Array) -> Array:
        right = row_accuracies(task, rows.labels, scores).sum()
        return np.array([right, len(rows) - right])

    def evaluate(model: Tensors, turn: Turn) -> Tensors:
        shapes = measure_ask(method, "evaluate", model).shapes
        scores = as_scores(task, _logits(examiner, model, rows))
        found = {"received": right_and_wrong(scores)}
        if "local" in shapes:
            local = method.local_model(basis, model, Contribution(trained, 0.0, turn.kept))
            found["local"] = right_and_wrong(local.scores(rows.features) if len(rows) else scores)
        if "outcomes" in shapes:
            found["outcomes"] = outcomes = np.zeros(shapes["outcomes"])
            for cells, has in zip(
                outcomes, () if rows.groups is None else rows.groups.T, strict=False
            ):
                places = np.array([has, rows.labels, scores > 0.5], int)[:, has >= 0]
                np.add.at(cells, tuple(places), 1)
        return found

    return evaluate


def _logits(examiner: Examiner, model: Tensors, rows: Rows) -> Array:
    """A model with more axes could have each row counted many times."""
    if (logits := examiner.logits(model)).shape != rows.labels.shape:
        raise ValueError("the model has other outputs than the plan")
    return logits
