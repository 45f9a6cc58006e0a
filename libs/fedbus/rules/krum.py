"""Rules that keep the updates nearest to the others (Blanchard et al. 2017; El Mhamdi et al. 2018).

Equal scores go to the earlier update. Nearness counts members, not their weights.
"""

import numpy as np

from fedbus.rules.ballot import Ballot, Decision
from fedbus.rules.geometry import measure
from fedbus.rules.order import mean, ranked, width
from fedbus.tensors import Array


def krum(ballot: Ballot) -> Decision:
    best = int(_scores(measure(ballot.updates).squared, ballot.byzantine).argmin())
    return Decision(ballot.updates.row(best), _others(ballot, [best]))


def multi_krum(ballot: Ballot) -> Decision:
    scores = _scores(measure(ballot.updates).squared, ballot.byzantine)
    kept = scores.argsort(kind="stable")[: len(scores) - ballot.byzantine]
    return Decision(ballot.updates.combined(ballot.weights(kept)), _others(ballot, kept.tolist()))


def bulyan(ballot: Ballot) -> Decision:
    """Krum picks n − 2f, one at a time. Each column then averages the n − 4f nearest its median."""
    squared, attackers = measure(ballot.updates).squared, ballot.byzantine
    left, kept = list(range(len(squared))), list[int]()
    while len(left) > 2 * attackers:
        kept.append(left.pop(int(_scores(squared[np.ix_(left, left)], attackers).argmin())))
    count, averaged = len(kept), len(kept) - 2 * attackers

    def nearest_the_median(block: Array) -> Array:
        rows = ranked(block[kept], 0, count)
        middle = rows[(count - 1) // 2] / 2 + rows[count // 2] / 2
        window = list(rows[:averaged])
        for low in range(count - averaged):  # The window slides up while that brings it nearer.
            high = rows[low + averaged]
            nearer = high - middle < middle - rows[low]
            window[low % averaged] = np.where(nearer, high, window[low % averaged])
        return mean(window)

    aggregate = ballot.updates.columnwise(nearest_the_median, width(ballot.updates))
    return Decision(aggregate, _others(ballot, kept))


def _scores(squared: Array, attackers: int) -> Array:
    neighbours = max(1, len(squared) - attackers - 2)
    scores: Array = np.sort(squared)[:, 1 : neighbours + 1].sum(axis=1)
    return scores


def _others(ballot: Ballot, kept: list[int]) -> dict[int, str]:
    return dict.fromkeys(sorted(set(range(len(ballot.updates))) - set(kept)), "outlying")
