"""Distances between updates, from their Gram matrix wherever that can be trusted."""

from dataclasses import dataclass

import numpy as np

from fedbus.errors import InputError
from fedbus.rules.updates import Updates, refuse_non_finite
from fedbus.tensors import Array

_RUN = 2000  # Columns summed in the updates' own precision. Runs are summed in float64.
_RUNS_TO_A_BLOCK = 25
_SMALL = 1 << 16
# A squared distance below this share of the two squared lengths has lost too many digits.
_TRUSTED = {4: 1e-2, 8: 1e-6}
_UNDERFLOW = 1e-25


@dataclass(frozen=True)
class Geometry:
    gram: Array  # About some point that is no farther from most updates than they are apart.
    squared: Array  # The squared distances.

    def from_mean(self, shares: Array) -> Array:
        """Each update's squared distance from that weighted mean."""
        towards = self.gram @ shares
        squared: Array = np.maximum(self.gram.diagonal() - 2 * towards + shares @ towards, 0)
        return squared

    def about_mean(self, shares: Array) -> Array:
        towards = self.gram @ shares
        gram: Array = self.gram - towards - towards[:, None] + shares @ towards
        return gram


def measure(updates: Updates) -> Geometry:
    """One pass, unless some updates lie close together and far from zero."""
    everyone = np.arange(len(updates))
    if updates.dtype == np.float32 and len(updates) * updates.size > _SMALL:
        gram = _gram(updates)
        if gram.diagonal().min() > _UNDERFLOW and np.isfinite(gram.trace()):
            squared, doubtful = _distances(gram, _TRUSTED[4])
            if not doubtful.any():
                return Geometry(gram, squared)

    gram = _gram(updates, everyone, origin=0)
    squared = _exact_distances(updates, everyone, gram)
    central = int(np.sqrt(squared).sum(axis=1).argmin())
    if not np.all(gram.diagonal() <= 100 * (squared[central] + np.median(squared[central]))):
        gram = _gram(updates, everyone, origin=central)
    return Geometry(gram, squared)


def lengths(updates: Updates) -> Array:
    def squares(block: Array, _: slice) -> Array:
        exact = block.astype(np.float64)
        return _checked(np.vecdot(exact, exact), block)

    found: Array = np.sqrt(updates.summed(squares, _SMALL // len(updates)))
    return found


def _exact_distances(updates: Updates, rows: Array, gram: Array) -> Array:
    """Each huddle is measured again from one of its own, whose distances are then exact."""
    squared, doubtful = _distances(gram, _TRUSTED[8])
    while doubtful.any():
        first = int(doubtful.any(axis=1).argmax())
        huddle = np.r_[first, np.flatnonzero(doubtful[first])]
        within = np.ix_(huddle, huddle)
        closer = _gram(updates, rows[huddle], origin=rows[first])
        squared[within], doubtful[within] = _exact_distances(updates, rows[huddle], closer), False
    return squared


def _distances(gram: Array, trusted: float) -> tuple[Array, Array]:
    both = gram.diagonal()[:, None] + gram.diagonal()
    squared = both - 2 * gram
    doubtful = squared < trusted * both
    doubtful.flat[:: len(gram) + 1] = False
    return squared, doubtful


def _gram(updates: Updates, rows: Array | None = None, origin: int = 0) -> Array:
    """Of all the updates as they are, or in float64 of those rows less the `origin` row."""
    count = len(updates if rows is None else rows)
    # The products of all runs are held at once, so with many updates a block is one long run.
    batched = count <= 200

    def product(block: Array, _: slice) -> Array:
        values = block if rows is None else np.subtract(block[rows], block[origin], dtype=float)
        whole = values.shape[1] // _RUN * _RUN * batched
        runs = values[:, :whole].reshape(count, -1, _RUN).swapaxes(0, 1)
        gram: Array = (runs @ runs.swapaxes(1, 2)).sum(axis=0, dtype=np.float64)
        if whole < values.shape[1]:
            gram += (rest := values[:, whole:]) @ rest.T
        return gram if rows is None else _checked(gram, block)

    runs = _RUNS_TO_A_BLOCK if rows is None and batched else max(1, 100 // count)
    return updates.summed(product, _RUN * runs)


def _checked(products: Array, block: Array) -> Array:
    if not products.max() < 1e300:
        refuse_non_finite(block)
        raise InputError("the updates hold values too large to square; scale them down")
    return products
