"""What both sides must agree on: the statements that are signed, and their sizes."""

from dataclasses import dataclass
from hashlib import sha256

import numpy as np

from fedbus.secure.masks import agreed
from fedbus.secure.shamir import SHARE_BYTES
from fedbus.signatures import verifies
from fedbus.tensors import Array

ADVERT_BYTES, SIGNATURE_BYTES = 160, 64
SEALED_BYTES = 2 * SHARE_BYTES + 16


@dataclass(frozen=True)
class Advert:
    sealing: bytes  # Shares are encrypted to this key.
    masking: bytes
    commitment: bytes  # To the seed of its own mask.
    signature: bytes = b""

    @classmethod
    def of(cls, row: Array) -> "Advert":
        return cls(*(part.tobytes() for part in np.split(row, [32, 64, 96])))

    def statement(self, context: bytes, place: int) -> bytes:
        own = self.sealing + self.masking + self.commitment
        return b"fedbus advert v1\n" + context + bytes([place]) + own

    def is_sound(self, context: bytes, place: int, identity: bytes) -> bool:
        try:
            for key in (self.sealing, self.masking):
                agreed(bytes(32), key, b"")
        except ValueError:
            return False
        return verifies(identity, self.signature, self.statement(context, place))


def survivors_statement(context: bytes, survivors: Array) -> bytes:
    return b"fedbus survivors v1\n" + context + survivors.astype(np.uint8).tobytes()


def commitment_to(seed: bytes) -> bytes:
    return sha256(b"fedbus seed v1\n" + seed).digest()


def pair_key(context: bytes, masking_secret: bytes, other: Advert) -> bytes:
    return agreed(masking_secret, other.masking, b"fedbus mask v1\n" + context)


def as_row(data: bytes) -> Array:
    return np.frombuffer(data, np.uint8)
