"""`soft-labels`: members' own ensembles vote on the public rows."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import logit

from fedbus.data.rows import Rows
from fedbus.data.tasks import outputs
from fedbus.methods.distilling import Distilling
from fedbus.methods.examiner import Blends, Examiner
from fedbus.methods.method import Ask, Learner, Turn
from fedbus.methods.validation import check_tensors
from fedbus.models.ensemble import Ensemble
from fedbus.models.ranks import nearest_rows
from fedbus.privacy.clipping import clipped_sum
from fedbus.rules.ballot import Harm
from fedbus.tensors import Array, Tensors

_SUREST = 0.99
_REACH = 0.5  # About how far a label has to move.


class SoftLabels(Distilling):
    sums_rows = False
    released = "your own model's scores for the public rows, capped, with noise added."

    def prepare(self, given: Tensors) -> Tensors:
        return {"public": self.public_rows(given)}

    def drowning(self, basis: Tensors, counts: Sequence[int]) -> str | None:
        clip = self.plan.clip
        # The clip may take several rounds to carry a label from 0.5 to 0 or 1, each with noise.
        stride = clip / math.sqrt(len(basis["public"]) * outputs(self.plan))
        steps = min(self.plan.rounds, math.ceil(_REACH / stride))
        signal = min(_REACH, steps * stride)
        noise = clip * self.aggregate_noise(counts) * math.sqrt(steps)
        if noise <= signal:
            return None
        return (
            f"clip {clip:g} gives σ = {clip * self.schedule.noise_multiplier:.4g} on labels in "
            f"[0, 1], and {noise:.3g} remains after averaging {len(counts)} members, against a "
            f"signal of at most {signal:.2g}; use method=teacher, many more members, or "
            "privacy.unit=off"
        )

    def start(self, basis: Tensors, counts: Sequence[int]) -> Tensors:
        labels = np.full((outputs(self.plan), len(basis["public"])), self._undecided)
        return {"soft_labels": self.shaped(labels)}

    def ask(self, model: Tensors) -> Ask:
        return Ask({"change": model["soft_labels"].shape}, self.plan.clip)

    def validate_published(self, basis: Tensors, model: Tensors) -> None:
        check_tensors(basis, {"public": (public := self.public_rows(basis)).shape})
        check_tensors(model, {"soft_labels": self.get_shape(len(public))})

    def learner(self, basis: Tensors, rows: Rows) -> Learner:
        def votes(output: int, labels: Array, agreed: Array) -> Array:
            # A value on its way from the start would drag the votes back there.
            decided = (labels != self._undecided) & (not self.regression)
            known = Rows.pooled([rows.output(output), Rows(basis["public"], agreed).take(decided)])
            if not len(known):  # Every row has spent its budget.
                return labels
            return Ensemble.fit(known, regression=self.regression).scores(basis["public"])

        def change(model: Tensors, turn: Turn) -> Tensors:
            labels = np.atleast_2d(model["soft_labels"])
            agreed = 1.0 * (labels == labels.max(axis=0) if len(labels) > 1 else labels > 0.5)
            wanted = np.array([*map(votes, range(len(labels)), labels, agreed)]) - labels
            clipped = clipped_sum(wanted.reshape(1, -1), self.plan.clip)
            return {"change": clipped.reshape(model["soft_labels"].shape)}

        return change

    def apply(self, basis: Tensors, model: Tensors, aggregate: Tensors, step: int) -> Tensors:
        labels = model["soft_labels"] + aggregate["change"]
        return {"soft_labels": labels if self.regression else labels.clip(0, 1)}

    def harms(
        self, basis: Tensors, model: Tensors, aggregate: Tensors, step: int, reference: Rows | None
    ) -> dict[Harm, Tensors]:
        labels = self.apply(basis, model, aggregate, step)["soft_labels"]
        ways: dict[Harm, Array] = {"opposes": self._undecided - labels}
        ways["hides"] = ways["opposes"] if self.regression else -(labels**2)
        if reference:  # Only public rows have labels, so the nearest stands in for each.
            nearest = nearest_rows(basis["public"], reference.features)
            ways["reference"] = np.zeros_like(labels)
            np.add.at(ways["reference"].T, nearest, labels.T[nearest] - reference.labels)
        return {harm: {"change": way} for harm, way in ways.items()}

    def examiner(self, basis: Tensors, rows: Rows) -> Examiner:
        shape = self.start(basis, [])["soft_labels"].shape
        return _Examiner(self.plan.task, shape, nearest_rows(basis["public"], rows.features))

    def teacher(self, lesson: Tensors, output: int) -> None:
        return None

    @property
    def _undecided(self) -> float:
        return 0.0 if self.regression else 1 / max(2, outputs(self.plan))


class _Examiner:
    """Only public rows have labels, so the nearest stands in for each row."""

    def __init__(self, task: str, shape: tuple[int, ...], nearest: Array) -> None:
        self._task, self._shape, self._nearest = task, shape, nearest

    def logits(self, model: Tensors) -> Array:
        # Too few labels must fail for any rows, or failing would tell where the rows lie.
        return self._finished(model["soft_labels"].reshape(self._shape).T[self._nearest])

    def blends(self, model: Tensors, updates: Sequence[Tensors], step: int) -> Blends:
        each = np.array([(model["soft_labels"] + u["change"]).T[self._nearest] for u in updates])
        return lambda shares: self._finished(np.tensordot(shares, each, 1))

    def _finished(self, labels: Array) -> Array:
        if self._task == "regression":
            return labels
        labels = labels.clip(1 - _SUREST, _SUREST)
        return np.asarray(logit(labels) if self._task == "binary" else np.log(labels))
