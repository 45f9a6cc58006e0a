"""A feature map fixed from the public rows alone, on which a linear model can learn privately."""

import numpy as np

from fedbus.errors import InputError
from fedbus.models.ranks import fit_ranks, ranked
from fedbus.tensors import Array, Tensors

MAX_UNITS = 1024
INPUTS_PER_UNIT = 3
MAX_DIRECTIONS = 256
_STEEPNESS = 2.0
_CHUNK_ROWS = 2048
_MAX_CHEAP_WIDTH = 2048


def fit_feature_map(public: Array, seed: int) -> Tensors:
    """Ranks, random tanh units on a few columns each, and the whitened top directions of both."""
    layer = random_layer(public, seed, min(MAX_UNITS, 3 * len(public)), INPUTS_PER_UNIT, _STEEPNESS)
    layer |= {name: layer[name].astype(np.float32) for name in ("weights", "biases")}
    return layer | whitening(layer, public)


def random_layer(
    public: Array, seed: int, units: int, inputs_per_unit: int | None, steepness: float
) -> Tensors:
    """With no number of inputs, each unit reads every column that varies."""
    random = np.random.default_rng(seed)
    tensors = fit_ranks(public)
    ranks = ranked(tensors, public)
    variances = ranks.var(axis=0)
    varying = int(np.sum(variances > 1e-12))
    if not varying:
        raise InputError("no column varies in the public rows")

    weights = np.zeros((len(variances), units))
    for unit in weights.T:
        inputs = np.flatnonzero(variances > 1e-12)
        if inputs_per_unit:
            odds = variances / variances.sum()
            inputs = random.choice(len(unit), min(inputs_per_unit, varying), replace=False, p=odds)
        unit[inputs] = random.normal(size=len(inputs))
    weights *= steepness / np.sqrt(variances @ weights**2)
    # Each unit turns at one of the public rows, so that none is spent on empty space.
    biases = -np.sum(ranks[random.integers(len(ranks), size=units)] * weights.T, axis=1)
    return tensors | {"weights": weights, "biases": biases}


def whitening(tensors: Tensors, public: Array) -> Tensors:
    expanded = _expanded(tensors, public).astype(np.float64)
    energy, directions = _decompose_covariance(expanded)
    # A direction that few public rows support would be whitened into noise.
    kept = min(MAX_DIRECTIONS, len(public) // 4, int(np.sum(energy > 1e-6 * energy[-1])))
    scaled = (directions[:, -kept:] / np.sqrt(energy[-kept:]))[:, ::-1]
    precision = tensors["weights"].dtype
    return {
        "centre": expanded.mean(axis=0).astype(precision),
        "whitening": scaled.astype(precision),
    }


def _decompose_covariance(values: Array) -> tuple[Array, Array]:
    """Ascending eigenvalues and their vectors, for wide values from the rows' Gram matrix."""
    if values.shape[1] <= max(len(values), _MAX_CHEAP_WIDTH):
        energy, directions = np.linalg.eigh(np.cov(values.T))
        return energy, directions
    centred = (values - values.mean(axis=0)) / np.sqrt(len(values) - 1)
    energy, by_row = np.linalg.eigh(centred @ centred.T)
    energy, by_row = energy[-MAX_DIRECTIONS:], by_row[:, -MAX_DIRECTIONS:]
    return energy, centred.T @ by_row / np.sqrt(energy.clip(1e-300))


def apply_feature_map(tensors: Tensors, features: Array, dimensions: int) -> Array:
    """A constant, then the top directions, or unwhitened every value. No row affects another."""
    mapped = np.ones((len(features), dimensions), tensors["weights"].dtype)
    for start in range(0, len(features), _CHUNK_ROWS):
        chunk = slice(start, start + _CHUNK_ROWS)
        values = _expanded(tensors, features[chunk])
        if "whitening" in tensors:
            directions = tensors["whitening"][:, : dimensions - 1]
            values = (values - tensors["centre"].ravel()) @ directions
        mapped[chunk, 1:] = values
    return mapped


def _expanded(tensors: Tensors, features: Array) -> Array:
    ranks = ranked(tensors, features).astype(tensors["weights"].dtype)
    return np.hstack([ranks, np.tanh(ranks @ tensors["weights"] + tensors["biases"].ravel())])
