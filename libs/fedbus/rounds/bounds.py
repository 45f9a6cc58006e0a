"""What an honest answer can look like."""

import math

from fedbus.privacy.noise import TAIL
from fedbus_schemas.events import Terms


def most_rows(terms: Terms, n_samples: int) -> float:
    """How many rows a member can have, given the noisy count that it released."""
    return n_samples + (TAIL * terms.count_noise + 1 if terms.count_noise else 0)


def member_sigma(terms: Terms) -> float:
    """The deviation of the noise that a member adds to its statistic, once it is computed."""
    return 0.0 if terms.sampling else terms.noise_multiplier * terms.clip * terms.member_noise


def update_noise(terms: Terms, n_samples: int) -> float:
    """The deviation of the member's own noise in each value of its update."""
    return member_sigma(terms) / (n_samples if terms.averaged else 1)


def norm_bound(terms: Terms, n_samples: int) -> float:
    """The longest update that an honest member of this size can send."""
    signal = terms.clip * (most_rows(terms, n_samples) / n_samples if terms.averaged else 1)
    noise = update_noise(terms, n_samples) * (math.sqrt(terms.size) + TAIL)
    return (signal + noise) * (1 + 1e-6)  # An update may be rounded to float32.
