"""What the answers to a probe or an evaluation say of each member."""

from collections.abc import Sequence

import numpy as np

from fedbus.models.losses import MAX_LOSS
from fedbus.rounds.measuring import LOSS_UNIT
from fedbus.tensors import Array, Tensors, norm
from fedbus_schemas.events import Reading

_MOMENTUM = 0.9
_LONGEST = 2.0  # Of the median probe, so that nobody is chosen for shouting.
_CLEAR = 10.0  # How many deviations of noise a count must be, for a rate to be taken over it.


def with_momentum(before: Array | None, gradient: Array) -> Array:
    return gradient if before is None else _MOMENTUM * before + (1 - _MOMENTUM) * gradient


def probed(probes: Sequence[Tensors], momentum: Array) -> list[Reading]:
    """How far a step on each member's rows goes the way that the reference rows want."""
    # In float64 whatever was sent, or the sums would differ from one processor to another.
    sums = []
    direction = momentum / (norm(momentum) + 1e-12)
    for gradient in (probe["gradient"].astype(np.float64, copy=False) for probe in probes):
        sums.append((norm(gradient), gradient @ direction))
    lengths, projections = np.array(sums).T
    shares = np.minimum(1, _LONGEST * np.median(lengths) / (lengths + 1e-12))
    return [
        Reading(
            projection=projection,
            loss=np.clip(probe["loss"][0], 0, MAX_LOSS / LOSS_UNIT) * LOSS_UNIT,
        )
        for probe, projection in zip(probes, shares * projections, strict=True)
    ]


def evaluated(answer: Tensors, noise: float) -> Reading:
    """`noise` is the deviation in each of its values."""
    gaps = [
        gap for cells in answer.get("outcomes", ()) if (gap := odds_gap(cells, noise)) is not None
    ]
    return Reading(
        accuracy=_share(answer["received"], noise),
        local_accuracy=_share(answer["local"], noise) if "local" in answer else None,
        odds_gap=float(np.median(gaps)) if gaps else None,
    )


def odds_gap(cells: Array, noise: float) -> float | None:
    """The larger of the gaps in true and false positive rates, of those that are defined."""
    rates = [[_share(predicted[::-1], noise) for predicted in side] for side in cells]
    gaps = [abs(a - b) for a, b in zip(*rates, strict=True) if a is not None and b is not None]
    return max(gaps, default=None)


def _share(pair: Array, noise: float) -> float | None:
    """The first's share of both."""
    halves = pair.astype(np.float64) / 2  # Their sum cannot overflow.
    if halves.sum() <= _CLEAR * noise / 2**0.5:
        return None
    return float(np.clip(halves[0], 0, halves.sum()) / halves.sum())
