"""A plan's rows as a built-in network's inputs, assembled on the device."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedbus.networks.devices.transfer import ResidentArrays, upload
from fedbus.tensors import Array

_CROP_PADDING = 4
_VALUES_PER_PASS = 256 * 32 * 32 * 3
_MAX_ROWS_PER_PASS = 4096


class Inputs(Protocol):
    rows_per_pass: int

    def gather(
        self, indices: Array, device: torch.device, random: np.random.Generator | None
    ) -> list[Tensor]:
        """Tensors with a first axis by row. `random` is for training, and is used on the host."""


class VectorInputs:
    def __init__(self, features: Array) -> None:
        self.rows_per_pass = min(max(1, _VALUES_PER_PASS // features.shape[1]), _MAX_ROWS_PER_PASS)
        self._features = ResidentArrays(features)

    def gather(
        self, indices: Array, device: torch.device, random: np.random.Generator | None
    ) -> list[Tensor]:
        return self._features.gather(indices, device)


class ImageInputs(VectorInputs):
    """Pixels stay in bytes until they are gathered. With no `shape`, each image is a vector."""

    def __init__(self, pixels: Array, shape: tuple[int, int, int] | None, *, augment: bool) -> None:
        super().__init__(pixels)
        self._shape, self._augment = shape, augment

    def gather(
        self, indices: Array, device: torch.device, random: np.random.Generator | None
    ) -> list[Tensor]:
        (pixels,) = super().gather(indices, device, random)
        pixels = pixels.float().div_(64).sub_(1.5)  # By no member's statistics.
        if self._shape is None:
            return [pixels]
        images = pixels.view(-1, *self._shape).movedim(3, 1)
        return [augment_images(images, random) if self._augment and random else images]


def augment_images(images: Tensor, random: np.random.Generator) -> Tensor:
    """Shifts each image by up to four pixels each way, and mirrors about half of them."""
    count, _, height, width = images.shape
    down, across = random.integers(2 * _CROP_PADDING + 1, size=(2, count, 1))
    mirrored = random.random((count, 1)) < 0.5
    columns = across + np.where(mirrored, np.arange(width)[::-1], np.arange(width))
    y, x = (upload(indices, images.device) for indices in (down + np.arange(height), columns))
    image_indices = torch.arange(count, device=images.device)[:, None, None]
    padded = functional.pad(images, [_CROP_PADDING] * 4)
    return padded[image_indices, :, y[:, :, None], x[:, None]].movedim(3, 1)
