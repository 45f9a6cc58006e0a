"""Smaller updates. They are packed after the noise, so packing can cost no privacy."""

import math

import numpy as np

from fedbus.tensors import Array, Tensors, norm, unflatten
from fedbus_schemas.events import Terms

_BLOCK = 256  # Values that share a scale.
_VALUES = {"float16": np.float16, "int8": np.int8, "top-k": np.float16}


def packed_form(terms: Terms) -> dict[str, tuple[tuple[int, ...], np.dtype[np.generic]]]:
    """Each packed tensor's shape and type."""
    sent = terms.size
    form: dict[str, tuple[tuple[int, ...], np.dtype[np.generic]]] = {}
    if terms.compression == "top-k":
        sent = max(1, math.ceil(terms.keep * terms.size))
        form["places"] = (sent,), np.dtype(np.uint32)
    form["values"] = (sent,), np.dtype(_VALUES[terms.compression])
    form["scales"] = (-(-sent // _BLOCK),), np.dtype(np.float32)
    return form


def pack(terms: Terms, vector: Array, longest: float) -> Tensors:
    """Rounding must not make an honest update longer than verification allows."""
    packed, (count,) = {}, packed_form(terms)["values"][0]
    if terms.compression == "top-k":
        places = np.sort(np.argpartition(np.abs(vector), -count)[-count:])
        packed["places"], vector = places.astype(np.uint32), vector[places]
    scales = np.maximum.reduceat(np.abs(vector), np.arange(0, count, _BLOCK))
    scales = (scales / (127 if terms.compression == "int8" else 1)).astype(np.float32)
    spread = scales.repeat(_BLOCK)[:count]
    values = np.divide(vector, spread, out=np.zeros_like(vector), where=spread > 0)
    values = values.round().clip(-127, 127) if terms.compression == "int8" else values
    packed["values"] = values.astype(_VALUES[terms.compression])
    length = norm(packed["values"] * spread.astype(np.float64)) * (1 + 1e-5)
    return packed | {"scales": scales * np.float32(min(1, longest / (length or 1)))}


def unpack(terms: Terms, packed: Tensors) -> Tensors:
    """Raises ValueError, with a reason that may be logged, if it is not packed as planned."""
    if terms.compression == "none":
        return packed
    if {name: (t.shape, t.dtype) for name, t in packed.items()} != packed_form(terms):
        raise ValueError(f"its tensors are not packed as {terms.compression}")
    with np.errstate(over="ignore", invalid="ignore"):
        vector = packed["values"] * packed["scales"].repeat(_BLOCK)[: len(packed["values"])]
    if terms.compression == "top-k":
        places = packed["places"]
        if places[-1] >= terms.size or (places[1:] <= places[:-1]).any():
            raise ValueError("its places are out of order, or out of range")
        vector, values = np.zeros(terms.size, np.float32), vector
        vector[places] = values
    return unflatten(vector, terms.shapes)
