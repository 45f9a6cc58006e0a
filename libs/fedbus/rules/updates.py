"""A round's updates, read a block of columns at a time, so that they are never copied whole."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate, pairwise

import numpy as np

from fedbus.errors import InputError
from fedbus.parallel import spread
from fedbus.tensors import Array

Part = Array | Sequence[Array]  # Some of the columns: a matrix, or one vector for each update.

_COPIED_VALUES = 1 << 19
_RUNS = 8  # Of blocks, for the cores to share.
_TOO_BRIEF_FOR_THREADS = 2_000_000
_NOTHING = np.zeros(())


class Updates:
    """The parts may be mapped from files. Each update counts as multiplied by its scale."""

    def __init__(self, *parts: Part, scales: Array | None = None) -> None:
        self._parts, self._count = parts, len(parts[0])
        self._starts = [0, *accumulate(len(part[0]) for part in parts)]
        self._scales = None if scales is None or (scales == 1).all() else scales
        self.size = self._starts[-1]
        kinds = {row.dtype for p in parts for row in ([p] if isinstance(p, np.ndarray) else p)}
        self.dtype = np.result_type(np.float32, *kinds)

    def __len__(self) -> int:
        return self._count

    def row(self, index: int) -> Array:
        row = np.concatenate([part[index] for part in self._parts], dtype=self.dtype)
        return row if self._scales is None else (row * self._scales[index]).astype(self.dtype)

    def summed(self, work: Callable[[Array, slice], Array], width: int, runs: int = _RUNS) -> Array:
        """`work` on each block and its place, added up in an order that no core count changes."""

        def run(blocks: list[tuple[Part, int, slice]]) -> Array:
            with np.errstate(all="ignore"):  # Callers look at what comes out.
                return reduce(
                    np.add,
                    (
                        work(self._block(part, at), slice(offset + at.start, offset + at.stop))
                        for part, offset, at in blocks
                    ),
                )

        blocks = []
        for part, offset in zip(self._parts, self._starts, strict=False):
            size, step = len(part[0]), max(1, width)
            if not self._is_ready(part):
                step = min(step, max(1, _COPIED_VALUES // self._count))
            step = -(-size // max(1, -(-size // step))) or 1  # Even, so that cores end together.
            blocks += [(part, offset, slice(a, min(a + step, size))) for a in range(0, size, step)]
        count = min(len(blocks), runs)
        edges = [len(blocks) * number // count for number in range(count + 1)]
        return reduce(np.add, spread(run, [blocks[a:b] for a, b in pairwise(edges)]))

    def columnwise(
        self, condense: Callable[[Array], Array], width: int, runs: int = _RUNS
    ) -> Array:
        """One value for each column. `condense` must answer a NaN or an infinity with one."""
        result = np.empty(self.size, self.dtype)

        def work(block: Array, columns: slice) -> Array:
            reduced = condense(block)
            if not np.isfinite(reduced).all():
                refuse_non_finite(block)
                # It overflowed on the way. The result itself lies among the values.
                limit = np.finfo(self.dtype).max
                reduced = np.clip(4 * condense(block.astype(np.float64) / 4), -limit, limit)
            result[columns] = reduced
            return _NOTHING

        self.summed(work, width, runs)
        return result

    def combined(self, shares: Array) -> Array:
        """The mean under shares that add up to 1."""
        own = shares.astype(self.dtype)
        runs = 1 if self._count * self.size < _TOO_BRIEF_FOR_THREADS else _RUNS
        return self.columnwise(lambda block: own @ block, 400_000 // self._count, runs)

    def along(self, directions: Array) -> Array:
        """Each update's dot product with each of the directions."""
        return self.summed(lambda block, at: block @ directions[:, at].T, 200_000 // self._count)

    def folded(self, size: int, random: np.random.Generator) -> "Updates":
        """Each cut into pieces of that size, added under random signs. Distances roughly stay."""
        sums = np.zeros((self._count, size))
        for part in self._parts:
            pieces, rest = divmod(len(part[0]), size)
            signs = random.choice(np.array([-1, 1], np.float32), pieces + 1)
            for total, row in zip(sums, part, strict=True):
                total += signs[:-1] @ row[: pieces * size].reshape(pieces, size)
                total[:rest] += signs[-1] * row[pieces * size :]
        return Updates(sums, scales=self._scales)

    def _is_ready(self, part: Part) -> bool:
        whole = isinstance(part, np.ndarray) and part.strides[1] == part.itemsize
        return whole and part[0].dtype == self.dtype and self._scales is None

    def _block(self, part: Part, columns: slice) -> Array:
        if isinstance(part, np.ndarray):
            if self._is_ready(part):
                return part[:, columns]
            block = part[:, columns].astype(self.dtype, order="C")
        else:
            block = np.array([row[columns] for row in part], self.dtype)
        if self._scales is not None:
            block *= self._scales[:, None]
        return block


def refuse_non_finite(block: Array) -> None:
    if not (finite := np.isfinite(block).all(axis=1)).all():
        raise InputError(f"update {finite.argmin()} holds a NaN or an infinity")
