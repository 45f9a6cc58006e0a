"""Who looks like a poisoner, with a memory across rounds. The default rule and alerts both ask.

Honest members that have met different fraud lie far apart, so distance shows only loud attacks.
But in a few directions, which the method names, honest members do not stand out and a quiet
attack must. Standing out there on the harmful side, round after round, is the sign.
"""

from dataclasses import dataclass
from typing import get_args

import numpy as np
from scipy.special import chdtri

from fedbus.rules.ballot import Ballot, Decision, Harm
from fedbus.rules.geometric_median import median_shares
from fedbus.rules.geometry import Geometry, measure
from fedbus.tensors import Array, norm

_REMEMBERED = (*get_args(Harm), "together")
MEMORY = 2 + len(_REMEMBERED)  # Whether it was dropped, how much is remembered, and each sum.

# For the harms, in deviations from the middle member.
_LIMITS = {"hides": 1.6, "opposes": 3.5, "reference": 1.6, "together": 0.5, "far": 2.5}
_FOR_NEW_FRAUD = {"hides": 1.0, "together": 0.5}  # The most that each limit is raised by.
_FADING = 0.8
_DOUBT = 0.3  # Rounds' worth of innocence that everyone starts with.
_IN_ONE_ROUND = 2.2  # How far past a limit needs no history, as when a sleeper wakes.
_WORST_REMEMBERED = 8.0
_CHANCE_OF_TWINS = 1e-7
_CHANCE_OF_STEP = 0.99
_WAYS_TO_DIFFER = 128  # However long the updates, honest members differ in few directions.
_APART = 1.15
_DISTRUSTED = 0.05


@dataclass(frozen=True)
class Screening:
    signs: dict[str, Array]  # Under each reason, each member's score. Past 1 it is suspect.
    partners: Array  # Whom each moves with most.
    dropped: dict[int, str]  # The strongest sign of each suspect. They are always a minority.
    memory: Array


def screened(ballot: Ballot) -> Decision:
    """The weighted mean of those that are not suspect."""
    found = screen(ballot)
    kept = np.setdiff1d(np.arange(len(ballot.updates)), list(found.dropped))
    return Decision(ballot.updates.combined(ballot.weights(kept)), found.dropped, found.memory)


def screen(ballot: Ballot) -> Screening:
    updates, n = ballot.updates, len(ballot.updates)
    memory = np.zeros((n, MEMORY)) if ballot.memory is None else ballot.memory
    noise = np.zeros(n) if ballot.noise is None else ballot.noise
    trusted = memory[:, 0] == 0 if (memory[:, 0] == 0).sum() > n / 2 else np.ones(n, bool)
    # One vote each: a claim of many rows must not move the centre towards its claimant.
    votes, geometry = np.where(trusted, 1, _DISTRUSTED), measure(updates)
    centre = median_shares(geometry, votes / votes.sum())
    distances = np.sqrt(geometry.from_mean(centre))
    # A small member's update is mostly noise, which puts it far away through no fault.
    usual = np.maximum(np.median(distances), noise * updates.size**0.5) + 1e-100

    now = dict.fromkeys(_REMEMBERED, np.zeros(n))
    if ballot.harms is not None and (harms := ballot.harms(updates.combined(centre))):
        directions = np.array([way / (norm(way) or 1) for way in harms.values()], np.float64)
        for harm, along in zip(harms, updates.along(directions).T, strict=True):
            along = along - np.median(along[trusted])
            least = usual / min(updates.size, _WAYS_TO_DIFFER) ** 0.5
            spread = np.maximum(least, np.median(np.abs(along[trusted])))
            now[harm] = along / spread
    alike = _nearer_than_noise(geometry, noise, updates.size, _CHANCE_OF_STEP)
    now["together"], partners = _in_step(geometry, centre, alike, updates.size)
    now["together"] *= distances > _APART * usual

    fresh = np.column_stack([np.ones(n), *now.values()]).clip(-_WORST_REMEMBERED, _WORST_REMEMBERED)
    sums = _FADING * memory[:, 1:] + fresh
    signs = {"far": distances / usual}
    for sign, total in zip(now, sums.T[1:], strict=True):
        signs[sign] = np.maximum(total / (sums[:, 0] + _DOUBT), now[sign] / _IN_ONE_ROUND)
    brings_fraud = signs.pop("flags").clip(0, 1)
    signs = {sign: score / _LIMITS[sign] for sign, score in signs.items()}
    # An honest member that is rich in fraud opposes too, but it does not also hide.
    signs["opposes"] = np.minimum(signs["opposes"], 2 * signs["hides"])
    # Those that alone know a kind of fraud move together, and lack the kinds that the model flags.
    # Dropped for that, they would never teach it theirs, and so would stand out for ever.
    for sign, allowance in _FOR_NEW_FRAUD.items():
        signs[sign] /= 1 + allowance * brings_fraud
    twins = _nearer_than_noise(geometry, noise, updates.size, _CHANCE_OF_TWINS)
    signs["twin"] = twins.any(axis=1) * _WORST_REMEMBERED

    worst = np.max([*signs.values()], axis=0)
    suspects = worst > max(1, np.sort(worst)[n // 2])
    return Screening(
        signs,
        np.where(twins.any(axis=1), twins.argmax(axis=1), partners),
        {int(m): max(signs, key=lambda sign: signs[sign][m]) for m in np.flatnonzero(suspects)},
        np.column_stack([suspects, sums]),
    )


def _in_step(geometry: Geometry, centre: Array, alike: Array, size: int) -> tuple[Array, Array]:
    """Each member's greatest cosine, as seen from the centre, with one that is `alike`."""
    gram = geometry.about_mean(centre)
    lengths = np.sqrt(np.maximum(gram.diagonal(), 1e-200))
    cosines = np.where(alike, gram / lengths / lengths[:, None], 0)
    # In few dimensions any two directions are alike.
    chance = max(1, 3.5 / size**0.5 / _LIMITS["together"])
    return cosines.max(axis=1).clip(0, 1) / chance, cosines.argmax(axis=1)


def _nearer_than_noise(geometry: Geometry, noise: Array, size: int, chance: float) -> Array:
    """Pairs so near that two noised copies of one update come nearer with just that chance."""
    near: Array = geometry.squared <= (noise[:, None] ** 2 + noise**2) * chdtri(size, 1 - chance)
    np.fill_diagonal(near, False)
    return near
