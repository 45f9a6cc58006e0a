"""Images from an .npz file, as a table with one in each row of its `image` column."""

import math
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Literal
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
from numpy.lib import format as npy

from fedbus.data.formats import TableFormat
from fedbus.data.limits import check_memory
from fedbus.data.table import Table
from fedbus.errors import InputError, listed
from fedbus.tensors import Array

IMAGE = "image"
Part = Literal["train", "test"]


def is_npz(source: object) -> bool:
    return isinstance(source, str | PathLike) and Path(source).suffix.lower() == ".npz"


def has_test_part(path: Path) -> bool:
    return "x_test" in _arrays(path, lambda name: False)


def read_images(path: Path, part: Part, format: TableFormat) -> Table:
    """`x_PART`, or else `x`, with each array named likewise, such as `y` or `writer`, beside it."""
    names = _arrays(path, lambda name: False)
    suffix = f"_{part}" if f"x_{part}" in names else ""
    if f"x{suffix}" not in names:
        raise InputError(f"{path} has no array 'x_{part}' or 'x'; it has {listed(names)}")
    arrays = _arrays(path, lambda name: name.endswith(suffix))
    images = _order_axes(path, arrays[f"x{suffix}"])
    if images.dtype != np.uint8:
        scale = format.pixel_scale or _choose_scale(path, images)
        images = np.nan_to_num(images * scale).clip(0, 255).round().astype(np.uint8)
        format = format.model_copy(update={"pixel_scale": scale})
    columns = {name: values for name, values in arrays.items() if values.shape == (len(images),)}
    columns |= {name.removesuffix(suffix): values for name, values in columns.items()}
    if "y" in columns:
        columns["label"] = columns["y"]
    frame = pd.DataFrame(columns | {IMAGE: pd.Series(list(images), dtype=object)})
    return Table(str(path), frame, format)


def image_shape(table: Table) -> tuple[int, ...] | None:
    first = table.cells(IMAGE).iloc[0] if table.has(IMAGE) and len(table) else None
    return first.shape if isinstance(first, np.ndarray) else None


def flattened(table: Table, shape: tuple[int, ...]) -> Array:
    if len(table) and (found := image_shape(table)) != shape:
        raise InputError(f"{table.name} must hold images of shape {shape}, not {found}")
    return np.array(table.cells(IMAGE).tolist(), np.uint8).reshape(len(table), int(np.prod(shape)))


def _arrays(path: Path, wanted: Callable[[str], bool]) -> dict[str, Array]:
    """By name in lower case. Those that are not wanted are left empty, and so never unpacked."""
    try:
        with np.load(path) as file:  # It refuses pickles.
            check_memory(str(path), sum(part.file_size for part in file.zip.infolist()))
            for name in filter(lambda name: wanted(name.lower()), file.files):
                _check_length(file.zip, f"{name}.npy")
            return {
                n.lower(): file[n] if wanted(n.lower()) else np.empty((0, 0)) for n in file.files
            }
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, EOFError, BadZipFile) as error:
        raise InputError(f"{path} is not an .npz file of plain arrays") from error


def _check_length(archive: ZipFile, name: str) -> None:
    """NumPy allocates what an array's header declares, before it reads the values."""
    with archive.open(name) as file:
        major, _ = npy.read_magic(file)
        read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > archive.getinfo(name).file_size:
        raise InputError(f"{archive.filename} is truncated: {name} declares the shape {shape}")


def _order_axes(path: Path, x: Array) -> Array:
    """By height, width and channel."""
    x = x[..., None] if x.ndim == 3 else x
    if x.ndim == 4 and x.shape[1] <= 4 < x.shape[3]:
        x = x.transpose(0, 2, 3, 1)
    if x.ndim != 4 or x.shape[3] > 4 or not x.size or x.dtype.kind not in "uif":
        raise InputError(f"{path} must hold images by height, width and channel, not {x.shape}")
    return x


def _choose_scale(path: Path, images: Array) -> float:
    """One more image can make it raise, but cannot change the result."""
    peaks = images.reshape(len(images), -1).max(axis=1)
    if not 0 <= images.min() <= peaks.max() <= 255:
        raise InputError(f"{path} must hold pixels from 0 to 255, or as floats from 0 to 1")
    if images.dtype.kind != "f" or (peaks > 1).mean() > 0.5:
        return 1.0
    if peaks.max() > 1:
        raise InputError(
            f"{path}: image {peaks.argmax()} has a pixel of {peaks.max():g}, where most images "
            "lie from 0 to 1; clip the pixels, or save them as uint8"
        )
    return 255.0
