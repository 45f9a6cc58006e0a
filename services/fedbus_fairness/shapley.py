"""Shapley values, from coalitions scored in batches.

A value is an equal share of the whole, plus how much more a coalition is worth with the member
than without, averaged over the sizes. Each size is listed whole, or sampled.
"""

from collections.abc import Callable
from itertools import combinations
from math import comb

import numpy as np

from fedbus.tensors import Array

Game = Callable[[Array], Array]  # From a row of flags for each coalition to its worth.

_AIM = 0.035  # Of the errors' length to the values'.
_FULL_BUDGET_MEMBERS = 50


def coalition_budget(samples: int, members: int) -> int:
    """So many for each member, until that would make the work grow as the square."""
    return samples * min(members, -(-(_FULL_BUDGET_MEMBERS**2) // members))


def sampled_enough(
    game: Game, members: int, most: int, random: np.random.Generator
) -> tuple[Array, Array]:
    """A tenth of the budget first, and then as much as the errors of that call for."""
    values, errors = shapley(game, members, pilot := max(1, most // 10), random)
    shortfall = np.linalg.norm(errors) / (_AIM * np.linalg.norm(values) + 1e-100)
    if shortfall <= 1:
        return values, errors
    return shapley(game, members, int(min(most, 1.5 * pilot * shortfall**2)), random)


def shapley(
    game: Game, members: int, budget: int | None, random: np.random.Generator
) -> tuple[Array, Array]:
    """Values, and their standard errors. With no budget of coalitions, they are exact."""
    counts = _allotted(members, budget)
    slices = [_coalitions(members, size, count, random) for size, count in enumerate(counts, 1)]
    *parts, whole = np.split(
        game(np.vstack([*slices, np.ones(members, bool)])).astype(np.float64), np.cumsum(counts)
    )
    values, variances = np.full(members, whole.sum()), np.zeros(members)
    sampled = {k: count < comb(members, k) for k, count in enumerate(counts, 1)}
    centred = [flags - size / members for size, flags in enumerate(slices, 1)]
    if members > 3 and not sampled[2]:
        pairs = _interactions(slices[1], parts[1])
        for size, flags in enumerate(centred[2:], 3):
            parts[size - 1] -= 2 * np.vecdot(flags @ pairs, flags) / size**2
    guess = _guess(centred, parts, sampled)
    for size, (flags, worth) in enumerate(zip(centred, parts, strict=False), 1):
        slopes = guess[0] / size + guess[1] / size**2
        rest = worth - flags @ slopes
        terms = flags * (rest - rest.mean())[:, None] / (size / members * (1 - size / members))
        values += (slopes - slopes.mean()) * members / (members - 1)
        values += terms.sum(axis=0) / (len(terms) - sampled[size])
        if sampled[size]:
            variances += terms.var(axis=0, ddof=1) / (len(terms) - 1)
    return values / members, np.sqrt(variances) / members


def _allotted(members: int, budget: int | None) -> list[int]:
    """Small coalitions differ most, so they get most of the budget."""
    sizes = np.arange(1, members)
    if budget is None or budget >= 2**members - 2:
        return [comb(members, size) for size in sizes]
    wanted = 1 / (sizes * np.sqrt(members - sizes))
    counts: list[int] = []
    for size in sizes:
        share = (budget - sum(counts)) * wanted[size - 1] / wanted[size - 1 :].sum()
        whole = size == 1 or (size == 2 and comb(members, 2) <= budget / 2)
        counts.append(min(comb(members, size), budget * members if whole else max(3, int(share))))
    return counts


def _coalitions(members: int, size: int, count: int, random: np.random.Generator) -> Array:
    if count < comb(members, size):
        return random.permuted(np.tile(np.arange(members) < size, (count, 1)), axis=1)
    flags = np.zeros((count, members), bool)
    np.put_along_axis(flags, np.array([*combinations(range(members), size)]), True, axis=1)
    return flags


def _interactions(flags: Array, worths: Array) -> Array:
    """What each pair is worth beyond its two members. Every row adds up to 0, so taking these from
    larger coalitions changes nobody's value, and leaves far less to sample."""
    members, table = flags.shape[1], (flags.T * worths) @ flags
    sums = table.diagonal().copy()
    table -= (sums + sums[:, None] - sums.sum() / (members - 1)) / (members - 2)
    np.fill_diagonal(table, 0)
    found: Array = table
    return found


def _guess(centred: list[Array], worths: list[Array], sampled: dict[int, bool]) -> Array:
    """Each member's pull on a mean of k updates, as a/k + b/k². Only the rest is sampled."""
    members = len(centred) + 1
    sizes = [size for size in sampled if sampled[size]]
    if sum(len(worths[size - 1]) for size in sizes) < 8 * members:
        return np.zeros((2, members))
    # Each coalition counts by its size, since the guess misses less in larger ones.
    design = [np.hstack([centred[k - 1], centred[k - 1] / k]) for k in sizes]
    targets = [k * (worths[k - 1] - worths[k - 1].mean()) for k in sizes]
    fitted = np.linalg.lstsq(np.vstack([d - d.mean(axis=0) for d in design]), np.hstack(targets))
    found: Array = fitted[0].reshape(2, members)
    return found
