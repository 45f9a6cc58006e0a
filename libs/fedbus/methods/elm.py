"""`elm`: a shared random hidden layer, one round of sums, and one solve at each member."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
import safetensors.numpy
from scipy.linalg.blas import dsyrk

from fedbus.data.rows import Rows, feature_count
from fedbus.data.tasks import outputs
from fedbus.methods.examiner import Blends, Examiner
from fedbus.methods.method import Ask, Contribution, Learner, Method, Turn
from fedbus.methods.validation import check_tensors, list_layer_shapes, read_last_size
from fedbus.models.feature_map import MAX_DIRECTIONS, apply_feature_map, random_layer, whitening
from fedbus.models.gram import packed, positive, unpacked
from fedbus.models.predictor import Files, Predictor
from fedbus.models.ranks import usual_row
from fedbus.models.ridge import Sums, best_solution
from fedbus.models.shallow import Shallow
from fedbus.privacy.clipping import clip_shares
from fedbus.tensors import Array, Tensors, norm, to_bytes
from fedbus_schemas.plan import Plan

_STEEPNESS = 1.0
_CLIP = 1.5  # In a private job, where a row's hidden values have a length near 1.
_UNCLIPPED = 1e9
_COARSE = 8
_TAPER = 0.75
_TARGET_WEIGHT = 1.0
_DIMENSIONS_AT_UNIT_NOISE = 2.0
_MOST_WHITENED_NEURONS = 2000
_CHUNK_ROWS = 2048
_MOST_ROWS_TO_JUDGE_BY = 1500
_SLOPE = 6.0  # From a fitted value between 0 and 1 to a logit.
_MOST_EXAMINED = 128
_EXAMINING_RIDGE, _PRIVATE_EXAMINING_RIDGE = 0.001, 0.03
_SOLUTION = "solution.safetensors"


class Elm(Method):
    sums_rows = True
    released = (
        "sums over all of the rows of products of random features, with each other and with the "
        "label. Each row's part is capped, and noise is added."
    )

    @classmethod
    def defaults(cls, plan: Plan) -> dict[str, object]:
        # Only the uncapped mean adds the members' sums up to those of the pooled rows.
        return {"rounds": 1, "rule": "mean", "weight_cap": 1}

    @property
    def _private(self) -> bool:
        return self.plan.privacy.unit != "off"

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        own = self.plan.elm
        if self.plan.rounds != 1:
            yield "elm has one round; set rounds=1"
        if self._private and (own.hidden_noise or own.label_noise or own.decoys):
            yield (
                "elm.hidden_noise, label_noise and decoys are not privacy, and would undo the "
                "bound on a row; they need privacy.unit=off"
            )
        if self._private and own.neurons > _MOST_WHITENED_NEURONS:
            yield f"a private elm has at most {_MOST_WHITENED_NEURONS} neurons"

    def prepare(self, given: Tensors) -> Tensors:
        public = self.public_rows(given)
        layer = random_layer(public, self.plan.seed, self.plan.elm.neurons, None, _STEEPNESS)
        layer["usual"] = usual_row(public)
        # Noise on so many sums would swamp them. It takes only the public rows' top directions.
        return layer | whitening(layer, public) if self._private else layer

    def drowning(self, basis: Tensors, counts: Sequence[int]) -> str | None:
        if not self._private or self._affordable(counts) >= 2:
            return None
        return (
            f"a noise multiplier of {self.schedule.noise_multiplier:.3g} over at most "
            f"{sum(counts)} rows leaves no feature above the noise; raise privacy.epsilon, or "
            "admit more rows"
        )

    def start(self, basis: Tensors, counts: Sequence[int]) -> Tensors:
        size = 1 + sum(basis["weights"].shape)
        if self._private:
            size = min(max(2, self._affordable(counts)), 1 + basis["whitening"].shape[1])
        return {"size": np.array([float(size)]), "rows": np.array([float(sum(counts))])}

    def ask(self, model: Tensors) -> Ask:
        size = int(model["size"][0])
        shapes = {"gram": (size * (size + 1) // 2,), "moments": (size, outputs(self.plan))}
        return Ask(shapes, _CLIP if self._private else _UNCLIPPED)

    def validate_published(self, basis: Tensors, model: Tensors) -> None:
        width, unit_count = feature_count(self.plan), self.plan.elm.neurons
        directions = read_last_size(basis, "whitening", MAX_DIRECTIONS) if self._private else None
        check_tensors(basis, list_layer_shapes(width, unit_count, directions) | {"usual": (width,)})
        sizes = range(2, directions + 2) if directions else [1 + width + unit_count]
        if model["size"].shape != (1,) or model["size"][0] not in sizes:
            raise ValueError(f"tensor 'size' must be one number from {sizes[0]} to {sizes[-1]}")
        sums = self.ask(model).shapes  # The model holds them once the round has closed.
        check_tensors(model, {"size": (1,), "rows": (1,)} | sums, () if "gram" in model else sums)

    def learner(self, basis: Tensors, rows: Rows) -> Learner:
        def statistic(model: Tensors, turn: Turn) -> Tensors:
            random = turn.noise.generator(turn.release)
            sums = self._sums(basis | model, self._disguised(rows, random), random, clipped=True)
            return {"gram": packed(sums.gram), "moments": _TARGET_WEIGHT * sums.moments}

        return statistic

    def apply(self, basis: Tensors, model: Tensors, aggregate: Tensors, step: int) -> Tensors:
        return model | aggregate

    def examiner(self, basis: Tensors, rows: Rows) -> Examiner:
        def hidden(size: int) -> Array:
            return self._hidden(basis | {"size": np.array([size])}, rows.features)

        return _Examiner(self.plan, cache(hidden))

    def lesson(self, basis: Tensors, model: Tensors, own: Contribution) -> Tensors:
        """The others' sums alone, or its own rows could not judge them fairly."""
        sums, rows = self._sums(basis | model, own.rows(), None, clipped=True), model["rows"][0]
        return (
            basis
            | model
            | {
                "gram": rows * (model["gram"] - own.weight * packed(sums.gram)),
                "moments": rows * (model["moments"] / _TARGET_WEIGHT - own.weight * sums.moments),
            }
        )

    def fit(self, rows: Rows, lesson: Tensors, *, alone: bool = False) -> Predictor:
        others = None if alone else Sums(unpacked(lesson["gram"]), lesson["moments"])
        if others and self._private:
            others = Sums(positive(others.gram), others.moments)
        judges = rows.take(np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS_TO_JUDGE_BY])
        solution = best_solution(
            self._sums(lesson, rows, None, clipped=False),
            others,
            self._hidden(lesson, judges.features),
            self._targets(judges),
            self.plan.elm.share,
            self.plan.elm.ridge,
        )
        found = {name: np.asarray(value) for name, value in vars(solution).items()}
        return self.restore({_SOLUTION: to_bytes(found)}, lesson)

    def restore(self, files: Files, lesson: Tensors) -> Predictor:
        solution = safetensors.numpy.load(files[_SOLUTION])
        coefficients = solution["coefficients"] * self._scale(lesson)[:, None]
        if logistic := self.plan.task != "regression":
            coefficients = coefficients * (_SLOPE / 2 if self.plan.task == "binary" else _SLOPE)
            coefficients[0] -= _SLOPE / 2 * (self.plan.task == "multiclass")
        return Predictor(
            [Shallow.on_map(lesson, c, logistic=logistic) for c in coefficients.T], files
        )

    def _affordable(self, counts: Sequence[int]) -> int:
        """k directions each hold 1/k of a row's length, and the noise on them grows as √k."""
        return int(_DIMENSIONS_AT_UNIT_NOISE * self.aggregate_noise(counts) ** (-2 / 3))

    def _scale(self, layer: Tensors) -> Array:
        """A private row has a length near 1, and the coarser directions get more of it."""
        size = int(layer["size"][0])
        if not self._private:
            return np.ones(size)
        scale = (1 + np.arange(size) / _COARSE) ** -_TAPER
        return np.asarray(scale / norm(scale))

    def _hidden(self, layer: Tensors, features: Array) -> Array:
        mapped = apply_feature_map(layer, features, int(layer["size"][0]))
        mapped *= self._scale(layer)
        return mapped

    def _targets(self, rows: Rows) -> Array:
        labels = rows.labels.reshape(len(rows), outputs(self.plan))
        return 2 * labels - 1 if self.plan.task == "binary" else labels

    def _sums(
        self, layer: Tensors, rows: Rows, random: np.random.Generator | None, *, clipped: bool
    ) -> Sums:
        size = int(layer["size"][0])
        gram, moments = np.zeros((size, size), order="F"), np.zeros((size, outputs(self.plan)))
        for start in range(0, len(rows), _CHUNK_ROWS):
            chunk = rows.take(np.arange(start, min(start + _CHUNK_ROWS, len(rows))))
            hidden, targets = self._hidden(layer, chunk.features), self._targets(chunk)
            if random and self.plan.elm.hidden_noise:
                hidden[:, 1:] += random.normal(0, self.plan.elm.hidden_noise, hidden[:, 1:].shape)
            if clipped and self._private:
                # Weighting a whole row, in both sums, still leaves a least-squares problem.
                squares = np.vecdot(hidden, hidden)
                both = squares + _TARGET_WEIGHT**2 * np.vecdot(targets, targets)
                roots = np.sqrt(clip_shares(np.sqrt(squares * both), _CLIP))[:, None]
                hidden, targets = np.nan_to_num(hidden * roots), np.nan_to_num(targets * roots)
            gram = dsyrk(1.0, hidden.T, 1.0, gram, overwrite_c=True)  # The upper triangle.
            moments += hidden.T @ targets
        return Sums(gram + np.triu(gram, 1).T, moments)

    def _disguised(self, rows: Rows, random: np.random.Generator) -> Rows:
        """Neither of these is privacy, and neither is counted as such."""
        own = self.plan.elm
        if not (len(rows) and (own.label_noise or own.decoys)):
            return rows

        def invented(count: int) -> Array:
            if self.plan.task == "regression":
                return random.normal(rows.labels.mean(), rows.labels.std(), count)
            return rows.labels[random.integers(len(rows), size=count)]

        labels, replaced = rows.labels.copy(), random.random(len(rows)) < own.label_noise
        labels[replaced] = invented(int(replaced.sum()))
        places = random.integers(
            len(rows), size=(round(own.decoys * len(rows)), rows.features.shape[1])
        )
        decoys = Rows(np.take_along_axis(rows.features, places, axis=0), invented(len(places)))
        return Rows.pooled([Rows(rows.features, labels), decoys])


