"""Checks on the tensors that the operator publishes. None of them looks at a member's rows.

A clip bounds a row only under the shapes that a method expects: NumPy would broadcast others.
"""

from collections.abc import Collection, Mapping

import numpy as np

from fedbus.errors import listed
from fedbus.models.ranks import MAX_KNOTS
from fedbus.tensors import Tensors

Shapes = dict[str, tuple[int, ...]]

_MAY_HOLD_NAN = ("public", "usual")  # These are rows, whose cells may be empty.


def check_tensors(tensors: Tensors, shapes: Shapes, optional: Collection[str] = ()) -> None:
    """Raises ValueError unless `tensors` are finite floats with exactly these names and shapes."""
    if differing := (tensors.keys() ^ shapes.keys()) - set(optional):
        raise ValueError(f"tensor {listed(sorted(differing), 5)} is missing or unexpected")
    for name, tensor in tensors.items():
        if tensor.shape != shapes[name]:
            raise ValueError(f"tensor {name!r} has shape {tensor.shape[:8]}, not {shapes[name]}")
        if tensor.dtype not in (np.float32, np.float64):
            raise ValueError(f"tensor {name!r} has type {tensor.dtype}, not float32 or float64")
        if name not in _MAY_HOLD_NAN and not np.isfinite(tensor).all():
            raise ValueError(f"tensor {name!r} holds a NaN or an infinity")


def read_last_size(tensors: Mapping[str, np.ndarray], name: str, maximum: int) -> int:
    """The length of a tensor's last axis, where the operator may choose it."""
    size: int = tensors[name].shape[-1]
    if not 1 <= size <= maximum:
        raise ValueError(f"tensor {name!r} has a last axis of {size}, not from 1 to {maximum}")
    return size


def list_rank_shapes(feature_count: int) -> Shapes:
    return dict.fromkeys(("knots", "ranks"), (feature_count, MAX_KNOTS))


def list_layer_shapes(feature_count: int, unit_count: int, direction_count: int | None) -> Shapes:
    """Of a feature map. With no `direction_count` it is not whitened."""
    shapes = list_rank_shapes(feature_count)
    shapes |= {"weights": (feature_count, unit_count), "biases": (unit_count,)}
    if direction_count is None:
        return shapes
    size = feature_count + unit_count
    return shapes | {"centre": (size,), "whitening": (size, direction_count)}
