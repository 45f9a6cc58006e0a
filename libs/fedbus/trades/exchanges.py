"""Synthetic exchanges, and synthetic public rows for real ones."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedbus.data.dealing import seeded
from fedbus.data.files import Source, read_table
from fedbus.data.table import Table
from fedbus.trades.accounts import features
from fedbus.trades.synthetic import WASH_TRADING, Style, synthetic_trades

SYNTHETIC = "synthetic"  # In place of a file of public rows.
WASHING = 0.15
EVERY_KIND = dict.fromkeys(WASH_TRADING, WASHING / len(WASH_TRADING))
_OF_ITS_MAIN_KIND = 0.98
_PUBLIC_MARKETS = 16


@dataclass(frozen=True)
class Books:
    trades: pd.DataFrame
    cases: pd.DataFrame

    def table(self) -> pd.DataFrame:
        return features(self.trades, self.cases)


def exchange(
    number: int, *, months: int = 1, accounts: int = 1000, seed: int = 0, style: Style | None = None
) -> Books:
    """Its books up to that month, each of which brings new accounts. Earlier ones never change.

    From number 1 on, each has met one kind of wash trading and hardly any of the others, and has
    closed a case on three accounts in four. Number 0 has met every kind, and judged everyone.
    """
    kinds, shares = list(WASH_TRADING), EVERY_KIND
    if number:
        shares = dict.fromkeys(kinds, WASHING * (1 - _OF_ITS_MAIN_KIND) / (len(kinds) - 1))
        shares[kinds[(number - 1) % len(kinds)]] = WASHING * _OF_ITS_MAIN_KIND
    all_trades, all_cases = [], []
    for month in range(1, months + 1):
        random = seeded(seed, number, month)
        trades, planted = synthetic_trades(accounts, shares, random, style, month)
        cases = planted.rename_axis("account").reset_index(name="kind")
        cases.insert(1, "outcome", np.where(planted == "", "cleared", "confirmed"))
        progress = random.random(accounts) * bool(number)
        cases.loc[progress > 0.75, ["outcome", "kind"]] = "open", ""
        all_trades.append(trades)
        all_cases.append(cases[progress < 0.8])
    return Books(pd.concat(all_trades, ignore_index=True), pd.concat(all_cases, ignore_index=True))


def read_public(source: Source) -> Table:
    """A plan's public rows: a table, or the word that asks for generated ones."""
    if not isinstance(source, pd.DataFrame) and str(source) == SYNTHETIC:
        return read_table(public_rows(), "the synthetic public rows")
    return read_table(source, "the public data frame")


def public_rows(seed: int = 0) -> pd.DataFrame:
    """From markets of many styles, since nothing may be known of the members' own."""
    random = seeded(seed)

    def market(number: int) -> pd.DataFrame:
        activity, value, volatility, haste, round_lots = np.exp(
            random.uniform([-2.5, -4, -2.5, -0.7, -2], [1.8, 4, 2.5, 3, 0.7])
        )
        style = Style(activity, value, volatility, haste, round_lots)
        return features(synthetic_trades(120, EVERY_KIND, random, style, number)[0])

    return pd.concat(map(market, range(1, _PUBLIC_MARKETS + 1)), ignore_index=True)
