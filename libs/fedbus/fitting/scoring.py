"""Did joining help? Each member alone, each member federated, and all rows pooled."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from statistics import fmean

import numpy as np

from fedbus.data.rows import Rows, kinds_of
from fedbus.methods import Method
from fedbus.models.metrics import quality
from fedbus.models.predictor import Predictor
from fedbus.parallel import threads
from fedbus.tensors import Array, Tensors
from fedbus_schemas.types import Value

FOLDS = 3


class Scores(Value):
    alone: float | None = None
    federated: float | None = None
    pooled: float | None = None

    @classmethod
    def mean(cls, scores: Iterable["Scores"]) -> "Scores":
        every = [dict(score) for score in scores]
        known = {k: [s[k] for s in every if s[k] is not None] for k in cls.model_fields}
        return cls(**{kind: fmean(figures) for kind, figures in known.items() if figures})


@dataclass(frozen=True)
class Contenders:
    """By member, each model under its field of `Scores`. Members may share one."""

    method: Method
    models: dict[str, dict[str, Predictor]]

    @classmethod
    def fit(
        cls,
        method: Method,
        rows: Mapping[str, Rows],
        lessons: Mapping[str, Tensors],
        *,
        pooled: bool = True,
    ) -> "Contenders":
        first = next(iter(rows))
        if not method.fits_locally:  # Training it again, alone and pooled, would triple the job.
            fit = cache(lambda name: method.fit(rows[name], lessons[name]))
            return cls(
                method, {n: {"federated": fit(n if method.personal else first)} for n in rows}
            )
        with threads() as pool:
            common = {}
            if pooled:
                everyone = Rows.pooled(list(rows.values()))
                common["pooled"] = pool.submit(method.fit, everyone, lessons[first], alone=True)
            jobs = {
                name: {
                    "alone": pool.submit(method.fit, own, lessons[name], alone=True),
                    "federated": pool.submit(method.fit, own, lessons[name]),
                    **common,
                }
                for name, own in rows.items()
            }
        return cls(
            method, {n: {k: job.result() for k, job in own.items()} for n, own in jobs.items()}
        )

    def scores_on(self, rows: Rows) -> dict[str, Scores]:
        def score(model: Predictor) -> float | None:
            return quality(self.method.plan.task, rows.labels, model.scores(rows.features))

        distinct = {id(model): model for own in self.models.values() for model in own.values()}
        with threads() as pool:
            found = dict(zip(distinct, pool.map(score, distinct.values()), strict=True))
        return {
            name: Scores(**{kind: found[id(model)] for kind, model in own.items()})
            for name, own in self.models.items()
        }


def cross_validated(
    method: Method, rows: Mapping[str, Rows], lessons: Mapping[str, Tensors]
) -> dict[str, Scores]:
    """Each member's scores on its own rows, from models whose own part did not see those rows."""
    scores, task = dict.fromkeys(rows, Scores()), method.plan.task
    for name, own in held_out_predictions(method, rows, lessons).items():
        scores[name] = Scores(**{k: quality(task, rows[name].labels, p) for k, p in own.items()})
    return scores


def held_out_predictions(
    method: Method, rows: Mapping[str, Rows], lessons: Mapping[str, Tensors], *, pooled: bool = True
) -> dict[str, dict[str, Array]]:
    """By member and contender. It leaves out those with too few rows, or no model of their own."""
    folds = {name: _deal_folds(own.labels) for name, own in rows.items() if len(own) >= FOLDS}
    if not (folds and method.fits_locally):
        return {}
    found: dict[str, dict[str, Array]] = {name: {} for name in folds}
    for fold in range(FOLDS):
        rest = {name: rows[name].take(folds[name] != fold) for name in folds}
        for name, models in Contenders.fit(method, rest, lessons, pooled=pooled).models.items():
            own, held = rows[name], folds[name] == fold
            for kind, model in models.items():
                predictions = found[name].setdefault(kind, np.empty_like(own.labels))
                predictions[held] = model.scores(own.features[held])
    return found


def _deal_folds(labels: Array) -> Array:
    """Random, with each class, or the range of targets, spread evenly."""
    kinds = kinds_of(labels)
    order = np.lexsort((np.random.default_rng(0).random(len(kinds)), kinds))
    folds: Array = np.argsort(order) % FOLDS
    return folds
