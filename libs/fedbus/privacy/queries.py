"""What would this much noise cost?"""

import math

from fedbus.errors import InputError
from fedbus.privacy.gaussian import epsilon_of

# Past this, the exact accountant's grid outgrows memory, and the figure protects nothing anyway.
_LARGEST_EXACT_EPSILON = 100


def epsilon(
    noise_multiplier: float, rounds: int, delta: float = 1e-5, sample_rate: float = 1.0
) -> float:
    """ε for `rounds` Gaussian releases, each on a Poisson sample of the rows."""
    if not 1e-6 <= noise_multiplier <= 1e6:
        raise InputError(f"the noise multiplier must be from 1e-6 to 1e6, not {noise_multiplier}")
    if not 0 <= rounds <= 10**9:
        raise InputError(f"the number of rounds must be from 0 to 1e9, not {rounds}")
    if not 0 < delta < 1:
        raise InputError(f"delta must be between 0 and 1, not {delta}")
    if not 0 < sample_rate <= 1:
        raise InputError(f"the sample rate must be above 0 and at most 1, not {sample_rate}")

    unsampled = epsilon_of(rounds / noise_multiplier**2, delta)
    if sample_rate == 1 or unsampled == 0:
        return unsampled

    from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent, pld, rdp

    step = PoissonSampledDpEvent(sample_rate, GaussianDpEvent(noise_multiplier))
    # The Rényi accountant answers numerical trouble with 0, which is no bound.
    renyi = float(rdp.RdpAccountant().compose(step, rounds).get_epsilon(delta)) or math.inf
    bound = min(unsampled, renyi)
    if bound > _LARGEST_EXACT_EPSILON:
        return bound
    return min(bound, float(pld.PLDAccountant().compose(step, rounds).get_epsilon(delta)))