class _Examiner:
    """The shared model is the ridge solution. Blends use few features, so many can be solved."""

    def __init__(self, plan: Plan, hidden: Callable[[int], Array]) -> None:
        self._plan, self._hidden = plan, hidden

    def logits(self, model: Tensors) -> Array:
        size = int(model["size"][0])
        if "gram" not in model:
            shape = (outputs(self._plan),) * (self._plan.task == "multiclass")
            return np.zeros((len(self._hidden(size)), *shape))
        return np.asarray(self._solver(size, np.arange(size), [model])(np.ones((1, 1)))[0])

    def blends(self, model: Tensors, updates: Sequence[Tensors], step: int) -> Blends:
        size = int(model["size"][0])
        kept = np.arange(min(size, _MOST_EXAMINED))  # Whitened directions come best first.
        if self._plan.privacy.unit == "off":  # Each unit reads every column, and they come last.
            kept[1:] += size - len(kept)
        return self._solver(size, kept, updates)

    def _solver(self, size: int, kept: Array, updates: Sequence[Tensors]) -> Blends:
        task, private = self._plan.task, self._plan.privacy.unit != "off"
        grams = np.array([unpacked(update["gram"], kept) for update in updates])
        if private or len(kept) <= _MOST_EXAMINED:  # Without noise, only a cheat's needs it.
            grams = np.array([*map(positive, grams)])
        ridge = _PRIVATE_EXAMINING_RIDGE if private else _EXAMINING_RIDGE
        ridges = ridge * np.abs(np.trace(grams, axis1=1, axis2=2)) / len(kept) + 1e-12
        grams += ridges[:, None, None] * np.eye(len(kept))
        moments = np.array([update["moments"][kept] for update in updates]) / _TARGET_WEIGHT
        hidden = self._hidden(size)[:, kept]

        def solved(shares: Array) -> Array:
            sums = (np.tensordot(shares, each, 1) for each in (grams, moments))
            return np.asarray(hidden @ np.linalg.solve(*sums))

        def logits(shares: Array) -> Array:
            batches = np.split(shares, range(64, len(shares), 64))
            fitted: Array = np.concatenate([*map(solved, batches)])
            if task == "multiclass":
                return _SLOPE * fitted
            return fitted[..., 0] * (_SLOPE / 2 if task == "binary" else 1)

        return logits
