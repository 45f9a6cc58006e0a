"""Rules that sort each column: the median, the trimmed mean and the filtered median."""

from collections.abc import Sequence
from functools import cache
from itertools import zip_longest
from typing import Any

import numpy as np

from fedbus.parallel import CORES
from fedbus.rules.ballot import Ballot, Decision
from fedbus.rules.geometry import lengths
from fedbus.rules.updates import Updates
from fedbus.tensors import Array, norm

_LARGEST_NETWORK = 64
_SCRATCH_BYTES = 28 << 20
_TIE = 1e-9


def median(ballot: Ballot) -> Decision:
    return Decision(_median(ballot, None, lower=False))


def trimmed_mean(ballot: Ballot) -> Decision:
    """In each column, the weighted mean of all but the `byzantine` least and greatest."""
    n, cut, weights = len(ballot.updates), ballot.byzantine, ballot.weights()
    if not cut:
        return Decision(ballot.updates.combined(weights))
    if _equal(weights):
        return Decision(
            ballot.updates.columnwise(
                lambda b: mean(ranked(b, cut, n - cut)), width(ballot.updates)
            )
        )

    def weighted(block: Array) -> Array:
        columns = np.ascontiguousarray(block.T)
        order = columns.argsort(kind="stable")[:, cut : n - cut]
        shares = weights[order]
        means: Array = np.vecdot(np.take_along_axis(columns, order, 1), shares) / shares.sum(axis=1)
        return _unless_broken(means, block.min(), block.max())

    return Decision(ballot.updates.columnwise(weighted, (1 << 16) // n))


def filtered_median(ballot: Ballot) -> Decision:
    """FEDMARL's: drop the long updates, take the lower median, and keep the step short."""
    found = lengths(ballot.updates)
    usual = float(np.median(found))
    kept = np.flatnonzero(found < 2 * usual)
    dropped = dict.fromkeys(np.flatnonzero(found >= 2 * usual).tolist(), "long")
    if not len(kept):
        return Decision(np.zeros(ballot.updates.size, ballot.updates.dtype), dropped)
    step, limit = _median(ballot, kept, lower=True), usual * (0.25 if len(found) < 100 else 0.1)
    if (length := norm(step.astype(np.float64))) > limit:
        step *= limit / length
    return Decision(step, dropped)


def width(updates: Updates) -> int:
    """Of a block to sort. A network's calls are many, and need long rows to be worth making."""
    if len(updates) > _LARGEST_NETWORK:
        return (1 << 17) // len(updates)
    return min(1 << 16, _SCRATCH_BYTES // (CORES * (len(updates) + 1) * updates.dtype.itemsize))


def mean(rows: Sequence[Array]) -> Array:
    """It may overwrite the first."""
    total = rows[0]
    for row in rows[1:]:
        total += row
    total /= len(rows)
    return total


def ranked(block: Array, start: int, stop: int) -> Sequence[Array]:
    """Those rows of the block with each column sorted, or NaN if any value is not finite."""
    if len(block) > _LARGEST_NETWORK:
        columns = block.T.copy()
        columns.sort()
        rows = list(columns[:, start:stop].T.copy())
        rows[0] = _unless_broken(rows[0], columns[:, 0].min(), columns[:, -1].max())
        return rows
    # Whole rows of minima and maxima run in SIMD, which beats sorting so few values at a time.
    minimum, maximum = np.minimum, np.maximum
    spare, *rows = _aligned(len(block) + 1, block.shape[1], block.dtype)
    read = list(block)  # Until its first exchange, a row is read where it lies.
    if len(block) == 1:
        rows[0][:] = block[0]
    for low, high in _network(len(block), start, stop):
        minimum(read[low], read[high], out=spare)
        maximum(read[low], read[high], out=rows[high])
        rows[low], spare = spare, rows[low]
        read[low], read[high] = rows[low], rows[high]
    rows[start] = _unless_broken(rows[start], rows[0].min(), rows[-1].max())
    return rows[start:stop]


def _median(ballot: Ballot, kept: Array | None, *, lower: bool) -> Array:
    """Where two values share the middle: their mean, or else the lower."""
    chosen = slice(None) if kept is None else kept
    weights = ballot.weights(kept)[chosen]
    n = len(weights)
    if _equal(weights):
        first, last = (n - 1) // 2, (n - 1) // 2 if lower else n // 2
        return ballot.updates.columnwise(
            lambda b: mean(ranked(b[chosen], first, last + 1)), width(ballot.updates)
        )

    def weighted(block: Array) -> Array:
        columns = np.ascontiguousarray(block[chosen].T)
        order, every = columns.argsort(), np.arange(len(columns))
        reached = weights[order].cumsum(axis=1)
        middles = [
            columns[every, order[every, (reached >= half).argmax(axis=1)]]
            for half in [0.5 - _TIE, 0.5 + _TIE][: 2 - lower]
        ]
        return _unless_broken(mean(middles), block.min(), block.max())

    return ballot.updates.columnwise(weighted, (1 << 16) // n)


def _equal(weights: Array) -> bool:
    return bool(weights.min() == weights.max())


def _unless_broken(values: Array, least: float, greatest: float) -> Array:
    return values if -np.inf < least and greatest < np.inf else np.full_like(values, np.nan)


def _aligned(rows: int, columns: int, dtype: np.dtype[Any]) -> Array:
    """Rows that each begin a cache line, so that no vector straddles two."""
    line = 64 // dtype.itemsize
    stride = -(-columns // line) * line
    memory = np.empty(rows * stride + line, dtype)
    skipped = -memory.ctypes.data % 64 // dtype.itemsize
    return memory[skipped : skipped + rows * stride].reshape(rows, stride)[:, :columns]


@cache
def _network(n: int, start: int, stop: int) -> list[tuple[int, int]]:
    """A sorting network, less what neither those ranks nor the extremes need."""
    pairs: list[tuple[int, int]] = []
    order = _sort(list(range(n)), pairs)
    wanted, network = {order[0], order[-1], *order[start:stop]}, []
    for pair in reversed(pairs):
        if not wanted.isdisjoint(pair):
            wanted.update(pair)
            network.append(pair)
    ranks = {row: rank for rank, row in enumerate(order)}
    # The rows' first order is of no account, so each can be named for the rank that it ends in.
    return [(ranks[low], ranks[high]) for low, high in reversed(network)]


def _sort(rows: list[int], pairs: list[tuple[int, int]]) -> list[int]:
    """Batcher's odd-even merge sort. Depth first, it keeps to a few rows at a time, in cache."""
    if len(rows) < 2:
        return rows
    half = len(rows) // 2
    return _merge(_sort(rows[:half], pairs), _sort(rows[half:], pairs), pairs)


def _merge(one: list[int], other: list[int], pairs: list[tuple[int, int]]) -> list[int]:
    if not one or not other:
        return one + other
    if len(one) == len(other) == 1:
        pairs.append((one[0], other[0]))
        return one + other
    evens, odds = _merge(one[::2], other[::2], pairs), _merge(one[1::2], other[1::2], pairs)
    pairs += zip(odds, evens[1:], strict=False)
    return [row for both in zip_longest(evens, odds) for row in both if row is not None]
