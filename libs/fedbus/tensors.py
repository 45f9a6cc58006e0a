"""Named arrays, and their one form as bytes."""

import json
from collections.abc import Iterator, Mapping
from math import inf, prod
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

Array = NDArray[Any]
Tensors = dict[str, Array]

MAX_HEADER_BYTES = 1 << 20
_BLOCK = 1 << 17
_FLOATS = {"F32": "<f4", "F64": "<f8"}
# The rest are for packed and masked updates.
_TYPES = _FLOATS | {"F16": "<f2", "I8": "i1", "U8": "u1", "U32": "<u4", "U64": "<u8"}


def to_bytes(tensors: Tensors) -> bytes:
    return safetensors.numpy.save(_contiguous(tensors))


def to_file(tensors: Tensors, path: Path) -> None:
    try:
        safetensors.numpy.save_file(_contiguous(tensors), path)
    except SafetensorError as error:  # It reports a full disk as its own fault.
        raise OSError(f"cannot write {path}: {error}") from error


def _contiguous(tensors: Tensors) -> Tensors:
    # safetensors writes an array's memory as it lies, whatever its strides.
    return {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}


class TensorFile:
    """Tensors on disk."""

    def __init__(self, path: Path) -> None:
        """Raises ValueError unless the file is safetensors."""
        self._path = path
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            if length > MAX_HEADER_BYTES:
                raise ValueError("its header is too long")
            try:
                with safe_open(path, "numpy") as checked:
                    names = sorted(checked.keys())
            except SafetensorError as error:
                raise ValueError(str(error)) from error
            header = json.loads(file.read(length))
        self._start = 8 + length
        self._entries = {name: header[name] for name in names}
        self.shapes = {name: tuple(entry["shape"]) for name, entry in self._entries.items()}
        self.floating = all(entry["dtype"] in _FLOATS for entry in self._entries.values())

    def mapped(self) -> Tensors:
        """Without a copy. Changing them does not change the file."""
        if any(entry["dtype"] not in _TYPES for entry in self._entries.values()):
            raise ValueError("its tensors are of a type that is never used")
        data = np.memmap(self._path, mode="c", offset=self._start).view(np.ndarray)
        return {
            name: data[slice(*entry["data_offsets"])]
            .view(_TYPES[entry["dtype"]])
            .reshape(entry["shape"])
            for name, entry in self._entries.items()
        }

    def blocks(self) -> Iterator[Array]:
        """The values in `flatten`'s order, a few at a time, so that their size costs no memory."""
        with self._path.open("rb") as file:
            for name, entry in self._entries.items():
                file.seek(self._start + entry["data_offsets"][0])
                for left in range(prod(self.shapes[name]), 0, -_BLOCK):
                    block = np.fromfile(file, _FLOATS[entry["dtype"]], min(left, _BLOCK))
                    yield block.astype(np.float64, copy=False)


def in_blocks(tensors: Tensors) -> Iterator[Array]:
    """As `TensorFile.blocks` would give them."""
    for values in (tensors[name].ravel() for name in sorted(tensors)):
        for start in range(0, len(values), _BLOCK):
            yield values[start : start + _BLOCK].astype(np.float64)


def flatten(tensors: Tensors) -> Array:
    parts = [tensors[name].ravel() for name in sorted(tensors)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def unflatten(vector: Array, shapes: Mapping[str, tuple[int, ...]]) -> Tensors:
    names = sorted(shapes)
    parts = np.split(vector, np.cumsum([prod(shapes[name]) for name in names])[:-1])
    return {name: part.reshape(shapes[name]) for name, part in zip(names, parts, strict=True)}


def norm(vector: Array) -> float:
    """The length, which does not overflow merely because the squares would."""
    with np.errstate(over="ignore", invalid="ignore"):
        if (length := float(np.linalg.norm(vector))) != inf:
            return length
        peak = np.abs(vector).max()
        return float(peak) * float(np.linalg.norm(vector / peak))


def cosine(dot: float, length_a: float, length_b: float) -> float | None:
    """None where either is too short to have a direction."""
    if min(length_a, length_b) <= 1e-10:
        return None
    return max(-1.0, min(1.0, dot / length_a / length_b))
