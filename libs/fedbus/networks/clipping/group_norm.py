"""Group norm under `vmap` in one fused kernel. torch's own rule applies the weights in two more."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


class RowGroupNorm(torch.autograd.Function):
    """Only its `vmap` rule runs, and autograd differentiates what that calls."""

    @staticmethod
    def forward(inputs: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float) -> Tensor:
        raise RuntimeError("group_norm was given no tensor that depends on a row")

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], *arguments: Any) -> tuple[Tensor, int]:
        """The rows become further channels, each with its own groups, weights and biases."""
        *tensors, group_count, eps = arguments
        inputs, weight, bias = (
            tensor.expand(info.batch_size, *tensor.shape)
            if axis is None
            else tensor.movedim(axis, 0)
            for tensor, axis in zip(tensors, in_dims, strict=False)
        )
        joined = inputs.contiguous().transpose(0, 1).flatten(1, 2)
        output = functional.group_norm(
            joined, info.batch_size * group_count, weight.flatten(), bias.flatten(), eps
        )
        return output.unflatten(1, (info.batch_size, -1)).transpose(0, 1), 0
