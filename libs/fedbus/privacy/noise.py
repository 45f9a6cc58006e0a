"""The one place that adds noise."""

import hashlib
import math
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri

from fedbus.privacy.keystream import MANTISSA_BITS, fill_keystream
from fedbus.tensors import Array

if TYPE_CHECKING:
    from torch import Tensor

# Honest noise passes this many deviations about once in a billion draws.
TAIL = 6.0
_BLOCK = 1 << 15  # Values noised at once, so that a large model needs no large temporaries.


@dataclass(frozen=True)
class NoiseSource:
    """Fresh secret noise. With a seed, for simulations, it repeats and so protects nothing."""

    seed: str | None = field(default=None, repr=False)

    def add(self, values: Array, sigma: float, *, release: str) -> Array:
        """`values` plus Gaussian noise. `release` tells a seeded source's draws apart."""
        if sigma == 0:
            return values
        grid, draw = _compute_grid(sigma), self._uniforms(release)
        noised = values.astype(np.float64, order="C")
        for start in range(0, noised.size, _BLOCK):
            block = noised.reshape(-1)[start : start + _BLOCK]
            block += sigma * ndtri(draw(len(block)))
            block[:] = np.round(block / grid) * grid + 0.0  # No negative zero, either.
        return noised

    def add_to_tensors(
        self, vectors: Iterable["Tensor"], sigma: float, *, releases: Sequence[str]
    ) -> Iterator["Tensor"]:
        """As `add`, for one float64 vector for each release, without leaving their device.

        It takes each vector only when asked for its result, and draws the noise ahead.
        """
        import torch

        from fedbus.privacy.device_noise import generate_normals

        vectors = iter(vectors)
        first = next(vectors)
        vectors = chain([first], vectors)
        if first.is_cpu:
            for vector, release in zip(vectors, releases, strict=True):
                yield torch.from_numpy(self.add(vector.numpy(), sigma, release=release))
            return
        grid = _compute_grid(sigma)
        normals = generate_normals([*map(self._key, releases)], len(first), first.device)
        for vector, normal in zip(vectors, normals, strict=True):
            yield vector.add(normal, alpha=sigma).div_(grid).round_().mul_(grid).add_(0.0)

    def add_discrete(self, whole: Array, sigma: float, *, release: str) -> Array:
        """Plus discrete Gaussian noise, by rejection from Laplace's (Canonne et al. 2020)."""
        noised, left, scale = whole, np.arange(len(whole) if sigma else 0), math.floor(sigma) + 1
        for attempt in count():
            if not len(left):
                break
            up, down, luck = self._uniforms(f"{release}/{attempt}")(3 * len(left)).reshape(3, -1)
            drawn = np.floor(-scale * np.log(up)) - np.floor(-scale * np.log(down))
            taken = luck < np.exp(-((np.abs(drawn) - sigma**2 / scale) ** 2) / (2 * sigma**2))
            noised = noised if attempt else whole.copy()
            noised[left[taken]] += drawn[taken].astype(np.int64)
            left = left[~taken]
        return noised

    def sample(self, rows: int, rate: float, *, release: str) -> Array:
        """The places of a Poisson sample. Which rows it holds must be as secret as the noise."""
        return np.flatnonzero(self._uniforms(f"sample\n{release}")(rows) < rate)

    def generator(self, release: str) -> np.random.Generator:
        """For shuffling and the like, on which no guarantee rests."""
        return np.random.default_rng(int.from_bytes(self._key(f"generator\n{release}")))

    def _uniforms(self, release: str) -> Callable[[int], Array]:
        """Each call takes so many more from the release's one stream."""
        key, position = self._key(release), 0

        def draw(size: int) -> Array:
            nonlocal position
            fill_keystream(key, words := np.empty(size, "<u8"), position)
            position += size
            uniform: Array = ((words >> (64 - MANTISSA_BITS)) + 0.5) * 2.0**-MANTISSA_BITS
            return uniform

        return draw

    def _key(self, release: str) -> bytes:
        if self.seed is None:
            return secrets.token_bytes(32)
        return hashlib.sha256(f"{self.seed}\n{release}".encode()).digest()


def _compute_grid(sigma: float) -> float:
    """The low bits of a floating-point sum betray its terms (Mironov 2012), so they are cut.

    The grid depends on nothing but the public σ.
    """
    return 2.0 ** (math.floor(math.log2(sigma)) - 12)
