"""Each feature against its line in the manual, written as plainly as it can be."""

import math
from collections import Counter, namedtuple
from decimal import Decimal
from statistics import fmean, median, pstdev

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedbus
from fedbus.trades import signs
from fedbus.trades.exchanges import exchange

Trade = namedtuple("Trade", "time size buyer seller asset price")
ACCOUNTS = st.sampled_from("abcde")
TRADES = st.builds(
    Trade,
    time=st.integers(0, 12).map(lambda halves: 1_700_000_000 + 1800 * halves),
    size=st.sampled_from([1.0, 1.0, 1.03, 0.3, 250.0, 0.00712, 1000.0, 99.99]),
    buyer=ACCOUNTS,
    seller=ACCOUNTS,
    asset=st.sampled_from("xxxy"),
    price=st.sampled_from([10.0, 10.5, 7.25]),
)


def onward(trades, i):
    bought = trades[i]
    sales = [
        j
        for j, t in enumerate(trades)
        if (t.seller, t.asset) == (bought.buyer, bought.asset) != (t.buyer, t.asset)
        and 0 <= t.time - bought.time <= 4 * 3600
    ]
    alike = (j for j in sales[:16] if abs(trades[j].size - bought.size) <= 0.05 * bought.size)
    return None if bought.buyer == bought.seller else next(alike, None)


def impact(trades, trade):
    earlier = [t for t in trades if t.asset == trade.asset and t.time < trade.time]
    if earlier:
        last = fmean(t.price for t in earlier if t.time == earlier[-1].time)
        yield abs(trade.price - last) / ((trade.price + last) / 2)


def naive(trades, account):
    trades, round_trips, rings = sorted(trades), set(), set()
    for i, first in enumerate(trades):
        path = [i]
        while len(path) < 5 and (following := onward(trades, path[-1])) is not None:
            path.append(following)
            if trades[following].buyer == first.seller:
                (round_trips if len(path) == 2 else rings).update(path)
                break

    mine = {i: t for i, t in enumerate(trades) if account in (t.buyer, t.seller)}
    own, n = list(mine.values()), len(mine)
    volume, net = sum(t.price * t.size for t in own), 0
    for asset in {t.asset for t in own}:
        held = [t for t in own if t.asset == asset]
        change = sum(t.size * ((t.buyer == account) - (t.seller == account)) for t in held)
        net += abs(change) * sum(t.price * t.size for t in held) / sum(t.size for t in held)
    others = Counter(t.seller if t.buyer == account else t.buyer for t in own)
    lots = Counter((t.asset, t.size) for t in own)
    digits = [Decimal(str(t.size)).normalize().as_tuple().digits for t in own]
    firsts = Counter(d[0] for d in digits)
    gaps = np.diff([t.time for t in own]).tolist()
    impacts = [found for t in own for found in impact(trades, t)]
    return {
        "trades": n,
        "volume": volume,
        "net_to_volume": net / volume,
        "self_trade_share": fmean(t.buyer == t.seller for t in own),
        "round_trip_share": fmean(i in round_trips for i in mine),
        "ring_share": fmean(i in rings for i in mine),
        "passed_on_share": fmean(onward(trades, i) is not None for i in mine),
        "top_counterparty_share": max(others.values()) / n,
        "counterparty_concentration": sum((k / n) ** 2 for k in others.values()),
        "repeated_size_share": fmean(lots[t.asset, t.size] > 1 for t in own),
        "round_size_share": fmean(len(d) <= 2 for d in digits),
        "benford_deviation": sum(abs(firsts[d] / n - math.log10(1 + 1 / d)) for d in range(1, 10))
        / 2,
        "median_gap": median(gaps) if gaps else math.nan,
        "gap_irregularity": pstdev(gaps) / fmean(gaps) if any(gaps) else math.nan,
        "price_impact": fmean(impacts) if impacts else math.nan,
    }


def assert_naive(trades):
    table = fedbus.features(pd.DataFrame(trades)).set_index("account")
    assert list(table.index) == sorted({t.buyer for t in trades} | {t.seller for t in trades})
    for account, row in table[list(signs.FEATURES)].iterrows():
        assert dict(row) == pytest.approx(naive(trades, account), abs=1e-8, nan_ok=True)
    return table


@given(st.lists(TRADES, min_size=1, max_size=40))
def test_features_match_a_naive_implementation(trades):
    assert_naive(trades)


@pytest.mark.parametrize("length", range(1, 7))
def test_a_lot_that_comes_home_is_marked_by_the_length_of_its_way(length):
    names = "abcdef"[:length]
    lap = [Trade(60 * i, 5.0, names[(i + 1) % length], names[i], "x", 1.0) for i in range(length)]
    shares = assert_naive(lap)[["self_trade_share", "round_trip_share", "ring_share"]]
    assert shares.to_numpy().tolist() == [[length == 1, length == 2, 3 <= length <= 5]] * length


def test_a_crowded_ledger_in_many_slabs_matches_too(monkeypatch):
    monkeypatch.setattr(signs, "_SLAB", 50)
    random = np.random.default_rng(0)
    sizes, names = random.lognormal(size=200).round(3), random.choice([*"abcdaaaa"], (200, 2))
    assert_naive(
        [Trade(i // 3, sizes[i], *map(str, names[i]), "x", 1.0 + i % 7) for i in range(200)]
    )


def test_the_order_of_the_trades_changes_no_bit():
    trades = exchange(1, accounts=100).trades
    trades["time"] = trades["time"].dt.floor("h")  # Many ties.
    assert fedbus.features(trades.sample(frac=1, random_state=0)).equals(fedbus.features(trades))
