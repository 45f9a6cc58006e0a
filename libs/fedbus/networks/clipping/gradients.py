"""One parameter's per-row gradients: materialised, or as the factors of ghost clipping."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

# Exceeds whatever a norm loses when its squares underflow in float32.
_NORM_FLOOR = 1e-15


class RowGradients(Protocol):
    def bound_squared_norms(self) -> Tensor:
        """An upper bound for each row, in float64. It is not finite if the gradient is not."""

    def sum_rows(self, factors: Tensor) -> Tensor:
        """The weighted sum. A row whose factor is 0 adds nothing, even if it is not finite."""


@dataclass(frozen=True)
class MaterialisedGradients:
    values: Tensor  # The first axis is the row.

    def bound_squared_norms(self) -> Tensor:
        norms: Tensor = self._flatten().norm(dim=1)
        return norms.double().square()

    def sum_rows(self, factors: Tensor) -> Tensor:
        values = _zero_non_finite(self._flatten())
        return (factors.to(values.dtype) @ values).view(self.values.shape[1:])

    def _flatten(self) -> Tensor:
        return self.values.reshape(len(self.values), -1)


@dataclass(frozen=True)
class GhostGradients:
    """A row's gradient is `output_gradients[row].T @ inputs[row]`, and is never computed.

    Both tensors have the axes (row, position, feature). See Li et al. 2022, "Large language
    models can be strong differentially private learners", section 4.
    """

    inputs: Tensor
    output_gradients: Tensor

    def bound_squared_norms(self) -> Tensor:
        if self.inputs.shape[1] == 1:
            factors = self.inputs, self.output_gradients
            left, right = (factor.norm(dim=(1, 2)).double() + _NORM_FLOOR for factor in factors)
            return torch.square(left * right)
        return _bound_from_grams(
            self.inputs @ self.inputs.mT, self.inputs.shape[2], self.output_gradients
        )

    def sum_rows(self, factors: Tensor) -> Tensor:
        scaled = self.output_gradients * factors.to(self.inputs.dtype)[:, None, None]
        left, right = (_zero_non_finite(tensor).flatten(0, 1) for tensor in (scaled, self.inputs))
        return left.T @ right


@dataclass(frozen=True)
class EmbeddingGradients:
    """Ghost gradients whose inputs are the one-hot vectors of `tokens`."""

    tokens: Tensor
    output_gradients: Tensor
    vocabulary_size: int

    def bound_squared_norms(self) -> Tensor:
        input_grams = self.tokens[:, :, None] == self.tokens[:, None]
        return _bound_from_grams(input_grams, 0, self.output_gradients)

    def sum_rows(self, factors: Tensor) -> Tensor:
        scaled = self.output_gradients * factors.to(self.output_gradients.dtype)[:, None, None]
        total = scaled.new_zeros(self.vocabulary_size, scaled.shape[2])
        return total.index_put_((self.tokens,), _zero_non_finite(scaled), accumulate=True)


def widen(gradient: Tensor) -> Tensor:
    """Half precision is too coarse for a norm on which the guarantee rests."""
    return gradient.to(torch.promote_types(gradient.dtype, torch.float32))


def _bound_from_grams(input_grams: Tensor, input_size: int, output_gradients: Tensor) -> Tensor:
    grams = input_grams.double(), (output_gradients @ output_gradients.mT).double()
    left, right = (gram.diagonal(dim1=1, dim2=2).sqrt() + _NORM_FLOOR for gram in grams)
    # A hostile model can make the positions cancel, so that rounding hides the true norm.
    # Adding the worst-case error of the Gram matrices keeps the result an upper bound.
    error = (input_size + output_gradients.shape[2]) * torch.finfo(output_gradients.dtype).eps
    return (grams[0] * grams[1]).sum(dim=(1, 2)) + error * (left * right).sum(dim=1).square()


def _zero_non_finite(values: Tensor) -> Tensor:
    return values.nan_to_num(0.0, 0.0, 0.0)
