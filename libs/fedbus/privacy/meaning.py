"""What an ε means, in words for people who will never read a proof."""

import math

from scipy.special import ndtr, ndtri

from fedbus.privacy.gaussian import cost_of

PICTURE = (
    "ε limits how much any one row can change what leaves. Lower is more private. Picture someone "
    "who sees all that a member sends, knows every other row of its table, and tests whether one "
    "account is in it."
)
_FALSE_ALARMS = 0.01


def in_words(epsilon: float, delta: float, scope: str, *, exact: bool) -> str:
    """The figure is exact for Gaussian noise, which sampled steps and discrete noise approach."""
    if epsilon == math.inf:
        return f"Under {scope}, nothing bounds what such a test could find."
    found = ndtr(ndtri(_FALSE_ALARMS) + math.sqrt(cost_of(epsilon, delta)))
    return (
        f"At ε = {epsilon:.3g} (δ = {delta:g}), {scope}: if that test wrongly names 1 in 100 "
        f"accounts that are absent, it finds {'at most' if exact else 'about'} "
        f"{math.ceil(100 * found)} in 100 of those that are there. Guessing would find 1."
    )
