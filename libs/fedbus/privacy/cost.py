"""What releases cost one row. Gaussian ones add exactly; subsampled ones need Rényi's account."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest

import numpy as np

from fedbus.privacy.gaussian import epsilon_of, or_infinite
from fedbus_schemas.events import Terms

# Fixed in advance, as a Rényi filter needs (Feldman and Zrnic 2021), and whole, for which the
# account is a finite sum. Ledgers store one figure for each, so a change is a new stored format.
ORDERS = (*range(2, 13), 14, 16, 20, 24, 32, 48, 64, 96, 128, 256, 512)


@dataclass(frozen=True)
class Cost:
    gaussian: float = 0.0  # μ², and infinite with privacy off.
    renyi: tuple[float, ...] = ()  # Of its subsampled steps, at each of ORDERS.

    def __add__(self, other: "Cost") -> "Cost":
        curve = map(sum, zip_longest(self.renyi, other.renyi, fillvalue=0.0))
        return Cost(self.gaussian + other.gaussian, tuple(curve))

    def __mul__(self, times: float) -> "Cost":
        return Cost(self.gaussian * times if times else 0.0, tuple(r * times for r in self.renyi))

    def __bool__(self) -> bool:
        return bool(self.gaussian or self.renyi)

    def exceeds(self, other: "Cost") -> bool:
        return worst([self, other]) != other

    def epsilon(self, delta: float) -> float:
        if not self.renyi:
            return epsilon_of(self.gaussian, delta)
        orders = np.array(ORDERS)
        curve = np.array(self.renyi) + orders * self.gaussian / 2
        # Canonne, Kamath and Steinke 2020, proposition 12.
        bounds = curve + np.log1p(-1 / orders) - np.log(delta * orders) / (orders - 1)
        return max(0.0, float(bounds.min()))


FREE = Cost()


def worst(costs: Iterable[Cost]) -> Cost:
    """The least cost that covers each of them."""
    costs = list(costs)
    curve = map(max, zip_longest(*(cost.renyi for cost in costs), fillvalue=0.0))
    return Cost(max((cost.gaussian for cost in costs), default=0.0), tuple(curve))


def concentrated(mu_squared: float) -> Cost:
    """Discrete Gaussian noise has the Rényi curve of the continuous, but no exact account."""
    return Cost(0.0, tuple(order * mu_squared / 2 for order in ORDERS)) if mu_squared else FREE


@lru_cache(maxsize=256)
def sampled_step(rate: float, noise_multiplier: float) -> Cost:
    """One Gaussian release on a Poisson sample of the rows."""
    if rate == 1:
        return Cost(noise_multiplier**-2)
    from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent, rdp

    step = PoissonSampledDpEvent(rate, GaussianDpEvent(noise_multiplier))
    found = rdp.RdpAccountant(ORDERS).compose(step).rdp
    # Where rounding spoils it, the same step without sampling is still a bound.
    unsampled = [order / (2 * noise_multiplier**2) for order in ORDERS]
    pairs = zip(map(float, found), unsampled, strict=True)
    return Cost(
        0.0, tuple(r if 0 < r < bound and math.isfinite(r) else bound for r, bound in pairs)
    )


def charged(terms: Terms, gaussian: float | None) -> Cost:
    """What an opening says that it charged a seat."""
    cost = Cost(or_infinite(gaussian)) + concentrated(terms.concentrated)
    if terms.sampling and terms.sampling.rate < 1:
        cost += sampled_step(terms.sampling.rate, terms.noise_multiplier) * terms.sampling.steps
    return cost
