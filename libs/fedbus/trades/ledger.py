"""Trades as numbers, in one order whatever the file's."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute

from fedbus.data.files import Source, read_table
from fedbus.data.table import Table
from fedbus.errors import InputError
from fedbus.tensors import Array
from fedbus.trades import headers
from fedbus.trades.times import read_times

COLUMNS = ("time", "size", "buyer", "seller", "asset", "price")  # Also the order of the trades.
_EXTREME = 1e100  # Within it, products and their sums stay finite.


@dataclass(frozen=True)
class Ledger:
    time: Array  # In microseconds.
    size: Array
    buyer: Array  # Places in `accounts`.
    seller: Array
    asset: Array
    price: Array
    accounts: "pd.Series[str]"  # How the file writes each, under its sorted identifier.


def read_ledger(
    source: Source, mapped: Mapping[str, str], time_format: str | None, zone: str | None
) -> Ledger:
    columns, accounts = _columns(source, mapped, time_format, zone)
    pa.default_memory_pool().release_unused()  # The file's text.
    keys = [(name, "ascending") for name in COLUMNS]
    order = pyarrow.compute.sort_indices(pa.table(columns), keys).to_numpy()
    return Ledger(**{name: columns.pop(name)[order] for name in COLUMNS}, accounts=accounts)


def _columns(
    source: Source, mapped: Mapping[str, str], time_format: str | None, zone: str | None
) -> "tuple[dict[str, Array], pd.Series[str]]":
    names: dict[str, str] = {}

    def narrow(table: Table) -> Table:
        names.update({column: headers.require(table, column, mapped) for column in COLUMNS})
        kept = {names[c]: table.cells(names[c]) for c in ("time", "buyer", "seller", "asset")}
        amounts = {names[column]: _amounts(table, names[column]) for column in ("price", "size")}
        return replace(table, frame=pd.DataFrame(kept | amounts))

    table = read_table(source, "the trades", narrow)
    if not len(table):
        raise InputError(f"{table.name} has no rows")
    price, size = table.numbers(names["price"]), table.numbers(names["size"])
    table.refuse(names["price"], ~((price >= 0) & (price < _EXTREME)), "but must be 0 or more")
    table.refuse(names["size"], ~((size > 1 / _EXTREME) & (size < _EXTREME)), "but must be above 0")
    (buyer, seller), accounts = table.ids(names["buyer"], names["seller"])
    (asset,), _ = table.ids(names["asset"])
    table = replace(table, frame=table.frame[[names["time"]]])  # Frees the identifiers' text.
    time = read_times(table, names["time"], time_format, zone)
    return dict(zip(COLUMNS, (time, size, buyer, seller, asset, price), strict=True)), accounts


def _amounts(table: Table, column: str) -> Array:
    if (cells := table.cells(column)).dtype.name.lower() != "float32":
        return table.numbers(column)
    # By way of its digits, or a size of 0.1 would be 0.100000001, which is not round.
    return np.asarray(pa.array(cells).cast(pa.string()).cast(pa.float64()))
