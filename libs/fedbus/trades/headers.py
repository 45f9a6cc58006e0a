"""Finding a file's columns under the names that exchanges give them."""

import re
from collections.abc import Mapping

from fedbus.data.cells import fold
from fedbus.data.table import Table
from fedbus.errors import InputError, listed

# After each column's own name come those that are taken in its absence.
USUAL_NAMES = {
    "time": ("timestamp", "datetime", "date time", "trade time", "executed at", "date"),
    "buyer": ("buyer id", "buyer account", "buy account"),
    "seller": ("seller id", "seller account", "sell account"),
    "asset": ("symbol", "instrument", "pair", "market", "ticker"),
    "price": (),
    "size": ("quantity", "qty"),
    "account": ("account id",),
    "outcome": ("label", "result", "verdict", "disposition"),
    "status": ("state",),
}


def find(table: Table, column: str, mapped: Mapping[str, str]) -> str | None:
    if column in mapped:
        table.require([mapped[column]])
        return mapped[column]
    headers = {re.sub(r"[\s_-]+", " ", fold(name)): str(name) for name in table.frame.columns}
    if column in headers:
        return headers[column]
    found = [headers[name] for name in USUAL_NAMES[column] if name in headers]
    if len(found) > 1:
        raise InputError(
            f"{table.name}: any of {listed(found)} could be the {column}; "
            f"choose with --column {column}=NAME"
        )
    return found[0] if found else None


def require(table: Table, column: str, mapped: Mapping[str, str]) -> str:
    if (found := find(table, column, mapped)) is None:
        raise InputError(
            f"{table.name} has no column {column!r}, only {listed(table.frame.columns, 12)}; "
            f"name it with --column {column}=NAME"
        )
    return found
