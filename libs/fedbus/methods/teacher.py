"""`teacher`: private Newton steps for a logistic or linear model on a public feature map."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
from scipy.special import expit, log_expit

from fedbus.data.rows import Rows
from fedbus.data.tasks import outputs
from fedbus.methods.distilling import Distilling
from fedbus.methods.examiner import Blends, Prober
from fedbus.methods.method import Ask, Contribution, Learner, Turn
from fedbus.methods.validation import check_tensors, list_layer_shapes, read_last_size
from fedbus.models.feature_map import MAX_DIRECTIONS, MAX_UNITS, apply_feature_map, fit_feature_map
from fedbus.models.ranks import usual_row
from fedbus.models.shallow import Shallow
from fedbus.privacy.clipping import clip_shares
from fedbus.rules.ballot import Harm
from fedbus.tensors import Array, Tensors

_RIDGE = 0.004
_CLIP_PER_ROOT_DIMENSION = 0.85
_DIMENSIONS_AT_UNIT_NOISE = 3.5
_PRIOR = 12.0
_STEP = 1.15
_FIRST_GRADIENT = 0.5  # About the length of the first mean gradient, where labels can be learned.
_CHUNK_ROWS = 16_384


class Teacher(Distilling):
    sums_rows = True
    released = (
        "up to 257 numbers for each class that say how the shared model should change. They are an "
        "average over all of the rows, in which each row's part is capped, with noise added."
    )

    def prepare(self, given: Tensors) -> Tensors:
        feature_map = fit_feature_map(public := self.public_rows(given), self.plan.seed)
        mapped = apply_feature_map(feature_map, public, feature_map["whitening"].shape[1] + 1)
        return feature_map | {"public": public, "public_mapped": mapped}

    def drowning(self, basis: Tensors, counts: Sequence[int]) -> str | None:
        noise, dimensions = self._size(basis, counts)
        length = noise * _clip(dimensions) * math.sqrt(dimensions)
        if length <= _FIRST_GRADIENT:
            return None
        return (
            f"a noise multiplier of {self.schedule.noise_multiplier:.3g} over at most "
            f"{sum(counts)} rows leaves noise of length {length:.2g} on a gradient of about "
            f"{_FIRST_GRADIENT}; raise privacy.epsilon, lower rounds, or admit more rows"
        )

    def start(self, basis: Tensors, counts: Sequence[int]) -> Tensors:
        noise, dimensions = self._size(basis, counts)
        # The more noise, and the finer the direction, the harder it is held towards zero.
        fineness = (np.arange(dimensions) / 32) ** 1.5
        penalty = _PRIOR * (noise * _clip(dimensions)) ** 2 * fineness
        return self._model(basis, np.zeros((outputs(self.plan), dimensions)), penalty)

    def ask(self, model: Tensors) -> Ask:
        return Ask({"gradient": model["coefficients"].shape}, _clip(model["coefficients"].size))

    def validate_published(self, basis: Tensors, model: Tensors) -> None:
        row_count, feature_count = self.public_rows(basis).shape
        unit_count = read_last_size(basis, "weights", MAX_UNITS)
        direction_count = read_last_size(basis, "whitening", MAX_DIRECTIONS)
        shapes = list_layer_shapes(feature_count, unit_count, direction_count)
        shapes["public"] = row_count, feature_count
        check_tensors(basis, shapes | {"public_mapped": (row_count, direction_count + 1)})
        size = read_last_size(model, "coefficients", direction_count + 1)
        shapes = {
            "coefficients": self.get_shape(size),
            "penalty": (size,),
            "preconditioner": self.get_shape(size, size),
            "soft_labels": self.get_shape(row_count),
        }
        check_tensors(model, shapes)

    def learner(self, basis: Tensors, rows: Rows) -> Learner:
        return self._learner(cache(partial(apply_feature_map, basis, rows.features)), rows.labels)

    def learners(self, basis: Tensors, rows: Rows) -> Callable[[Array], Learner]:
        mapped = apply_feature_map(basis, rows.features, basis["public_mapped"].shape[1])
        return lambda part: self._learner(
            cache(lambda size: mapped[part, :size]), rows.labels[part]
        )

    def _learner(self, mapped: Callable[[int], Array], targets: Array) -> Learner:
        def gradient(model: Tensors, turn: Turn) -> Tensors:
            coefficients, preconditioners = _by_output(model)
            clip, total = self.ask(model).clip, np.zeros(coefficients.shape)
            if [*total.shape[:-1]] != [outputs(self.plan)]:  # Or the rows would decide what fails.
                raise ValueError("the model has other outputs than the plan")
            labels, step = targets.reshape(-1, len(total)), _CHUNK_ROWS // len(total)
            for start in range(0, len(labels), step):
                chunk = slice(start, start + step)
                features = mapped(coefficients.shape[1])[chunk].astype(np.float64)
                errors = self._link(features @ coefficients.T) - labels[chunk]
                each = errors.T[:, :, None] * (features @ preconditioners)
                with np.errstate(over="ignore", invalid="ignore"):
                    shares = clip_shares(np.sqrt(np.vecdot(each, each).sum(axis=0)), clip)
                total += shares[shares > 0] @ each[:, shares > 0]
            return {"gradient": self.shaped(total)}

        return gradient

    def apply(self, basis: Tensors, model: Tensors, aggregate: Tensors, step: int) -> Tensors:
        return self._model(basis, self.stepped(basis, model, aggregate, step)[0], model["penalty"])

    def harms(
        self, basis: Tensors, model: Tensors, aggregate: Tensors, step: int, reference: Rows | None
    ) -> dict[Harm, Tensors]:
        coefficients, response = self.stepped(basis, model, aggregate, step)
        features = _public(basis, coefficients)
        p = self._link(logits := coefficients @ features.T)
        ways: dict[Harm, Array] = {"opposes": -(self._curvature(p) * logits) @ features}
        ways["hides"] = ways["opposes"] if self.regression else -(p**2) @ features
        if self.plan.task == "binary":
            ways["flags"] = self._curvature(p) @ features
        if reference:
            mapped = apply_feature_map(basis, reference.features, coefficients.shape[1])
            ways["reference"] = (self._link(coefficients @ mapped.T) - reference.labels.T) @ mapped
        return {h: {"gradient": self.shaped(np.vecmat(way, response))} for h, way in ways.items()}

    def examiner(self, basis: Tensors, rows: Rows) -> Prober:
        return _Examiner(self, basis, rows)

    def prober(self, basis: Tensors, rows: Rows) -> Prober:
        return self.examiner(basis, rows)

    def gradient_size(self, model: Tensors) -> int:
        return model["coefficients"].size

    def lesson(self, basis: Tensors, model: Tensors, own: Contribution) -> Tensors:
        labels = np.atleast_2d(model["soft_labels"])[0]
        calm = labels <= (np.median(labels) if self.plan.task == "binary" else np.inf)
        usual = usual_row(basis["public"][calm])
        layer = {name: tensor for name, tensor in basis.items() if name != "public_mapped"}
        return (
            layer
            | {name: model[name] for name in ("coefficients", "soft_labels")}
            | {"usual": usual}
        )

    def teacher(self, lesson: Tensors, output: int) -> Shallow:
        coefficients = np.atleast_2d(lesson["coefficients"])[output]
        return Shallow.on_map(lesson, coefficients, logistic=not self.regression)

    def _size(self, basis: Tensors, counts: Sequence[int]) -> tuple[float, int]:
        """One output's noise, and as many directions as it lets the members' rows tell apart."""
        noise = self.aggregate_noise(counts) * math.sqrt(outputs(self.plan))
        available: int = basis["public_mapped"].shape[1]
        affordable = int(_DIMENSIONS_AT_UNIT_NOISE / math.sqrt(noise)) if noise else available
        return noise, min(available, max(2, affordable))

    def _link(self, logits: Array) -> Array:
        return logits if self.regression else np.asarray(expit(logits))

    def _curvature(self, p: Array) -> Array:
        return np.ones_like(p) if self.regression else p * (1 - p)

    def _hessians(self, basis: Tensors, coefficients: Array) -> Array:
        features = _public(basis, coefficients)
        curvatures = self._curvature(self._link(coefficients @ features.T))
        hessians = np.array([(features.T * each) @ features for each in curvatures])
        return np.asarray(hessians / len(features) + _RIDGE * np.eye(features.shape[1]))

    def stepped(
        self, basis: Tensors, model: Tensors, aggregate: Tensors, step: int
    ) -> tuple[Array, Array]:
        """The next coefficients, and their derivative with respect to the aggregate."""
        (coefficients, preconditioners), penalty = _by_output(model), model["penalty"]
        hessians = self._hessians(basis, coefficients)
        pulls = np.dstack([hessians @ preconditioners, penalty * coefficients])
        # Shorter steps in the second half average the noise away.
        length = _STEP if step < self.plan.rounds / 2 else _STEP / 2
        newton = -length * np.linalg.solve(hessians + np.diag(penalty), pulls)
        response, gradients = newton[:, :, :-1], np.atleast_2d(aggregate["gradient"])
        return coefficients + np.matvec(response, gradients) + newton[:, :, -1], response

    def _model(self, basis: Tensors, coefficients: Array, penalty: Array) -> Tensors:
        curvature, directions = np.linalg.eigh(self._hessians(basis, coefficients))
        return {
            "coefficients": self.shaped(coefficients),
            "penalty": penalty,
            "preconditioner": self.shaped(
                (directions / np.sqrt(curvature)[:, None]) @ directions.mT
            ),
            "soft_labels": self.shaped(self._link(coefficients @ _public(basis, coefficients).T)),
        }


class _Examiner:
    def __init__(self, method: Teacher, basis: Tensors, rows: Rows) -> None:
        self._method, self._basis, self._learner = method, basis, method.learner(basis, rows)
        self._mapped = cache(
            lambda size: apply_feature_map(basis, rows.features, size).astype(float)
        )

    def logits(self, model: Tensors) -> Array:
        return self._finished(self._linear(_by_output(model)[0]))

    def gradient(self, model: Tensors) -> Array:
        return self._learner(model, Turn())["gradient"].ravel() / self._method.ask(model).clip

    def blends(self, model: Tensors, updates: Sequence[Tensors], step: int) -> Blends:
        """The step is linear in the aggregate, so a blend's logits are a blend of the members'."""
        nothing = {"gradient": np.zeros_like(model["coefficients"])}
        start, response = self._method.stepped(self._basis, model, nothing, step)
        moves = (np.matvec(response, np.atleast_2d(update["gradient"])) for update in updates)
        each = np.array([self._linear(start + move) for move in moves])
        return lambda shares: self._finished(np.tensordot(shares, each, 1))

    def _linear(self, coefficients: Array) -> Array:
        return np.asarray(self._mapped(coefficients.shape[1]) @ coefficients.T)

    def _finished(self, linear: Array) -> Array:
        several = self._method.plan.task == "multiclass"
        return np.asarray(log_expit(linear)) if several else linear[..., 0]


def _clip(values: int) -> float:
    return _CLIP_PER_ROOT_DIMENSION * math.sqrt(values)


def _public(basis: Tensors, coefficients: Array) -> Array:
    return basis["public_mapped"][:, : coefficients.shape[1]].astype(np.float64)


def _by_output(model: Tensors) -> tuple[Array, Array]:
    coefficients = np.atleast_2d(model["coefficients"])
    return coefficients, model["preconditioner"].reshape(*coefficients.shape, -1)
