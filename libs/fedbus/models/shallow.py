"""One hidden layer of tanh units and a linear readout: the teacher, and the ELM."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fedbus.models.effects import as_probabilities
from fedbus.models.ranks import ranked
from fedbus.tensors import Array, Tensors

_CACHED_ROWS = 128  # Their units fit a core's cache.


@dataclass(frozen=True)
class Shallow:
    """`layer` is a feature map, with the `usual` row that effects are measured from."""

    layer: Tensors
    on_ranks: Array
    on_units: Array
    constant: float
    logistic: bool

    @classmethod
    def on_map(cls, layer: Tensors, coefficients: Array, *, logistic: bool) -> "Shallow":
        """Any whitening is linear too, so one vector does for it and the coefficients."""
        constant, joined = coefficients[0], coefficients[1:]
        if "whitening" in layer:
            joined = layer["whitening"][:, : len(joined)] @ joined
            constant -= layer["centre"] @ joined
        parts = np.split(joined.astype(layer["weights"].dtype), [len(layer["knots"])])
        return cls(layer, parts[0], parts[1], float(constant), logistic)

    def scores(self, features: Array) -> Array:
        ranks = ranked(self.layer, features).astype(self.on_ranks.dtype)
        outputs: Array = ranks @ self.on_ranks + np.float64(self.constant)
        for start in range(0, len(ranks), _CACHED_ROWS):
            chunk = slice(start, start + _CACHED_ROWS)
            units = ranks[chunk] @ self.layer["weights"]
            units += self.layer["biases"]
            outputs[chunk] += np.tanh(units, out=units) @ self.on_units
        return np.asarray(expit(outputs)) if self.logistic else outputs

    def effects(self, features: Array) -> Array:
        """Integrated gradients from the usual row's ranks: its categories move, then its numbers.

        Moving both at once would credit numbers' work to rows half in one category, as none is.
        """
        weights, knots = self.layer["weights"], self.layer["knots"]
        origin = ranked(self.layer, self.layer["usual"][None]).astype(weights.dtype)
        moves = ranked(self.layer, features).astype(weights.dtype) - origin
        two_valued = (np.diff(knots) > 0).sum(axis=1) == 1
        legs = [moves * columns for columns in (two_valued, ~two_valued) if columns.any()]
        at_origin, effects = origin @ weights + self.layer["biases"], np.zeros(moves.shape)
        for start in range(0, len(moves), _CACHED_ROWS):
            chunk, before = slice(start, start + _CACHED_ROWS), at_origin
            for leg in legs:
                change = leg[chunk] @ weights
                change += np.copysign(np.float32(1e-3), change)  # Or a slope could be 0/0.
                after = before + change
                slopes, before = (np.tanh(after) - np.tanh(before)) / change, after
                effects[chunk] += leg[chunk] * (
                    self.on_ranks + slopes @ (weights * self.on_units).T
                )
        base = origin @ self.on_ranks + np.tanh(at_origin) @ self.on_units + self.constant
        return as_probabilities(effects, base) if self.logistic else effects
