"""Effects: each value's part in its row's score. A row's add up to its score, less a constant."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit

from fedbus.tensors import Array

if TYPE_CHECKING:
    import lightgbm


class LeafEffects:
    """Each split on the way to a leaf credits its column with the change in the expected output.

    LightGBM's own attribution, TreeSHAP, is about fifty times slower.
    """

    def __init__(self, booster: "lightgbm.Booster", *, averaged: bool) -> None:
        from scipy.sparse import csr_array

        trees = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
        self._booster, self._leaves = booster, max(1, *map(_leaf_count, trees))
        table = np.zeros((len(trees), self._leaves, booster.num_feature()))
        for tree, leaves in zip(trees, table, strict=True):
            _descend(tree, np.zeros(booster.num_feature()), leaves)
        scale = 1 / len(trees) if averaged else 1
        self._table = csr_array(scale * table.reshape(-1, booster.num_feature()))
        self.base = scale * sum(map(_expected, trees))

    def __call__(self, features: Array) -> Array:
        from scipy.sparse import csr_array

        leaves = np.asarray(self._booster.predict(features, pred_leaf=True, num_threads=1))
        leaves = leaves.reshape(len(features), -1)
        reached = (leaves + self._leaves * np.arange(trees := leaves.shape[1])).ravel()
        chosen = csr_array(
            (np.ones(len(reached)), reached, np.arange(0, len(reached) + 1, trees)),
            (len(features), self._table.shape[0]),
        )
        effects: Array = (chosen @ self._table).toarray()
        return effects


def as_probabilities(effects: Array, base: Array | float) -> Array:
    """From parts of a change in the logit, from `base`, to parts of the change in the score."""
    change = effects.sum(axis=1)
    change += np.copysign(1e-9, change)
    base = np.asarray(base, np.float64)
    scaled: Array = effects * ((expit(base + change) - expit(base)) / change)[:, None]
    return scaled


def _children(node: dict[str, Any]) -> list[dict[str, Any]]:
    return [node[side] for side in ("left_child", "right_child") if side in node]


def _expected(node: dict[str, Any]) -> float:
    return float(node["internal_value" if _children(node) else "leaf_value"])


def _leaf_count(node: dict[str, Any]) -> int:
    return sum(map(_leaf_count, _children(node))) or 1


def _descend(node: dict[str, Any], so_far: Array, leaves: Array) -> None:
    if not _children(node):
        leaves[node.get("leaf_index", 0)] = so_far
    for child in _children(node):
        further = so_far.copy()
        further[node["split_feature"]] += _expected(child) - _expected(node)
        _descend(child, further, leaves)
