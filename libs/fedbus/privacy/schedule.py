"""How a plan's ε is shared between its count, its training rounds and its measures."""

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from functools import lru_cache

from fedbus.errors import InputError
from fedbus.privacy.cost import Cost, concentrated, sampled_step
from fedbus.privacy.gaussian import cost_of
from fedbus_schemas.events import Sampling
from fedbus_schemas.plan import DEFAULT_EPSILON, Plan, Privacy

COUNT_SHARE = 0.02
GRID_SLACK = 0.005  # How much rounding for a secure sum may add to one row's reach.
# A figure that goes `beside` an update, such as a loss, is part of the training round.
_MEASURE_SHARES = {"probe": 0.15, "evaluate": 0.1, "beside": 0.05}
# Keeps a sum of rounded costs from passing the total that they were cut from.
_ROUNDING = 1e-9
# Multipliers are searched on this grid, so that every build of every party finds the same one.
_NOTCHES_TO_DOUBLE = 256
_NOTCHES = range(-3 * _NOTCHES_TO_DOUBLE, 20 * _NOTCHES_TO_DOUBLE)


@dataclass(frozen=True)
class Schedule:
    noise_multiplier: float
    count_noise: float
    count_cost: float  # μ², and infinite with privacy off.
    round_cost: Cost
    total_cost: Cost
    sampling: Sampling | None = None
    measure_costs: dict[str, float] = field(default_factory=dict)  # μ², each time.

    def epsilon(self, delta: float) -> float:
        return self.total_cost.epsilon(delta)

    @property
    def exact(self) -> bool:
        """Whether the job's account is the Gaussian one, and not a bound."""
        return not self.total_cost.renyi

    def measure_noise(self, name: str) -> float:
        """Over its sensitivity."""
        return float(self.measure_costs[name] ** -0.5)


Times = tuple[tuple[str, int], ...]  # How often each measure may be released.


def schedule(
    plan: Plan, *, sensitivity: float, sampling: Sampling | None = None, beside: bool = False
) -> Schedule:
    """`sensitivity` is how far one row can move a release, in units of the clip."""
    privacy, rounds, every = plan.privacy, plan.rounds, plan.fairness.every
    wanted = {
        "probe": rounds * plan.probes,
        "evaluate": math.ceil(rounds / every) if every else 0,
        "beside": rounds * beside,
    }
    times = tuple((name, count) for name, count in wanted.items() if count)
    if privacy.unit == "off":
        unbounded, measures = Cost(math.inf), dict.fromkeys(dict(times), math.inf)
        return Schedule(0.0, 0.0, math.inf, unbounded, unbounded, None, measures)
    if sampling or plan.secure_aggregation:
        return _searched(privacy, rounds, sampling, sensitivity, times)

    training = 1 - COUNT_SHARE - sum(_MEASURE_SHARES[name] for name, _ in times)
    if not (multiplier := _stated_multiplier(privacy)):
        total = cost_of(privacy.epsilon or DEFAULT_EPSILON, privacy.delta) * (1 - 2 * _ROUNDING)
        multiplier = sensitivity * math.sqrt(rounds / (total * training))
    each = (sensitivity / multiplier) ** 2
    return _totalled(multiplier, rounds * each / training, Cost(each), rounds, times)


def discrete_cost(sensitivity: float, multiplier: float) -> float:
    return ((sensitivity + GRID_SLACK) / multiplier) ** 2


def _stated_multiplier(privacy: Privacy) -> float | None:
    if privacy.round_epsilon:
        # The classical calibration. The ledger still charges what that noise really costs.
        return math.sqrt(2 * math.log(1.25 / privacy.delta)) / privacy.round_epsilon
    return privacy.noise_multiplier


@lru_cache(maxsize=64)
def _searched(
    privacy: Privacy, rounds: int, sampling: Sampling | None, sensitivity: float, times: Times
) -> Schedule:
    """For noise that has only a Rényi account: on samples, or discrete."""

    def at(multiplier: float, epsilon: float | None) -> Schedule:
        if sampling:
            each = sampled_step(sampling.rate, multiplier) * sampling.steps
        else:
            each = concentrated(discrete_cost(sensitivity, multiplier))
        epsilon = epsilon or max(1e-3, (each * rounds).epsilon(privacy.delta))
        return _totalled(multiplier, cost_of(epsilon, privacy.delta), each, rounds, times, sampling)

    if multiplier := _stated_multiplier(privacy):
        return at(multiplier, None)
    epsilon = privacy.epsilon or DEFAULT_EPSILON

    def notched(notch: int) -> Schedule:
        return at(float(f"{2 ** (notch / _NOTCHES_TO_DOUBLE):.6g}"), epsilon)

    fits = bisect_left(_NOTCHES, True, key=lambda n: notched(n).epsilon(privacy.delta) <= epsilon)
    if fits == len(_NOTCHES):
        raise InputError(f"no noise brings these rounds down to ε = {epsilon:g}; raise it")
    return notched(_NOTCHES[fits])


def _totalled(
    multiplier: float,
    whole: float,
    each: Cost,
    rounds: int,
    times: Times,
    sampling: Sampling | None = None,
) -> Schedule:
    """The count and the measures take their shares of `whole`."""
    count, measures = COUNT_SHARE * whole, {n: _MEASURE_SHARES[n] * whole / t for n, t in times}
    besides = count + sum(measures[name] * t for name, t in times)
    total = (Cost(besides) + each * rounds) * (1 + _ROUNDING)
    each += Cost(measures.get("beside", 0.0))
    return Schedule(multiplier, count**-0.5, count, each, total, sampling, measures)
