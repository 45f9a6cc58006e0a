"""Selection policies. Each says who, of those online, trains this round."""

from collections.abc import Callable

import numpy as np

from fedbus_client_selection.policies.field import Choice, Field
from fedbus_client_selection.policies.vdn import vdn

_CURIOSITY = 0.7
_SUSPICION = 3.0


def everyone(field: Field) -> Choice:
    return Choice(np.ones(len(field), bool))


def at_random(field: Field) -> Choice:
    return Choice(np.argsort(field.random.permutation(len(field))) < field.size)


def by_projection(field: Field) -> Choice:
    return field.top(field.projection)


def by_reputation(field: Field) -> Choice:
    """What its real updates have been worth. Whoever has seldom been tried gets the doubt."""
    doubt = np.sqrt(np.log(field.step + 2) / (field.picks + 0.1))
    return field.top(field.merit + _CURIOSITY * doubt - _SUSPICION * (1 - field.reputation))


POLICIES: dict[str, Callable[[Field], Choice]] = {
    "all": everyone,
    "random": at_random,
    "projection": by_projection,
    "reputation": by_reputation,
    "vdn": vdn,
}
