"""A member's side of a round: all that is ever released about its rows."""

import math

import numpy as np

from fedbus.privacy.noise import NoiseSource
from fedbus.rounds.bounds import member_sigma, norm_bound
from fedbus.rounds.compression import pack, unpack
from fedbus.tensors import Array, Tensors, flatten, unflatten
from fedbus_schemas.events import Terms


def release_count(terms: Terms, rows: int, noise: NoiseSource, release: str) -> int:
    noised = noise.add(np.array([float(rows)]), terms.count_noise, release=release)[0]
    # A count far below its own noise would blow up every update that is divided by it.
    return max(1, math.ceil(terms.count_noise), round(float(noised)))


def release_update(
    terms: Terms, statistic: Tensors, n_samples: int, noise: NoiseSource, release: str
) -> Tensors:
    """`n_samples` is the released count, never the true one."""
    vector = flatten(statistic)
    noised = noise.add(vector, member_sigma(terms), release=release)
    sent = (noised / n_samples if terms.averaged else noised).astype(vector.dtype, copy=False)
    return unflatten(sent, terms.shapes)


def compress_update(
    terms: Terms, update: Tensors, n_samples: int, unsent: Array | None
) -> tuple[Tensors, Array | None]:
    """What to send, and what top-k has still to send in later rounds."""
    vector = flatten(update) if unsent is None else flatten(update) + unsent
    packed = pack(terms, vector, norm_bound(terms, n_samples))
    if terms.compression != "top-k":
        return packed, None
    return packed, (vector - flatten(unpack(terms, packed))).astype(np.float32)
