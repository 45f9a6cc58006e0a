"""Sensitive attributes. Each is COLUMN=VALUE, which a row has, lacks, or leaves empty."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from fedbus.data.cells import means
from fedbus.data.columns import MAX_CATEGORIES
from fedbus.data.table import Table
from fedbus.errors import InputError, listed
from fedbus.tensors import Array


def column_of(attribute: str) -> str:
    return attribute.partition("=")[0]


def settled(attribute: str, examples: Sequence[Table]) -> str:
    """A bare column means its commonest value, in rows that are no member's."""
    column, named, value = attribute.partition("=")
    table = next((table for table in examples if table.has(column)), None)
    if table is None:
        if named:
            return attribute
        raise InputError(f"no public rows have {column!r}; write the attribute as {column}=VALUE")
    counts = Counter(word for word in table.words(column) if word)
    if not 0 < len(counts) <= MAX_CATEGORIES:
        raise InputError(f"attribute {column!r} needs a column of up to {MAX_CATEGORIES} values")
    if named and means(value).isdisjoint(counts):
        raise InputError(f"column {column!r} holds {listed(sorted(counts))}, and not {value!r}")
    return attribute if named else f"{column}={max(sorted(counts), key=counts.__getitem__)}"


def read_groups(table: Table, attributes: Sequence[str]) -> Array:
    """A column for each attribute: 1, 0, or -1 where the cell is empty."""
    groups = np.empty((len(table), len(attributes)), np.int8)
    for own, attribute in zip(groups.T, attributes, strict=True):
        column, _, value = attribute.partition("=")
        words = table.words(column)
        own[:] = np.where(words == "", -1, np.isin(words, [*means(value)]))
    return groups
