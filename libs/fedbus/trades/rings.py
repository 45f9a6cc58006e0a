"""Following a lot from hand to hand, to see whether it comes home."""

import numpy as np

from fedbus.tensors import Array
from fedbus.trades.ledger import Ledger

WITHIN = 4 * 3600 * 10**6
SIZE_TOLERANCE = 0.05
SALES_TRIED = 16
LONGEST_RING = 5


def onward_sales(ledger: Ledger) -> Array:
    """For each trade, the one in which its buyer passes the lot on, or -1.

    That is the first of the buyer's next sales of the asset to match in size, and to come in time.
    A sale at the same instant counts, since many clocks are coarser than a trade.
    """
    onward = np.full(len(ledger.time), -1, np.int32)
    trades = np.flatnonzero(ledger.buyer != ledger.seller)
    # One number sorts by holder, asset and then time, so that one search finds the next sale.
    assets, count = int(ledger.asset.max()) + 1, len(ledger.time)
    holdings = [
        side[trades].astype(np.int64) * assets + ledger.asset[trades]
        for side in (ledger.seller, ledger.buyer)
    ]
    if len(ledger.accounts) * assets * count >= 2**63:
        holdings = np.split(np.unique(holdings, return_inverse=True)[1].ravel(), 2)
    sales, purchases = (np.sort(holding * count + trades) for holding in holdings)
    del holdings, trades

    instants = np.searchsorted(ledger.time, ledger.time)  # The first trade at each one's time.
    holding, bought = np.divmod(purchases, count)
    at = np.searchsorted(sales, holding * count + instants[bought])
    sales = np.append(sales, -1)  # It belongs to no holding, and so ends the last one's search.
    for _ in range(SALES_TRIED):
        owner, sold = np.divmod(sales[at], count)
        alive = (owner == holding) & (ledger.time[sold] - ledger.time[bought] <= WITHIN)
        holding, bought, sold, at = holding[alive], bought[alive], sold[alive], at[alive]
        size = ledger.size[bought]
        same = np.abs(ledger.size[sold] - size) <= SIZE_TOLERANCE * size
        onward[bought[same]] = sold[same]
        holding, bought, at = holding[~same], bought[~same], at[~same] + 1
    return onward


def laps(ledger: Ledger, onward: Array) -> tuple[Array, Array]:
    """Which trades are part of a round trip, and which of a ring of three or more."""
    round_trip, ring = np.zeros((2, len(onward)), bool)
    paths = np.flatnonzero(onward >= 0)[None]
    for length in range(2, LONGEST_RING + 1):
        paths = np.vstack([paths, onward[paths[-1]]])
        paths = paths[:, paths[-1] >= 0]
        home = ledger.buyer[paths[-1]] == ledger.seller[paths[0]]
        (round_trip if length == 2 else ring)[paths[:, home]] = True
        paths = paths[:, ~home]
    return round_trip, ring
