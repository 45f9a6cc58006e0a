"""The operator's side: which answers count, and taking the masks off the sum."""

from collections.abc import Mapping

import numpy as np

from fedbus.secure import shamir
from fedbus.secure.masks import mask, public_half
from fedbus.secure.transcript import (
    Advert,
    commitment_to,
    pair_key,
    survivors_statement,
)
from fedbus.signatures import verifies
from fedbus.tensors import Array, Tensors


def counts(step: str, transcript: Tensors, place: int, answer: Array) -> bool:
    """Whether the members will take this answer as that member's part in the step."""
    context, identity = transcript["context"].tobytes(), transcript["identities"][place].tobytes()
    if step == "keys":
        return Advert.of(answer).is_sound(context, place, identity)
    if step == "survivors":
        statement = survivors_statement(context, transcript["masked"])
        return verifies(identity, answer.tobytes(), statement)
    return step == "masked" or bool(answer.any())


def tabled(transcript: Tensors, answers: Mapping[int, Array]) -> Array:
    """A row for each of the first roster, with zeros for the silent."""
    first = next(iter(answers.values()))
    table = np.zeros((len(transcript["identities"]), *first.shape), np.uint8)
    table[[*answers]] = [*answers.values()]
    return table


def unmasked(
    transcript: Tensors, total: Array, answers: Mapping[int, Array], threshold: int
) -> Array | None:
    """None if some secret does not come out as its owner committed to it."""
    context, adverts = transcript["context"].tobytes(), [*map(Advert.of, transcript["keys"])]
    survivors: list[int] = np.flatnonzero(transcript["masked"]).tolist()
    added: list[bytes] = []
    taken: list[bytes] = []
    for owner in np.flatnonzero(transcript["shares"].any(axis=(1, 2))).tolist():
        shares = [(at, row[owner].tobytes()) for at, row in answers.items() if row[owner].any()]
        secret, advert = shamir.combine(dict(shares[:threshold])), adverts[owner]
        if owner in survivors:
            if commitment_to(secret) != advert.commitment:
                return None
            taken.append(secret)
        elif public_half(secret) != advert.masking:
            return None
        else:
            for at in survivors:
                (taken if at < owner else added).append(pair_key(context, secret, adverts[at]))
    return mask(total.copy(), added, taken)
