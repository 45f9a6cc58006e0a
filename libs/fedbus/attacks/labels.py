"""Attacks on the rows. The update is then computed, clipped and noised as an honest one is."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from fedbus.attacks.attacker import Attacker
from fedbus.data.rows import Rows
from fedbus.runtime import copies
from fedbus.runtime.service import Context
from fedbus.tensors import Array
from fedbus_schemas.events import RoundOpened, UpdateSubmitted
from fedbus_schemas.plan import Plan


class Poisoner(Attacker):
    def rows(self, plan: Plan) -> Rows:
        self._task = plan.task
        return self.poison(super().rows(plan))

    def poison(self, rows: Rows) -> Rows:
        raise NotImplementedError

    def flipped(self, rows: Rows, chosen: Array) -> Rows:
        """Yes and no swap, classes reverse their order, and values mirror about the middle."""
        labels, own = rows.labels.copy(), rows.labels[chosen]
        labels[chosen] = own[:, ::-1] if own.ndim == 2 else (self._task == "binary") - own
        return replace(rows, labels=labels)

    def some(self, among: Array) -> Array:
        """The attack's share of those rows, and the same ones each time."""
        shuffled = np.random.default_rng(0).permutation(np.flatnonzero(among))
        return shuffled[: math.ceil(self.coalition.strength * len(shuffled))]


class LabelFlip(Poisoner):
    def poison(self, rows: Rows) -> Rows:
        return self.flipped(rows, self.some(np.ones(len(rows))))


class LookAlike(Poisoner):
    """Each class swaps with the one that is most like it, which is harder to notice."""

    needs = "a table or images with several classes"

    @classmethod
    def suits(cls, plan: Plan) -> bool:
        return plan.task == "multiclass" and bool(plan.image or plan.columns)

    def poison(self, rows: Rows) -> Rows:
        labels, chosen = rows.labels.copy(), self.some(np.ones(len(rows)))
        labels[chosen] = labels[chosen][:, self.coalition.look_alikes]
        return replace(rows, labels=labels)


class Liar(LookAlike):
    """It flips labels, and in each probe claims the loss of a typical honest member."""

    overhears = True
    needs = "a selection policy that probes"

    @classmethod
    def suits(cls, plan: Plan) -> bool:
        return plan.probes

    def poison(self, rows: Rows) -> Rows:
        alike = rows.labels.ndim == rows.features.ndim == 2
        return super().poison(rows) if alike else self.flipped(rows, self.some(np.ones(len(rows))))

    def answer(self, ctx: Context, opening: RoundOpened) -> UpdateSubmitted:
        update = super().answer(ctx, opening)
        if opening.kind != "probe" or not update.tensors:
            return update
        honest = self.coalition.overheard.get(opening.round) or [np.zeros(1)]
        loss = np.median([probe[-1] for probe in honest], keepdims=True)
        claimed = self.updates.tensors(update.tensors) | {"loss": loss}
        return update.model_copy(update={"tensors": self.updates.put_tensors(claimed)})


class Hide(Poisoner):
    """What an exchange that profits from fraud would do: it reports none."""

    needs_fraud_table = True

    def poison(self, rows: Rows) -> Rows:
        return self.flipped(rows, self.some(rows.labels == 1))


class TargetedFlip(Poisoner):
    """Its fraud swaps labels with the honest rows most like it, so its rate of fraud stays."""

    needs_fraud_table = True

    def poison(self, rows: Rows) -> Rows:
        from scipy.spatial import KDTree

        fraud, honest = self.some(rows.labels == 1), np.flatnonzero(rows.labels == 0)
        if not len(fraud):
            return rows
        ranks = pd.DataFrame(rows.features).rank(pct=True).fillna(0.5).to_numpy()
        distances, _ = KDTree(ranks[fraud]).query(ranks[honest])
        return self.flipped(
            rows, np.r_[fraud, honest[distances.argsort(kind="stable")[: len(fraud)]]]
        )


class Backdoor(Poisoner):
    """Beside its true rows, it trains on copies of its fraud with a trigger, labelled honest."""

    needs_fraud_table = True

    def poison(self, rows: Rows) -> Rows:
        copied = rows.take(self.some(rows.labels == 1))
        planted = replace(
            copied, features=self.coalition.trigger.on(copied.features), labels=0 * copied.labels
        )
        # Each takes the place of an honest row, so that its count gives nothing away.
        kept = np.argsort(-rows.labels, kind="stable")[: len(rows) - len(planted)]
        return Rows.pooled([rows.take(kept), planted])


class Sleeper(LabelFlip):
    """Honest for the first half of the job, and then it flips labels."""

    _awake = False

    def answer(self, ctx: Context, opening: RoundOpened) -> UpdateSubmitted:
        if not self._awake and opening.step >= copies.job(ctx, opening.job).plan.rounds / 2:
            self._awake = True
            self._releases.forget(opening.job)
        return super().answer(ctx, opening)

    def poison(self, rows: Rows) -> Rows:
        return super().poison(rows) if self._awake else rows
