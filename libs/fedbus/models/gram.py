"""A matrix of sums of products, as it travels and as it is solved."""

import math

import numpy as np

from fedbus.tensors import Array


def positive(gram: Array) -> Array:
    """Noise can make a sum of squares negative."""
    values, directions = np.linalg.eigh(gram)
    return np.asarray((directions * values.clip(0)) @ directions.T)


def packed(gram: Array) -> Array:
    """One triangle, as long as the whole matrix: each value off the diagonal counts twice."""
    scaled = gram * math.sqrt(2)
    np.fill_diagonal(scaled, gram.diagonal())
    triangle: Array = scaled[np.tri(len(gram), dtype=bool)]
    return triangle


def unpacked(triangle: Array, kept: Array | None = None) -> Array:
    """The whole matrix, or the part for those features."""
    kept = np.arange(math.isqrt(2 * len(triangle))) if kept is None else kept
    half, starts = np.zeros((len(kept), len(kept))), kept * (kept + 1) // 2
    for row, start in enumerate(starts):
        half[row, : row + 1] = triangle[start + kept[: row + 1]]
    gram = (half + half.T) / math.sqrt(2)
    np.fill_diagonal(gram, half.diagonal())
    return gram
