"""Fixed features of images, from public ones alone, for a head to learn on (Coates et al. 2011)."""

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor
from torch.nn import functional

from fedbus.errors import InputError
from fedbus.tensors import Array, Tensors

DIRECTIONS = 256
_SIDE, _STRIDE, _FILTERS, _GRID = 6, 2, 64, 3
_POOLED_SIZE = 2 * _FILTERS * _GRID**2
_AT_ONCE = 64
_MOST_PUBLIC = 3000

Shape = tuple[int, int, int]


def fit_patches(public: Array, shape: Shape, seed: int) -> Tensors:
    """Filters that are whitened public patches, and the top directions of their responses."""
    if min(shape[:2]) < _SIDE or len(public) < 20:
        raise InputError(f"a head needs 20 public images, of {_SIDE} pixels or more each way")
    random = np.random.default_rng(seed)
    public = public[random.permutation(len(public))[:_MOST_PUBLIC]]
    patches = _patches(public[:300], shape).flatten(0, 2).double().numpy()
    energy, directions = np.linalg.eigh(np.cov(patches.T))
    zca = (directions / np.sqrt(energy + 0.1)) @ directions.T
    lively = np.square(patches).sum(axis=1) + 1e-9
    chosen = patches[random.choice(len(patches), _FILTERS, p=lively / lively.sum())] @ zca
    filters = zca @ (chosen / (np.linalg.norm(chosen, axis=1, keepdims=True) + 1e-9)).T
    pooled = _pooled(filters.astype(np.float32), public, shape).astype(np.float64)
    energy, directions = np.linalg.eigh(np.cov(pooled.T))
    energy, directions = energy[-DIRECTIONS:].clip(1e-12), directions[:, -DIRECTIONS:]
    found = {
        "filters": filters,
        "centre": pooled.mean(axis=0),
        "whitening": directions / np.sqrt(energy + energy.mean()),  # The faint stay faint.
    }
    return {name: tensor.astype(np.float32) for name, tensor in found.items()}


def list_patch_shapes(shape: Shape) -> dict[str, tuple[int, ...]]:
    """Of the tensors that `fit_patches` returns."""
    return {
        "filters": (shape[2] * _SIDE**2, _FILTERS),
        "centre": (_POOLED_SIZE,),
        "whitening": (_POOLED_SIZE, DIRECTIONS),
    }


def patch_features(basis: Tensors, images: Array, shape: Shape, dtype: DTypeLike) -> Array:
    centred = _pooled(basis["filters"].astype(dtype), images, shape) - basis["centre"].ravel()
    found: Array = centred @ basis["whitening"]
    return found


def _pooled(filters: Array, images: Array, shape: Shape) -> Array:
    found = np.empty((len(images), _POOLED_SIZE), filters.dtype)
    weights = torch.tensor(filters)
    for start in range(0, len(images), _AT_ONCE):
        chunk = slice(start, start + _AT_ONCE)
        responses = (_patches(images[chunk], shape, weights.dtype) @ weights).movedim(3, 1)
        sides = [(side - 0.5).relu_() for side in (responses, -responses)]
        means = [functional.adaptive_avg_pool2d(side, _GRID).flatten(1) for side in sides]
        found[chunk] = torch.cat(means, dim=1).sqrt_()
    return found


def _patches(images: Array, shape: Shape, dtype: torch.dtype = torch.float32) -> Tensor:
    """By image, row and column, each with its brightness and contrast taken out."""
    pixels = torch.tensor(images, dtype=dtype).view(-1, *shape)
    patches = pixels.unfold(1, _SIDE, _STRIDE).unfold(2, _SIDE, _STRIDE).flatten(3)
    return functional.layer_norm(patches, patches.shape[3:], eps=10)
