"""An empirical ε: how surely a cheating operator can tell a table of one row from an empty one.

It picks the row, and the model that it sends each round. What it then sees is what a trainer would
send, from the same functions. Being told apart too often refutes the ε that was charged.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import betaincinv, ndtri

from fedbus.data.rows import Rows
from fedbus.methods import Method
from fedbus.methods.method import Learner, Turn
from fedbus.privacy.gaussian import bounded, epsilon_of
from fedbus.privacy.noise import NoiseSource
from fedbus.rounds.answer import release_update
from fedbus.rounds.ring import Ring
from fedbus.rounds.terms import terms_for
from fedbus.tensors import Array, Tensors, flatten, norm, unflatten
from fedbus_schemas.leakage import CanaryBound

if TYPE_CHECKING:
    from torch import Tensor

_CLAIMED = 10_000  # So many rows that local steps are small, and stay in one direction.
_CANDIDATES = 4
_EXAGGERATIONS = (1, 3, 30)
_PILOT = 0.25  # These trials choose the threshold, and count for nothing else.


class _Noiseless(NoiseSource):
    def add(self, values: Array, sigma: float, *, release: str) -> Array:
        return values

    def add_to_tensors(
        self, vectors: Iterable["Tensor"], sigma: float, *, releases: Sequence[str]
    ) -> Iterator["Tensor"]:
        return iter(vectors)

    def sample(self, rows: int, rate: float, *, release: str) -> Array:
        return np.arange(rows)


@dataclass(frozen=True)
class _Trap:
    model: Tensors
    learner: Learner
    trace: Array  # What the canary adds to an update.


def audit(
    method: Method,
    basis: Tensors,
    model: Tensors,
    rows: Rows,
    trials: int,
    confidence: float,
    noise: NoiseSource,
) -> CanaryBound:
    """`trials` whole jobs with the canary, and as many without. It is made from `rows`."""
    plan, empty = method.plan, method.learner(basis, rows.take(np.arange(0)))
    trap = _best_trap(method, basis, model, rows, empty)
    shapes = method.ask(trap.model).shapes

    without = _sender(method, empty, trap.model, noise)
    # The parts of an update may have noise of different sizes.
    spreads = unflatten(np.var([without(f"spread/{n}") for n in range(20)], axis=0), shapes)
    variances = {name: np.full(v.shape, v.mean() or 1) for name, v in spreads.items()}
    weights = trap.trace / flatten(variances)

    def totals(sent: Callable[[str], Array], world: str) -> Array:
        names = (f"{world}/{number}" for number in range(trials * plan.rounds))
        seen = np.array([sent(name) @ weights for name in names])
        return np.asarray(seen.reshape(trials, -1).sum(axis=1))

    cost, delta = method.schedule.total_cost, plan.privacy.delta
    gaussian = not cost.renyi and plan.privacy.unit != "off"
    inside = totals(_sender(method, trap.learner, trap.model, noise), "in")
    outside = totals(without, "out")
    return CanaryBound(
        lower_bound=lower_bound(inside, outside, delta, confidence, gaussian=gaussian),
        charged=bounded(cost.epsilon(delta)),
        confidence=confidence,
        trials=trials,
        gaussian=gaussian,
    )


def lower_bound(
    inside: Array, outside: Array, delta: float, confidence: float, *, gaussian: bool
) -> float:
    """From Clopper and Pearson's bounds on one test's two errors (Nasr et al. 2023)."""

    def strength(high: Array, low: Array, threshold: float) -> float:
        wrong = np.array([(high <= threshold).sum(), (low > threshold).sum()])
        right = np.maximum(len(high) - wrong, 1e-9)
        errors = betaincinv(wrong + 1, right, (1 + confidence) / 2).clip(0, 1 - 1e-9)
        if gaussian:
            return float(-ndtri(errors).sum())  # μ
        return float(np.log(np.maximum(1 - delta - errors, 1e-9) / errors[::-1]).max())

    pilot = int(_PILOT * len(inside))
    edges = np.sort(np.r_[inside[:pilot], outside[:pilot]])
    candidates = np.quantile((edges[1:] + edges[:-1]) / 2, np.linspace(0, 1, 201), method="nearest")
    threshold = max(candidates, key=lambda at: strength(inside[:pilot], outside[:pilot], at))
    found = max(0.0, strength(inside[pilot:], outside[pilot:], threshold))
    return epsilon_of(found**2, delta) if gaussian else found


def _sender(
    method: Method, learner: Learner, model: Tensors, noise: NoiseSource
) -> Callable[[str], Array]:
    """Before any packing or mask, neither of which can reveal more."""
    terms = terms_for(method, "train", model)
    # A learner that adds no noise itself gives the same each time.
    fixed = None if terms.sampling else learner(model, Turn(0, _CLAIMED, noise))

    def sent(release: str) -> Array:
        statistic = fixed or learner(model, Turn(0, _CLAIMED, noise, release))
        if not method.plan.secure_aggregation:
            return flatten(release_update(terms, statistic, _CLAIMED, noise, release))
        ring = Ring.of(method, terms, [_CLAIMED])
        return ring.decode(ring.encode(flatten(statistic), 0, 1, noise, release), np.arange(1))

    return sent


def _best_trap(method: Method, basis: Tensors, model: Tensors, rows: Rows, empty: Learner) -> _Trap:
    def trap(learner: Learner, times: int) -> _Trap:
        hostile = {
            name: tensor * times if tensor.size > 1 else tensor for name, tensor in model.items()
        }
        told = (
            flatten(each(hostile, Turn(0, _CLAIMED, _Noiseless("")))) for each in (learner, empty)
        )
        return _Trap(hostile, learner, np.nan_to_num(np.subtract(*told, dtype=float)))

    learners = [method.learner(basis, canary) for canary in _canaries(rows)]
    traps = (trap(*pair) for pair in product(learners, _EXAGGERATIONS))
    return max(traps, key=lambda found: norm(found.trace))


def _canaries(rows: Rows) -> list[Rows]:
    """Real rows, and rows of extremes, each under its own label and another."""
    random = np.random.default_rng(0)
    real = rows.take(random.permutation(len(rows))[:_CANDIDATES])
    if rows.features.ndim == 2 and rows.features.shape[1]:
        least, most = np.fmin.reduce(rows.features), np.fmax.reduce(rows.features)
        extreme = np.choose(random.integers(2, size=real.features.shape), [least, most])
        real = Rows.pooled([real, replace(real, features=extreme)])
    other = np.roll(real.labels, 1, axis=1) if real.labels.ndim == 2 else 1 - real.labels
    both = Rows.pooled([real, replace(real, labels=other)])
    return [both.take(np.array([at])) for at in range(len(both))]
