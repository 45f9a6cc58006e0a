"""A member's own trees: a random forest, XGBoost and LightGBM, blended 0.25, 0.5 and 0.25."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fedbus.data.rows import Rows
from fedbus.models.effects import LeafEffects, as_probabilities
from fedbus.tensors import Array

if TYPE_CHECKING:
    import lightgbm
    import xgboost

TREES = 100
_BINS = 127
_MIN_SAMPLED_COLUMNS = 6  # A tree that sees too few cannot learn how they interact.
_LIGHTGBM = {"objective": "cross_entropy", "num_leaves": 15}
_XGBOOST = {"objective": "binary:logistic", "max_depth": 4, "eta": 0.1}
# LightGBM grows the forest too: it takes soft labels and empty cells, and saves without pickle.
_FOREST = {
    "boosting": "rf",
    "objective": "l2",
    "num_leaves": 31,
    "min_data_in_leaf": 3,
    "bagging_fraction": 0.632,
    "bagging_freq": 1,
}


@dataclass(frozen=True)
class Ensemble:
    forest: "lightgbm.Booster"
    xgboost: "xgboost.Booster"
    lightgbm: "lightgbm.Booster"
    regression: bool

    @classmethod
    def fit(
        cls, rows: Rows, weights: Array | None = None, *, regression: bool = False
    ) -> "Ensemble":
        """Labels may be probabilities. One thread each, so results do not vary with the cores."""
        import xgboost

        matrix = xgboost.DMatrix(rows.features, rows.labels, weight=weights, nthread=1)
        prior = float(np.average(rows.labels, weights=weights))
        settings = _XGBOOST | {"max_bin": _BINS, "nthread": 1, "base_score": prior}
        settings["colsample_bytree"] = _choose_fraction(rows, 0.5)
        forest = _FOREST | {"feature_fraction_bynode": _choose_fraction(rows, 0.3)}
        if regression:
            settings["objective"] = "reg:squarederror"
        else:
            settings["base_score"] = min(max(prior, 1e-3), 1 - 1e-3)
        return cls(
            _grow(forest if len(rows) > 1 else {"objective": "l2"}, rows, weights, TREES),
            xgboost.train(settings, matrix, TREES),
            _grow(_boosting(rows, regression), rows, weights, TREES),
            regression,
        )

    def scores(self, features: Array) -> Array:
        forest, boosted = (
            np.asarray(model.predict(features, num_threads=1))
            for model in (self.forest, self.lightgbm)
        )
        blend = 0.25 * forest + 0.5 * self.xgboost.inplace_predict(features) + 0.25 * boosted
        return np.asarray(blend) if self.regression else np.asarray(blend).clip(0, 1)

    def effects(self, features: Array) -> Array:
        import xgboost

        forest, boosted = self._leaf_effects
        matrix = xgboost.DMatrix(features, nthread=1)
        parts = self.xgboost.predict(matrix, pred_contribs=True, approx_contribs=True)
        own, other = parts[:, :-1].astype(np.float64), boosted(features)
        if not self.regression:
            own, other = as_probabilities(own, parts[:, -1]), as_probabilities(other, boosted.base)
        blend: Array = 0.25 * forest(features) + 0.5 * own + 0.25 * other
        return blend

    @cached_property
    def _leaf_effects(self) -> tuple[LeafEffects, LeafEffects]:
        return LeafEffects(self.forest, averaged=True), LeafEffects(self.lightgbm, averaged=False)

    def to_files(self) -> dict[str, bytes]:
        return {
            "forest.txt": self.forest.model_to_string().encode(),
            "xgboost.ubj": bytes(self.xgboost.save_raw("ubj")),
            "lightgbm.txt": self.lightgbm.model_to_string().encode(),
        }

    @classmethod
    def from_files(cls, files: dict[str, bytes], regression: bool) -> "Ensemble":
        import lightgbm
        import xgboost

        return cls(
            lightgbm.Booster(model_str=files["forest.txt"].decode()),
            xgboost.Booster({"nthread": 1}, model_file=bytearray(files["xgboost.ubj"])),
            lightgbm.Booster(model_str=files["lightgbm.txt"].decode()),
            regression,
        )


def quick_scores(rows: Rows, features: Array, *, regression: bool = False) -> Array:
    """Scores from a cheap stand-in for the ensemble, where many fits are needed."""
    trees = _grow(_boosting(rows, regression), rows, None, TREES // 2)
    return np.asarray(trees.predict(features, num_threads=1))


def _boosting(rows: Rows, regression: bool) -> dict[str, Any]:
    settings = _LIGHTGBM | {"feature_fraction": _choose_fraction(rows, 0.5)}
    return settings | {"objective": "l2"} if regression else settings


def _choose_fraction(rows: Rows, usual: float) -> float:
    return float(min(1, max(usual, _MIN_SAMPLED_COLUMNS / rows.features.shape[1])))


def _grow(
    settings: dict[str, Any], rows: Rows, weights: Array | None, trees: int
) -> "lightgbm.Booster":
    import lightgbm

    fixed = {"max_bin": _BINS, "num_threads": 1, "force_col_wise": True, "verbose": -1}
    data = lightgbm.Dataset(rows.features, rows.labels, weight=weights)
    return lightgbm.train(settings | fixed, data, trees)
