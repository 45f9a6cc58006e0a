"""Dealing one table out to simulated members."""

import math

import numpy as np
import pandas as pd

from fedbus.data.molecules import scaffolds
from fedbus.data.table import Table
from fedbus.errors import InputError
from fedbus.tensors import Array
from fedbus_schemas.plan import Plan

FEWEST_ROWS = 10


def seeded(seed: int, *what: int) -> np.random.Generator:
    if seed < 0:
        raise InputError(f"the seed must be 0 or more, not {seed}")
    return np.random.default_rng([seed, *what])


def hold_out(
    table: Table, rows: int, name: str, random: np.random.Generator
) -> tuple[Table, Table]:
    """That many random rows, and the rest."""
    order = random.permutation(len(table))
    return table.take(order[:rows], f"{table.name} ({name})"), table.take(order[rows:])


def deal(
    table: Table, members: int, by: str, plan: Plan, random: np.random.Generator
) -> list[Array]:
    """Each member's rows, as positions in the table."""
    if members < 1 or len(table) < FEWEST_ROWS * members:
        raise InputError(
            f"{table.name} has {len(table)} rows to deal, "
            f"which cannot be split {members} ways with {FEWEST_ROWS} or more each"
        )
    order = random.permutation(len(table))
    if groups := _read_groups(table, by, plan):
        return _by_group(*groups, members)
    match by.partition(":"):
        case ("iid", "", ""):
            return np.array_split(order, members)
        case ("dirichlet", ":", alpha):
            return _by_class(order, _classes(table, plan), members, _positive(alpha), random)
    raise InputError(
        f"unknown split {by!r}; "
        "the known ones are iid, dirichlet:ALPHA, column:NAME, writer, scaffold"
    )


def hold_out_test_rows(
    table: Table, row_count: int, members: int, by: str, plan: Plan, random: np.random.Generator
) -> tuple[Table, Table]:
    """Where `by` names groups, it takes whole ones, so that no member trains on a test group.

    With fewer than two groups for each member, they are the members themselves, whose future rows
    the test rows stand for. Those are then drawn at random.
    """
    if groups := _read_groups(table, by, plan):
        codes, values = pd.factorize(groups[0], sort=True)
        if len(values) >= 2 * members:
            sizes, chosen, remaining = np.bincount(codes), list[int](), row_count
            for group in random.permutation(len(values)).tolist():
                if sizes[group] <= remaining and len(values) - len(chosen) > members:
                    chosen.append(group)
                    remaining -= int(sizes[group])
            is_test = np.isin(codes, chosen or [int(sizes.argmin())])
            test = table.take(np.flatnonzero(is_test), f"{table.name} (test rows)")
            return test, table.take(np.flatnonzero(~is_test))
    return hold_out(table, row_count, "test rows", random)


def _read_groups(table: Table, by: str, plan: Plan) -> tuple[Array, str] | None:
    """Each row's group, and a name for them in messages."""
    match by.partition(":"):
        case ("column", ":", column):
            return table.words(column), f"column {column!r}"
        case ("writer", "", ""):
            return table.words("writer"), "the writer"
        case ("scaffold", "", ""):
            if not plan.smiles:
                raise InputError("--by scaffold needs --set smiles=COLUMN")
            return scaffolds(table, plan.smiles), "the scaffold"
    return None


def _classes(table: Table, plan: Plan) -> Array:
    if plan.task != "regression":
        return table.words(plan.label)
    tenths: Array = (pd.Series(table.numbers(plan.label)).rank(pct=True).fillna(0) * 10).to_numpy()
    return np.ceil(tenths)


def _by_class(
    order: Array, classes: Array, members: int, alpha: float, random: np.random.Generator
) -> list[Array]:
    # A few rows each come first, since a small alpha would leave some members with none.
    first, rest = np.split(order, [FEWEST_ROWS * members])
    hands = np.split(first, members)
    for name in np.unique(classes[rest]):
        rows = rest[classes[rest] == name]
        cuts = (np.cumsum(random.dirichlet([alpha] * members))[:-1] * len(rows)).astype(int)
        hands = [np.r_[hand, part] for hand, part in zip(hands, np.split(rows, cuts), strict=True)]
    return hands


def _by_group(values: Array, what: str, members: int) -> list[Array]:
    """Whole groups, largest first, each to whoever has the fewest rows."""
    groups, _ = pd.factorize(values, sort=True)
    sizes = np.bincount(groups)
    if len(sizes) < members:
        raise InputError(f"{what} has {len(sizes)} values, too few for {members} members")
    owners, held = np.empty(len(sizes), dtype=int), np.zeros(members)
    for group in np.argsort(-sizes, kind="stable"):
        owners[group] = held.argmin()
        held[owners[group]] += sizes[group]
    return [np.flatnonzero(owners[groups] == member) for member in range(members)]


def _positive(text: str) -> float:
    try:
        if 0 < (alpha := float(text)) < math.inf:
            return alpha
    except ValueError:
        pass
    raise InputError(f"dirichlet:ALPHA needs a number above 0, not {text!r}")
