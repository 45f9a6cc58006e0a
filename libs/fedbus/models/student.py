"""The student: a member's trees, taught by the federation. It never leaves the member."""

from dataclasses import dataclass

import numpy as np

from fedbus.data.rows import Rows
from fedbus.models.ensemble import Ensemble, quick_scores
from fedbus.models.shallow import Shallow
from fedbus.tensors import Array

PUBLIC_ROW_WEIGHT = 0.3
MAX_TEACHER_SHARE = 0.5
_FOLDS = 4
_MOST_ROWS_TO_JUDGE_BY = 20_000
_SHARE_FILE = "teacher_share.txt"


@dataclass(frozen=True)
class Student:
    ensemble: Ensemble
    teacher: Shallow | None
    teacher_share: float

    @classmethod
    def fit(cls, rows: Rows, public: Rows, teacher: Shallow | None, regression: bool) -> "Student":
        """`public` has the federation's soft labels."""
        both = Rows.pooled([rows, public])
        if teacher is None:
            return cls(Ensemble.fit(both, regression=regression), None, 0.0)
        weights = np.r_[np.ones(len(rows)), np.full(len(public), PUBLIC_ROW_WEIGHT)]
        ensemble = Ensemble.fit(both, weights, regression=regression)
        return cls(ensemble, teacher, _teacher_share(rows, public, teacher))

    def scores(self, features: Array) -> Array:
        own = self.ensemble.scores(features)
        return own if self.teacher is None else self._blend(own, self.teacher.scores(features))

    def effects(self, features: Array) -> Array:
        own = self.ensemble.effects(features)
        return own if self.teacher is None else self._blend(own, self.teacher.effects(features))

    def to_files(self) -> dict[str, bytes]:
        return self.ensemble.to_files() | {_SHARE_FILE: repr(self.teacher_share).encode()}

    @classmethod
    def from_files(
        cls, files: dict[str, bytes], teacher: Shallow | None, regression: bool
    ) -> "Student":
        share = float(files[_SHARE_FILE])
        return cls(Ensemble.from_files(files, regression), teacher if share else None, share)

    def _blend(self, own: Array, taught: Array) -> Array:
        blend: Array = own + self.teacher_share * (taught - own)
        return blend


def _teacher_share(rows: Rows, public: Rows, teacher: Shallow) -> float:
    """How far to trust the teacher over the member's own trees.

    Where the two disagree on the member's rows, its labels say who is right. Any further
    disagreement on the public rows concerns cases that the member has not met, and there the
    teacher, which has, gets the benefit of the doubt.
    """
    if len(rows) < 10 * _FOLDS:
        return MAX_TEACHER_SHARE
    rows = rows.take(np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS_TO_JUDGE_BY])
    own, away = np.empty(len(rows)), 0.0
    for fold in range(_FOLDS):
        held = np.arange(len(rows)) % _FOLDS == fold
        asked = np.vstack([rows.features[held], public.features])
        scores = quick_scores(rows.take(~held), asked, regression=not teacher.logistic)
        own[held], on_public = np.split(scores, [held.sum()])
        away += np.mean((public.labels - on_public) ** 2) / _FOLDS

    gap = teacher.scores(rows.features) - own
    at_home = np.mean(gap**2) + 1e-12
    teacher_right = np.clip(np.mean((rows.labels - own) * gap) / at_home, 0, 1)
    trust = 1 - (1 - teacher_right) * at_home / max(at_home, away)
    # Steep, because the trees have already learned part of the teacher from the public rows.
    return min(MAX_TEACHER_SHARE, 1.6 * float(trust) ** 3)
