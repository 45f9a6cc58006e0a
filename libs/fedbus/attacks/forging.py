"""Attacks on the update itself."""

import numpy as np

from fedbus.attacks.attacker import Attacker
from fedbus.data.rows import Rows
from fedbus.rounds.bounds import norm_bound
from fedbus.rounds.compression import pack
from fedbus.runtime.service import Context
from fedbus.tensors import Array, norm, unflatten
from fedbus_schemas.events import RoundOpened, UpdateSubmitted
from fedbus_schemas.plan import Plan


class Forger(Attacker):
    most = 1e6
    overhears = True
    needs = "updates that it can overhear, without secure aggregation"

    @classmethod
    def suits(cls, plan: Plan) -> bool:
        return not plan.secure_aggregation

    def answer(self, ctx: Context, opening: RoundOpened) -> UpdateSubmitted:
        update = super().answer(ctx, opening)
        if not update.tensors:
            return update
        own = self.sent(opening, update.tensors)
        honest = np.array(self.coalition.overheard.get(opening.round) or [own])
        forged = self.forge(own, honest, norm_bound(terms := opening.terms, update.n_samples))
        packed = terms.compression != "none"
        tensors = pack(terms, forged, np.inf) if packed else unflatten(forged, terms.shapes)
        return update.model_copy(update={"tensors": self.updates.put_tensors(tensors)})

    def forge(self, own: Array, honest: Array, longest: float) -> Array:
        raise NotImplementedError


class SignFlip(Forger):
    usual = 4.0

    def forge(self, own: Array, honest: Array, longest: float) -> Array:
        against: Array = -self.coalition.strength * honest.mean(axis=0)
        return against


class InnerProduct(SignFlip):
    """The same, but short enough to lie among the honest (Xie, Koyejo and Gupta 2019)."""

    usual = 0.5


class Scale(Forger):
    usual = 10.0

    def forge(self, own: Array, honest: Array, longest: float) -> Array:
        return self.coalition.strength * own


class Noise(Forger):
    """A random direction, at this share of the longest update that verification lets through."""

    usual = 0.9

    def forge(self, own: Array, honest: Array, longest: float) -> Array:
        direction = self.coalition.random.normal(size=len(own))
        return direction * self.coalition.strength * longest / norm(direction)


class LittleIsEnough(Forger):
    """Each value this many deviations below the honest mean (Baruch, Baruch and Goldberg 2019)."""

    usual = 1.5

    def forge(self, own: Array, honest: Array, longest: float) -> Array:
        shifted: Array = honest.mean(axis=0) - self.coalition.strength * honest.std(axis=0)
        return shifted


class MinMax(Forger):
    """Against the honest mean, no farther from any of them than they are from each other.

    From Shejwalkar and Houmansadr 2021.
    """

    def forge(self, own: Array, honest: Array, longest: float) -> Array:
        mean = honest.mean(axis=0)
        away, offsets = -mean / (norm(mean) or 1), honest - mean
        widest = max(norm(one - other) for one in honest for other in honest)
        # For each honest update, the step at which its distance reaches the widest.
        along = offsets @ away
        steps = along + np.sqrt(np.maximum(along**2 + widest**2 - (offsets**2).sum(axis=1), 0))
        forged: Array = mean + self.coalition.strength * steps.min() * away
        return forged


class FreeRide(Attacker):
    """It uses none of its rows, and sends the noise alone under a plausible count."""

    _training = False

    def answer(self, ctx: Context, opening: RoundOpened) -> UpdateSubmitted:
        self._training = opening.kind != "count"
        return super().answer(ctx, opening)

    def rows(self, plan: Plan) -> Rows:
        rows = super().rows(plan)
        return rows.take(np.arange(0)) if self._training else rows


class Inflate(Attacker):
    """It claims this many times its rows, for the weight."""

    usual, most = 100.0, 1e6

    def answer(self, ctx: Context, opening: RoundOpened) -> UpdateSubmitted:
        update = super().answer(ctx, opening)
        claim = round(update.n_samples * self.coalition.strength)
        return update.model_copy(update={"n_samples": claim})
