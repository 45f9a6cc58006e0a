"""The Q network that all members share, in numpy, so that selection needs no torch."""

from itertools import pairwise

import numpy as np

from fedbus.tensors import Array

_WIDTHS = (5, 64, 64, 2)
_RATE, _DECAY = 1e-4, 1e-4


def first_weights(random: np.random.Generator) -> Array:
    """Its last layer is zero, so it says nothing until it has learned."""
    weights = np.zeros(sum((before + 1) * after for before, after in pairwise(_WIDTHS)))
    for matrix, _ in _layers(weights)[:-1]:
        matrix[:] = random.normal(0, (2 / len(matrix)) ** 0.5, matrix.shape)
    return weights


def forward(weights: Array, observations: Array) -> list[Array]:
    """Each layer's input, and last Q(skip) and Q(select) for each row."""
    values = [observations]
    for depth, (matrix, bias) in enumerate(_layers(weights), 2):
        found = values[-1] @ matrix + bias
        values.append(found if depth == len(_WIDTHS) else np.maximum(found, 0))
    return values


def backward(weights: Array, values: list[Array], slope: Array) -> Array:
    """The gradient, given the loss's slope in each output."""
    gradient = np.empty_like(weights)
    layers = zip(_layers(weights), _layers(gradient), values, strict=False)
    for (matrix, _), (on_matrix, on_bias), inputs in reversed([*layers]):
        on_matrix[:], on_bias[:] = inputs.T @ slope, slope.sum(axis=0)
        slope = (slope @ matrix.T) * (inputs > 0)
    return gradient


def adam_step(weights: Array, moments: Array, gradient: Array, count: int) -> None:
    """In place. `count` includes this step."""
    gradient = gradient / max(1, float(np.linalg.norm(gradient))) + _DECAY * weights
    moments[0] += 0.1 * (gradient - moments[0])
    moments[1] += 0.001 * (gradient**2 - moments[1])
    spread = np.sqrt(moments[1] / (1 - 0.999**count)) + 1e-8
    weights -= _RATE * moments[0] / (1 - 0.9**count) / spread


def _layers(weights: Array) -> list[tuple[Array, Array]]:
    layers, start = [], 0
    for before, after in pairwise(_WIDTHS):
        block = weights[start : (start := start + (before + 1) * after)].reshape(-1, after)
        layers.append((block[:-1], block[-1]))
    return layers
