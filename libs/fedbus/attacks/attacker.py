"""What attackers have that honest members lack: each other, and the honest updates."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar

import numpy as np

from fedbus.attacks.trigger import Trigger
from fedbus.data.rows import Rows
from fedbus.models.ranks import fit_ranks, ranked
from fedbus.rounds.compression import unpack
from fedbus.runtime.service import Context
from fedbus.tensors import Array, flatten
from fedbus.trainer.trainer import Trainer
from fedbus_schemas.events import RoundOpened, UpdateSubmitted
from fedbus_schemas.plan import Plan


@dataclass
class Coalition:
    """It overhears the honest, which no real member can, so that defences meet the worst case."""

    strength: float
    hands: list[Rows]  # The attackers' true rows.
    public: Array
    random: np.random.Generator
    overheard: dict[int, list[Array]] = field(default_factory=lambda: defaultdict(list))

    @cached_property
    def trigger(self) -> Trigger:
        return Trigger.choose(self.hands[0], self.public)

    @cached_property
    def look_alikes(self) -> Array:
        """Each class's partner, the nearest pairs first. One that is left over is its own."""
        rows = Rows.pooled(self.hands)
        inputs = ranked(fit_ranks(rows.features[:2000]), rows.features[:2000])
        labels = rows.labels[: len(inputs)]
        means = labels.T @ inputs / np.maximum(labels.sum(axis=0), 1)[:, None]
        partners, gaps = np.arange(len(means)), np.linalg.norm(means[:, None] - means, axis=2)
        for one, other in sorted(combinations(partners.tolist(), 2), key=gaps.__getitem__):
            if partners[one] == one and partners[other] == other:
                partners[[one, other]] = other, one
        return partners


class Conspiring(Trainer):
    def __init__(self, *arguments: Any, coalition: Coalition) -> None:
        super().__init__(*arguments)
        self.coalition = coalition

    def sent(self, opening: RoundOpened, digest: str) -> Array:
        return flatten(unpack(opening.terms, self.updates.tensors(digest))).copy()


class Overheard(Conspiring):
    """An honest member. It must be connected before the attackers, so that it answers first."""

    def answer(self, ctx: Context, opening: RoundOpened) -> UpdateSubmitted:
        update = super().answer(ctx, opening)
        self.coalition.overheard.pop(opening.round - 1, None)
        if update.tensors:
            self.coalition.overheard[opening.round].append(self.sent(opening, update.tensors))
        return update


class Attacker(Conspiring):
    usual: ClassVar[float] = 1.0  # Its strength, unless one is given.
    most: ClassVar[float] = 1.0
    overhears: ClassVar[bool] = False  # Whether it reads the honest members' updates.
    needs_fraud_table: ClassVar[bool] = False
    needs: ClassVar[str] = "a table with a yes/no label"  # Where it does not suit every plan.

    @classmethod
    def suits(cls, plan: Plan) -> bool:
        return not cls.needs_fraud_table or (plan.task == "binary" and bool(plan.columns))
