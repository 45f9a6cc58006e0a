"""The built-in networks."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedbus.data.molecules import ATOM_FEATURES

WIDTH = 64
GIN_DROPOUT = 0.1


def mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Linear(inputs, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, WIDTH), nn.ReLU()),
        nn.Linear(WIDTH, outputs),
    )


def head(inputs: int, outputs: int) -> nn.Module:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    return layer


def cnn(channels: int, outputs: int, *, by_row: bool) -> nn.Module:
    """Under clipping, bounded activations lose less (Papernot et al. 2021)."""
    activation = nn.Tanh if by_row else nn.ReLU
    return nn.Sequential(
        *(nn.Conv2d(channels, 16, 6, stride=2, padding=2), activation()),
        *(nn.Conv2d(16, 32, 4, stride=2, padding=1), _DeterministicMaxPool(4), activation()),
        *(nn.Flatten(), nn.Linear(512, 32), activation()),
        nn.Linear(32, outputs),
    )


class _DeterministicMaxPool(nn.Module):
    """Adaptive max pooling. torch's backward pass on CUDA adds in an order that varies."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size = size

    def forward(self, images: Tensor) -> Tensor:
        if not images.is_cuda:
            return functional.adaptive_max_pool2d(images, self._size)
        for axis in (3, 2):
            length, maxima = images.shape[axis], []
            for index in range(self._size):
                start, stop = index * length // self._size, -(-(index + 1) * length // self._size)
                maxima.append(images.narrow(axis, start, stop - start).max(axis).values)
            images = torch.stack(maxima, axis)
        return images


def resnet18(channels: int, outputs: int, *, by_row: bool) -> nn.Module:
    """For 32x32 images: a 3x3 stem, and no pooling after it."""
    layers: list[nn.Module] = [_convolution(channels, 64, 3, 1, by_row), nn.ReLU()]
    for before, after in ((64, 64), (64, 128), (128, 256), (256, 512)):
        layers += [_Residual(before, after, by_row), _Residual(after, after, by_row)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, outputs))


def _convolution(before: int, after: int, size: int, stride: int, by_row: bool) -> nn.Module:
    # Batch norm mixes rows, and would leave none with a gradient of its own to clip.
    norm = nn.GroupNorm(32, after) if by_row else nn.BatchNorm2d(after)
    return nn.Sequential(nn.Conv2d(before, after, size, stride, size // 2, bias=False), norm)


class _Residual(nn.Module):
    def __init__(self, before: int, after: int, by_row: bool) -> None:
        super().__init__()
        stride = after // before
        self.main = nn.Sequential(
            _convolution(before, after, 3, stride, by_row),
            nn.ReLU(),
            _convolution(after, after, 3, 1, by_row),
        )
        self.skip = _convolution(before, after, 1, stride, by_row) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.main(x) + self.skip(x))


class Gin(nn.Module):
    """A graph isomorphism network (Xu et al. 2019), read out by both mean and sum over atoms.

    A batch is one sparse graph, and `owners` is then a sparse matrix from molecules to atoms. Or it
    is padded, with a first axis by molecule, and `owners` is 0 for each padding atom. The dropout
    factors are an input, so that they do not depend on the device's random generator.
    """

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.own = nn.ModuleList(_OwnWeight() for _ in range(3))
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(size, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
            for size in (ATOM_FEATURES, WIDTH, WIDTH)
        )
        self.hidden = nn.Linear(2 * WIDTH, WIDTH)
        self.output = nn.Linear(WIDTH, outputs)

    def forward(
        self, atoms: Tensor, adjacency: Tensor, owners: Tensor, sizes: Tensor, dropout: Tensor
    ) -> Tensor:
        for depth, (own, layer) in enumerate(zip(self.own, self.layers, strict=True)):
            update = torch.relu(layer(own(atoms) + adjacency @ atoms))
            if not owners.is_sparse:  # Padding that overflows must not reach the molecule.
                update = torch.where(owners > 0, update, 0)
            atoms = atoms + update if depth else update
        sums = owners @ atoms if owners.is_sparse else atoms.sum(dim=1)
        hidden = self.hidden(torch.cat([sums / sizes, sums / 25], dim=1)).relu()
        scores: Tensor = self.output(hidden * dropout)
        return scores


class _OwnWeight(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.extra = nn.Parameter(torch.zeros(1))

    def forward(self, atoms: Tensor) -> Tensor:
        return (1 + self.extra) * atoms
