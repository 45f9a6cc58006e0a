"""`fedbus.aggregate`: the service's rules, on arrays of your own."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from fedbus.errors import InputError, choose
from fedbus.rules import RULES, intolerance
from fedbus.rules.ballot import Ballot
from fedbus.rules.updates import Part, Updates
from fedbus.tensors import Array


def aggregate(
    matrix: ArrayLike | Sequence[Array],
    rule: str = "median",
    weights: ArrayLike | None = None,
    byzantine: int = 0,
    *,
    reference: ArrayLike | None = None,
    iterations: int | None = None,
) -> Array:
    """One vector from an (n, d) array, or from n vectors. Neither is copied or changed.

    `reference` is the gradient of the reference rows' loss with respect to the update.
    `iterations` fixes the geometric median's steps, which otherwise run until it has converged.
    """
    chosen, part = choose("rule", rule, RULES), _rows(matrix)
    counts = None if weights is None else _vector("weights", weights, len(part))
    if counts is not None:
        if counts.min() < 0 or not counts.any():
            raise InputError("weights must be 0 or more, and not all 0")
        if not counts.all():
            part = [row for row, count in zip(part, counts, strict=True) if count]
        counts = counts[counts > 0] / counts.max()
    if not isinstance(byzantine, Integral) or byzantine < 0:
        raise InputError(f"byzantine must be a whole number of members, not {byzantine!r}")
    if rule != "mean" and (problem := intolerance(rule, byzantine, len(part))):
        raise InputError(problem)
    if iterations is not None and iterations < 1:
        raise InputError(f"iterations must be 1 or more, not {iterations}")
    if chosen.needs_reference != (reference is not None):
        raise InputError("rule='reference' and reference=GRADIENT must be given together")

    updates = Updates(part)
    harmful = None if reference is None else _vector("reference", reference, updates.size)
    ballot = Ballot(
        updates,
        counts,
        byzantine=byzantine,
        harms=None if harmful is None else lambda _: {"reference": harmful},
        iterations=iterations,
    )
    return chosen.decide(ballot).aggregate


def _rows(matrix: ArrayLike | Sequence[Array]) -> Part:
    rows: Part
    if isinstance(matrix, list | tuple):
        rows = [np.asarray(row) for row in matrix]
        shapes, kinds = {row.shape for row in rows}, {row.dtype.kind for row in rows}
    else:
        rows = np.asarray(matrix)
        shapes, kinds = {rows.shape[1:]} if rows.size else set(), {rows.dtype.kind}
    if len(shapes) != 1 or len(shape := min(shapes)) != 1 or not shape[0]:
        found = f"rows of shape {sorted(shapes)[:3]}" if shapes else "nothing"
        raise InputError(f"the updates must be n vectors of one length, but it holds {found}")
    if not kinds <= set("fiub"):
        raise InputError("the updates must hold real numbers")
    return rows


def _vector(name: str, values: ArrayLike, length: int) -> Array:
    vector = np.asarray(values, np.float64)
    if vector.shape != (length,) or not np.isfinite(vector).all():
        raise InputError(f"{name} must be {length} finite numbers")
    return vector
