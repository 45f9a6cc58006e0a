"""Each column as its rank among some rows, so that no scale or outlier matters."""

import numpy as np

from fedbus.tensors import Array, Tensors

MAX_KNOTS = 512


def fit_ranks(rows: Array) -> Tensors:
    knots = np.stack([_knots(column) for column in rows.T], axis=1)
    return {"knots": knots[0], "ranks": knots[1]}


def nearest_rows(among: Array, rows: Array) -> Array:
    """For each row, the place of the one that is nearest to it in ranks."""
    from scipy.spatial import KDTree

    ranks = fit_ranks(among)
    places: Array = KDTree(ranked(ranks, among)).query(ranked(ranks, rows))[1]
    return places


def usual_row(rows: Array) -> Array:
    """The one nearest to their median, which itself might be in none of a column's categories."""
    ranks = ranked(fit_ranks(rows), rows)
    nearest: Array = rows[np.abs(ranks - np.median(ranks, axis=0)).sum(axis=1).argmin()]
    return nearest


def _knots(column: Array) -> Array:
    """Values and their ranks, to interpolate between."""
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    if not len(values):
        return np.zeros((2, MAX_KNOTS))
    # Ties count by their square root, or a column of mostly zeros would have no room for the rest.
    mass = np.sqrt(counts)
    ranks = (2 * np.cumsum(mass) - mass) / mass.sum() - 1
    chosen = np.linspace(0, len(values) - 1, MAX_KNOTS).round().astype(int)
    return np.stack([values[chosen], ranks[chosen] * np.sqrt(3)], dtype=np.float64)


def ranked(tensors: Tensors, features: Array) -> Array:
    columns = zip(features.T, tensors["knots"], tensors["ranks"], strict=True)
    ranks: Array = np.stack([np.interp(*column) for column in columns], axis=1)
    return np.nan_to_num(ranks, nan=0.0)  # An empty cell stands in the middle.
