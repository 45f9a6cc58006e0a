"""Layer calls whose per-row weight gradients follow from their inputs and output gradients."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from fedbus.networks.clipping.gradients import (
    EmbeddingGradients,
    GhostGradients,
    MaterialisedGradients,
    RowGradients,
    widen,
)
from fedbus.networks.devices.kernels import use_convolution_precision

_MIN_GHOST_WEIGHT_SIZE = 1 << 14


@dataclass(frozen=True)
class LayerCall:
    """A linear layer's call on one row. The tensors that its methods take have an axis by row."""

    weight_name: str
    weight_shape: torch.Size
    output_shape: torch.Size
    output_dtype: torch.dtype

    def count_retained_values(self) -> int:
        """How many values `compute_gradients` keeps for each row."""
        return self._count_factor_values() if self._is_ghost() else self.weight_shape.numel()

    def compute_gradients(self, inputs: Tensor, output_gradients: Tensor) -> RowGradients:
        shape = len(inputs), self._count_positions(), -1
        output_gradients = widen(output_gradients).reshape(shape)
        inputs = inputs.to(output_gradients.dtype).reshape(shape)
        if self._is_ghost():
            return GhostGradients(inputs, output_gradients)
        return MaterialisedGradients(output_gradients.mT @ inputs)

    def restore_shape(self, gradient: Tensor) -> Tensor:
        """From the sum of `compute_gradients`' rows to the weight's own order of axes."""
        return gradient

    def _count_positions(self) -> int:
        return self.output_shape.numel() // self.weight_shape[0]

    def _count_factor_values(self) -> int:
        return self._count_positions() * (self.weight_shape[0] + self.weight_shape[1:].numel())

    def _is_ghost(self) -> bool:
        """Whether the Gram matrices cost less than the materialised gradients."""
        cost = max(self._count_factor_values(), _MIN_GHOST_WEIGHT_SIZE)
        return self._count_positions() == 1 or cost < self.weight_shape.numel()


@dataclass(frozen=True)
class ConvolutionCall(LayerCall):
    """A linear layer over the input's patches."""

    stride: tuple[int, int]
    padding: tuple[int, int]
    dilation: tuple[int, int]

    def compute_gradients(self, inputs: Tensor, output_gradients: Tensor) -> RowGradients:
        patches = self._extract_patches(inputs)
        # Materialised gradients are clipped as they come out, so TF32 cannot loosen their bound.
        with use_convolution_precision(inputs.device):
            return super().compute_gradients(patches, output_gradients.movedim(-3, -1))

    def restore_shape(self, gradient: Tensor) -> Tensor:
        output_count, input_count, *kernel = self.weight_shape
        return gradient.view(output_count, *kernel, input_count).movedim(-1, 1)

    def _extract_patches(self, images: Tensor) -> Tensor:
        """A view with the last axes (y, x, kernel y, kernel x, channel), which copies in long runs.

        `functional.unfold` is not used, because on CUDA it launches a kernel for each image.
        """
        vertical, horizontal = self.padding
        padding = [0, 0, horizontal, horizontal, vertical, vertical]
        patches = functional.pad(images.movedim(-3, -1), padding).contiguous()
        for axis, size in enumerate(self.weight_shape[2:]):
            stride, dilation = self.stride[axis], self.dilation[axis]
            windows = patches.unfold(images.ndim - 3 + axis, dilation * (size - 1) + 1, stride)
            patches = windows[..., ::dilation]
        return patches.movedim(-3, -1)


@dataclass(frozen=True)
class EmbeddingCall(LayerCall):
    def count_retained_values(self) -> int:
        return self.output_shape.numel() + 4 * self.output_shape[:-1].numel() ** 2

    def compute_gradients(self, inputs: Tensor, output_gradients: Tensor) -> RowGradients:
        tokens = inputs.reshape(len(inputs), -1)
        output_gradients = widen(output_gradients).reshape(*tokens.shape, -1)
        return EmbeddingGradients(tokens, output_gradients, self.weight_shape[0])
