"""Bounding what one row, or one member, can do to a release."""

from typing import TYPE_CHECKING

import numpy as np

from fedbus.tensors import Array

if TYPE_CHECKING:
    from torch import Tensor


def clip_shares[T: (Array, "Tensor")](lengths: T, clip: float) -> T:
    """What to multiply each row by, so that it is no longer than `clip`: 0 if it is not finite."""
    if isinstance(lengths, np.ndarray):
        return np.where(np.isfinite(lengths), clip / np.maximum(lengths, clip), 0)
    return (lengths.clamp(min=clip).reciprocal() * clip).nan_to_num(0.0)


def clip_vector(vector: Array, clip: float) -> Array:
    """`vector` itself if it is no longer than `clip`, so that a large one is not copied."""
    with np.errstate(over="ignore", invalid="ignore"):
        length = np.sqrt(np.einsum("i,i->", vector, vector, dtype=np.float64))
    return vector if length <= clip else clipped_sum(vector[None], clip)


def clipped_sum(rows: Array, clip: float) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        shares = clip_shares(np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64)), clip)
    counted = slice(None) if shares.all() else shares > 0
    total: Array = shares[counted].astype(rows.dtype) @ rows[counted]
    return total
