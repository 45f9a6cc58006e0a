"""Synthetic trades: several kinds of wash trading, among honest accounts that look like them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np
import pandas as pd

from fedbus.tensors import Array

MINUTE, HOUR, DAY = 60.0, 3600.0, 86_400.0
MONTH = 30 * DAY
_FIRST_DAY = pd.Timestamp("2026-01-01", tz="UTC")
_ASSETS = {"BTC": 40_000.0, "ETH": 2_500.0, "SOL": 100.0, "XRP": 1.0}
_PRICES = np.array([*_ASSETS.values()])


@dataclass(frozen=True)
class Style:
    """What differs from one market to the next, each as a multiple of the usual."""

    activity: float = 1.0
    value: float = 1.0
    volatility: float = 1.0
    haste: float = 1.0  # How soon a lot is passed on.
    round_lots: float = 1.0


class _Market:
    def __init__(self, accounts: int, style: Style, random: np.random.Generator) -> None:
        self.accounts, self.style, self.random = accounts, style, random
        self.batches: list[tuple[Array, ...]] = []

    def trade(
        self, time: Array, buyer: object, seller: object, asset: object, size: object
    ) -> None:
        self.batches.append(
            np.broadcast_arrays(time, *map(np.asarray, (buyer, seller, asset, size)))
        )

    def times(self, typical: float) -> Array:
        count = 2 + int(typical * self.style.activity * self.random.lognormal(0, 0.6))
        return self.random.uniform(0, MONTH, count)

    def waits(self, typical: float, n: int) -> Array:
        return self.random.exponential(typical / self.style.haste, n)

    def strangers(self, n: int) -> Array:
        return self.random.integers(self.accounts, size=n)

    def sizes(self, asset: int | Array, n: int) -> Array:
        values = self.style.value * self.random.lognormal(self.random.normal(6, 0.8), 0.9, n)
        sizes = values / _PRICES[asset]
        by_hand = self.random.random(n) < self.random.uniform(0, 0.5) * self.style.round_lots
        return np.where(by_hand, _to_digits(sizes, 1), sizes)

    def asset(self) -> int:
        return int(self.random.integers(len(_PRICES)))

    def either_side(self, time: Array, one: object, other: object, asset: int | Array) -> None:
        buys = self.random.random(len(time)) < self.random.uniform(0.2, 0.8)
        sides = np.asarray(one), np.asarray(other)
        buyer, seller = np.where(buys, *sides), np.where(buys, *sides[::-1])
        self.trade(time, buyer, seller, asset, self.sizes(asset, len(time)))

    def pass_around(self, path: list[int], laps: float, gap: float) -> None:
        """The same lot, nearly, goes from each account of the path to the next."""
        time, asset = self.times(laps), self.asset()
        size = self.sizes(asset, len(time))
        for seller, buyer in pairwise(path):
            time = time + self.waits(gap, len(time))
            self.trade(time, buyer, seller, asset, size * self.random.normal(1, 0.01, len(time)))


def _to_digits(values: Array, digits: int) -> Array:
    scale = 10.0 ** (digits - 1 - np.floor(np.log10(values)))
    rounded: Array = (values * scale).round() / scale
    return rounded


def _retail(market: _Market, group: list[int]) -> None:
    """Everyone does this. Wash traders do it for cover."""
    time = market.times(8)
    assets = market.random.integers(len(_PRICES), size=len(time))
    market.either_side(time, group[0], market.strangers(len(time)), assets)


def _market_maker(market: _Market, group: list[int]) -> None:
    """Sells what it has just bought, and now and then meets its own order."""
    time, asset, (maker,) = market.times(30), market.asset(), group
    size = market.sizes(asset, len(time))
    market.trade(time, maker, market.strangers(len(time)), asset, size)
    takers = np.where(market.random.random(len(time)) < 0.06, maker, market.strangers(len(time)))
    market.trade(time + market.waits(10 * MINUTE, len(time)), takers, maker, asset, size)


def _saver(market: _Market, group: list[int]) -> None:
    time = np.arange(market.random.uniform(0, DAY), MONTH, market.random.choice([1, 2]) * DAY)
    asset = market.asset()
    market.trade(time, group[0], market.strangers(len(time)), asset, market.sizes(asset, 1))


def _desk_and_client(market: _Market, group: list[int]) -> None:
    """Two who deal mostly with each other, and now and then undo a trade."""
    market.either_side(market.times(18), group[0], group[1], market.asset())
    if market.random.random() < 0.3:
        market.pass_around([*group, group[0]], laps=0.5, gap=HOUR)


def _broker_chain(market: _Market, group: list[int]) -> None:
    """Lots pass through a broker, and do not come back."""
    market.pass_around(group, laps=7, gap=20 * MINUTE)


def _self_trades(market: _Market, group: list[int]) -> None:
    market.pass_around(group * 2, laps=6, gap=MINUTE)


def _circle(market: _Market, group: list[int]) -> None:
    gap = market.random.choice([2 * MINUTE, 20 * MINUTE, HOUR])
    market.pass_around([*group, group[0]], laps=6, gap=gap)


# How many accounts act together, and what they do.
_Behaviour = tuple[int, Callable[[_Market, list[int]], None]]
_LOOK_ALIKES: list[_Behaviour] = [
    (1, _market_maker),
    (1, _saver),
    (2, _desk_and_client),
    (3, _broker_chain),
]
WASH_TRADING: dict[str, _Behaviour] = {
    "self-trade": (1, _self_trades),
    "round-trip": (2, _circle),
    "ring": (3, _circle),
}


def synthetic_trades(
    accounts: int,
    washing: Mapping[str, float],
    random: np.random.Generator,
    style: Style | None = None,
    month: int = 1,
) -> tuple[pd.DataFrame, "pd.Series[str]"]:
    """A month of trades among new accounts, and by account its kind of wash trading, or "".

    `washing` gives the share of accounts that use each kind in WASH_TRADING.
    """
    market = _Market(accounts, style or Style(), random)
    kinds, unused = np.full(accounts, "", object), iter(random.permutation(accounts).tolist())
    for account in range(accounts):
        _retail(market, [account])
    shares = [(behaviour, 0.07, "") for behaviour in _LOOK_ALIKES]
    shares += [(WASH_TRADING[kind], share, kind) for kind, share in washing.items()]
    for (together, act), share, kind in shares:
        for _ in range(round(share * accounts / together)):
            group = list(islice(unused, together))
            act(market, group)
            kinds[group] = kind

    time, buyer, seller, asset, size = map(np.concatenate, zip(*market.batches, strict=True))
    names = pd.Index([f"acct-{month:02}-{account:05}" for account in range(accounts)])
    price = _PRICES[asset] * random.lognormal(0, 0.002 * market.style.volatility, len(time))
    columns = {
        "time": _FIRST_DAY + pd.to_timedelta((time + (month - 1) * MONTH).round(), unit="s"),
        "buyer": names[buyer],
        "seller": names[seller],
        "asset": pd.Index(_ASSETS)[asset],
        "price": _to_digits(price, 6),
        "size": _to_digits(size, 6),
    }
    trades = pd.DataFrame(columns).sort_values("time", ignore_index=True, kind="stable")
    return trades, pd.Series(kinds, names, dtype="str")
