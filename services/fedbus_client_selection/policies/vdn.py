"""`vdn`: a roster's worth is the sum of one shared network's values for each member (Sunehag et al.
2018), learned by Double DQN from prioritised replay.

A job has tens of rounds, not the thousands that learning from nothing takes. So the advantage
starts as the projection less a little for a high loss, and the network learns what to add.
"""

from dataclasses import dataclass

import numpy as np

from fedbus.tensors import Array
from fedbus_client_selection.policies import network
from fedbus_client_selection.policies.field import Choice, Field, best, standardised

_PRIOR = (0.3, -0.1)  # On the projection, and on the loss.
_DISCOUNT = 0.9
_WARM_UP = 8
_UPDATES = 20
_BATCH = 32
_TARGET_ROUNDS = 5
_PRIORITY_POWER = 0.6
_BETA_ROUNDS = 50
_EXPLORING, _SWAPPED = 0.15, 2
_MOST_OBSERVATIONS = 50_000
_LOSSES_IN_BASELINE = 5


@dataclass
class Agent:
    """A transition is one round's rows of `observations` and the next's, whoever was in each."""

    online: Array
    target: Array
    moments: Array
    trained: Array  # Rounds of learning so far.
    observations: Array  # Every round's, end to end, each row with its action last.
    rounds: Array  # For each: its number of members, the reference loss, and its priority.

    @classmethod
    def new(cls, random: np.random.Generator) -> "Agent":
        weights = network.first_weights(random)
        moments = np.zeros((2, len(weights)))
        return cls(
            weights, weights.copy(), moments, np.zeros(1), np.zeros((0, 6)), np.zeros((0, 3))
        )

    def advantages(self, observations: Array) -> Array:
        learned = np.diff(network.forward(self.online, observations[:, :5])[-1]).ravel()
        return np.asarray(learned + observations[:, 1:3] @ _PRIOR)

    def note(self, observations: Array, loss: float) -> None:
        priority = self.rounds[:, 2].max(initial=1)
        self.observations = np.vstack([self.observations, observations])
        self.rounds = np.vstack([self.rounds, [len(observations), loss, priority]])
        while len(self.observations) > _MOST_OBSERVATIONS and len(self.rounds) > _BATCH:
            self.observations = self.observations[int(self.rounds[0, 0]) :]
            self.rounds = self.rounds[1:]

    def learn(self, size: int, random: np.random.Generator) -> None:
        rewards, priorities = self._rewards(), self.rounds[:-1, 2]
        states = np.split(self.observations, self.rounds[:-1, 0].cumsum().astype(int))
        beta = min(1, 0.4 + 0.6 * self.trained[0] / _BETA_ROUNDS)
        for update in range(1, _UPDATES + 1):
            odds = priorities**_PRIORITY_POWER / (priorities**_PRIORITY_POWER).sum()
            drawn = random.choice(len(odds), min(_BATCH, len(odds)), replace=False, p=odds)
            # A batch that holds every transition has no bias to correct.
            importance = odds[drawn] ** -(beta * (len(drawn) < len(odds)))
            later = [self._worth(states[at + 1], size) for at in drawn]
            gradient, errors = self._gradient(
                [states[at] for at in drawn],
                rewards[drawn] + _DISCOUNT * np.array(later),
                importance / importance.max(),
                size,
            )
            count = int(self.trained[0]) * _UPDATES + update
            network.adam_step(self.online, self.moments, gradient, count)
            priorities[drawn] = np.abs(errors) + 1e-3
        self.trained += 1
        if self.trained[0] % _TARGET_ROUNDS == 0:
            self.target = self.online.copy()

    def _rewards(self) -> Array:
        """The fall in the loss against its last few values, in units of a usual fall."""
        losses = self.rounds[:, 1]
        before = [
            losses[max(0, at - _LOSSES_IN_BASELINE) : at].mean() for at in range(1, len(losses))
        ]
        falls = (before - losses[1:]) / (np.abs(before) + 1e-6)
        return standardised(falls.tolist()) / 3

    def _worth(self, state: Array, size: int) -> float:
        """Double DQN: the online network chooses the roster, and the target network values it."""
        chosen = best(self.advantages(state), size)
        values = network.forward(self.target, state[:, :5])[-1]
        return float(np.where(chosen, values[:, 1], values[:, 0]).sum() / size)

    def _gradient(
        self, states: list[Array], targets: Array, importance: Array, size: int
    ) -> tuple[Array, Array]:
        """Of the weighted Huber loss, with the errors. Sums are over the roster's size."""
        rows = np.vstack(states)
        owners = np.repeat(np.arange(len(states)), [*map(len, states)])
        taken, values = (
            np.c_[1 - rows[:, 5], rows[:, 5]] / size,
            network.forward(self.online, rows[:, :5]),
        )
        errors = np.bincount(owners, np.vecdot(taken, values[-1])) - targets
        slope = taken * (importance * errors.clip(-1, 1) / len(states))[owners, None]
        return network.backward(self.online, values, slope), errors


def vdn(field: Field) -> Choice:
    stored = {name: tensor.copy() for name, tensor in field.memory.items()}
    agent = Agent(**stored) if stored else Agent.new(field.random)
    staleness, streak = field.waited / (field.waited.max() + 1e-6), np.minimum(field.streak / 5, 1)
    ones = np.ones(len(field))
    observations = np.column_stack([ones, field.projection, field.loss, staleness, streak, ones])
    if field.reference_loss is None:  # The probe failed, so there is nothing to learn from.
        return field.top(agent.advantages(observations))
    agent.note(observations, field.reference_loss)
    if len(agent.rounds) > _WARM_UP:
        agent.learn(field.size, field.random)
    choice = field.top(agent.advantages(observations))
    if field.random.random() < _EXPLORING:
        inside, outside = np.flatnonzero(choice.chosen), np.flatnonzero(~choice.chosen)
        count = min(_SWAPPED, len(inside), len(outside))
        for side in (inside, outside):
            choice.chosen[field.random.choice(side, count, replace=False)] ^= True
    agent.observations[-len(field) :, 5] = choice.chosen
    field.memory.update(vars(agent))
    return choice
