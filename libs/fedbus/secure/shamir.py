"""Shamir's scheme. Share i is a polynomial's value at i + 1, and the secret its value at 0."""

import secrets
from collections.abc import Mapping
from functools import lru_cache, reduce
from math import prod

PRIME = 2**256 + 297
SECRET_BYTES, SHARE_BYTES = 32, 33


def split(secret: bytes, holders: int, threshold: int) -> list[bytes]:
    terms = [*(secrets.randbelow(PRIME) for _ in range(threshold - 1)), int.from_bytes(secret)]

    def at(x: int) -> int:
        return reduce(lambda value, term: (value * x + term) % PRIME, terms)

    return [at(x).to_bytes(SHARE_BYTES) for x in range(1, holders + 1)]


def combine(shares: Mapping[int, bytes]) -> bytes:
    """From too few shares, or a wrong one, it gives another secret, so check what comes out."""
    pairs = zip(_lagrange(tuple(shares)), shares.values(), strict=True)
    value = sum(weight * int.from_bytes(share) for weight, share in pairs) % PRIME
    return value.to_bytes(SHARE_BYTES)[-SECRET_BYTES:]


@lru_cache(maxsize=8)
def _lagrange(holders: tuple[int, ...]) -> list[int]:
    def weight(own: int) -> int:
        others = [other for other in holders if other != own]
        return prod(j + 1 for j in others) * pow(prod(j - own for j in others), -1, PRIME) % PRIME

    return [*map(weight, holders)]
