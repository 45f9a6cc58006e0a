"""The signs of wash trading, for each account. A change to any of them is a new VERSION."""

import numpy as np
import pandas as pd

from fedbus.parallel import threads
from fedbus.tensors import Array
from fedbus.trades.ledger import Ledger
from fedbus.trades.rings import laps, onward_sales

VERSION = 1
FEATURES = (
    "trades",
    "volume",
    "net_to_volume",
    "self_trade_share",
    "round_trip_share",
    "ring_share",
    "passed_on_share",
    "top_counterparty_share",
    "counterparty_concentration",
    "repeated_size_share",
    "round_size_share",
    "benford_deviation",
    "median_gap",
    "gap_irregularity",
    "price_impact",
)

_BENFORD = np.log10(1 + 1 / np.arange(1, 10))
_SLAB = 400_000


def account_signs(ledger: Ledger) -> pd.DataFrame:
    """In the order of `ledger.accounts`."""
    onward = onward_sales(ledger)
    round_trip, ring = laps(ledger, onward)
    marks = {"round_trip": round_trip, "ring": ring, "passed_on": onward >= 0}
    marks["impact"] = _price_impacts(ledger)

    # Each trade once for each account in it, sorted by account and then as in the ledger.
    two_sided = np.flatnonzero(ledger.buyer != ledger.seller)
    sides = np.concatenate(
        [
            ledger.buyer.astype(np.int64) << 32 | np.arange(len(ledger.buyer)),
            ledger.seller[two_sided].astype(np.int64) << 32 | two_sided,
        ]
    )
    sides.sort()
    # Whole accounts, a few at a time, so that memory follows the ledger and not the work on it.
    cuts = np.unique(np.searchsorted(sides, sides[::_SLAB] >> 32 << 32))[1:]
    with threads() as pool:
        slabs = pool.map(lambda slab: _signs(_sides(ledger, marks, slab)), np.split(sides, cuts))
        return pd.concat(slabs)[list(FEATURES)]


def _price_impacts(ledger: Ledger) -> Array:
    """How far each price is from the asset's last at an earlier time, over the mean of the two."""
    order = np.sort(ledger.asset.astype(np.int64) << 32 | np.arange(len(ledger.asset))) & 2**32 - 1
    asset, time, price = ledger.asset[order], ledger.time[order], ledger.price[order]
    new = np.r_[True, (asset[1:] != asset[:-1]) | (time[1:] != time[:-1])]
    starts, instant = np.flatnonzero(new), new.cumsum() - 1
    # Trades at one instant have no order, so their mean price stands for them.
    means = np.add.reduceat(price, starts) / np.diff(starts, append=len(price))
    same_asset = np.r_[False, asset[starts[1:]] == asset[starts[:-1]]]
    before = np.where(same_asset, np.roll(means, 1), np.nan)[instant]
    impacts = np.empty(len(order))
    with np.errstate(invalid="ignore"):
        impacts[order] = 2 * np.abs(price - before) / (price + before)
    return impacts


def _sides(ledger: Ledger, marks: dict[str, Array], slab: Array) -> pd.DataFrame:
    account, trade = slab >> 32, slab & 2**32 - 1
    buyer, seller, size = ledger.buyer[trade], ledger.seller[trade], ledger.size[trade]
    # The first digits, from 10 up to 100. Rounding undoes what binary did to 0.3.
    digits = (size / 10.0 ** (np.floor(np.log10(size)) - 1)).round(9)
    digits[digits >= 100] /= 10
    gap = np.diff(ledger.time[trade], prepend=0) / 1e6
    gap[np.diff(account, prepend=-1) != 0] = np.nan
    columns = {
        "account": account,
        "other": np.where(buyer == account, seller, buyer),
        "asset": ledger.asset[trade],
        "size": size,
        "value": size * ledger.price[trade],
        "gained": size * (buyer == account) - size * (seller == account),
        "self": buyer == seller,
        "round": digits % 1 == 0,
        "digit": (digits // 10).astype(np.int64),
        "gap": gap,
    }
    return pd.DataFrame(columns | {name: mark[trade] for name, mark in marks.items()}, copy=False)


def _signs(sides: pd.DataFrame) -> pd.DataFrame:
    sides["repeated"] = sides.duplicated(["account", "asset", "size"], keep=False)
    accounts = sides.groupby("account")
    trades, volume, means = accounts.size(), accounts["value"].sum(), accounts.mean()

    held = sides.groupby(["account", "asset"])[["gained", "size", "value"]].sum()
    net = (held["gained"].abs() / held["size"] * held["value"]).groupby("account").sum()
    with_other = sides.groupby(["account", "other"]).size()
    digits = sides.groupby(["account", "digit"]).size().unstack(fill_value=0)
    digit_shares = digits.reindex(columns=range(1, 10), fill_value=0).div(trades, axis=0)
    return pd.DataFrame(
        {
            "trades": trades,
            "volume": volume,
            "net_to_volume": net / volume,
            "self_trade_share": means["self"],
            "round_trip_share": means["round_trip"],
            "ring_share": means["ring"],
            "passed_on_share": means["passed_on"],
            "top_counterparty_share": with_other.groupby("account").max() / trades,
            "counterparty_concentration": (with_other**2).groupby("account").sum() / trades**2,
            "repeated_size_share": means["repeated"],
            "round_size_share": means["round"],
            "benford_deviation": (digit_shares - _BENFORD).abs().sum(axis=1) / 2,
            "median_gap": accounts["gap"].median(),
            "gap_irregularity": accounts["gap"].std(ddof=0) / means["gap"],
            "price_impact": means["impact"],
        }
    )
