from collections.abc import Sequence

import numpy as np

from fedbus.tensors import Array


def capped_weights(counts: Sequence[int] | Array, cap: float) -> tuple[Array, Array]:
    """Weights in proportion to the counts, by water-filling, and which of them met the cap."""
    sizes = np.asarray(counts, dtype=np.float64)
    cap = max(cap, 1 / len(sizes))
    weights = sizes / sizes.sum()
    capped = np.zeros(len(sizes), dtype=bool)
    while (over := weights > cap * (1 + 1e-12)).any():
        capped |= over
        weights = np.where(capped, cap, sizes * (1 - cap * capped.sum()) / sizes[~capped].sum())
    return weights, capped
