"""`features`: the table that an exchange trains on and scores."""

from collections.abc import Callable, Collection, Mapping

import pandas as pd

from fedbus.data.columns import VERSION_COLUMN
from fedbus.data.files import Source
from fedbus.errors import InputError, choose, listed
from fedbus.trades.cases import read_labels
from fedbus.trades.headers import USUAL_NAMES
from fedbus.trades.ledger import read_ledger
from fedbus.trades.signs import VERSION, account_signs

# Past these, sums of floats hold only their own rounding.
_DECIMALS = 9


def features(
    trades: Source,
    cases: Source | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    time_format: str | None = None,
    timezone: str | None = None,
    confirmed: Collection[str] = (),
    cleared: Collection[str] = (),
    progress: Callable[[str], object] = lambda line: None,
) -> pd.DataFrame:
    """Runs `fedbus features`. `columns` maps its names, such as "time", to those in the files."""
    mapped = dict(columns or {})
    for column in mapped:
        choose("column to map", column, USUAL_NAMES)
    # The small file first, so that a mistake in it does not wait for the large one.
    labels = None if cases is None else read_labels(cases, mapped, confirmed, cleared)
    ledger = read_ledger(trades, mapped, time_format, timezone)
    table = account_signs(ledger).round(_DECIMALS).set_axis(ledger.accounts.index)
    table.insert(0, "account", ledger.accounts)
    table[VERSION_COLUMN] = VERSION
    progress(f"{len(ledger.time):,} trades, {len(table):,} accounts")

    if labels is not None:
        idle = labels.index.difference(table.index)
        if len(idle) == len(labels):
            raise InputError(f"no account in the cases, such as {listed(idle[:3])}, has a trade")
        if len(idle):
            progress(f"{len(idle):,} accounts have a case but no trade: {listed(idle, 5)}")
        table["label"] = label = labels.reindex(table.index).astype("Int8")
        progress(
            f"{(label == 1).sum():,} confirmed and {(label == 0).sum():,} cleared; "
            f"{label.isna().sum():,} have no closed case, and stay unlabelled"
        )
    return table.reset_index(drop=True)
