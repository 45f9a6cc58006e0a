"""A member's side. It believes nothing in a transcript that its peers did not sign."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import BaseModel, ConfigDict, Field

from fedbus.secure import shamir
from fedbus.secure.masks import agreed, mask, public_half
from fedbus.secure.transcript import (
    SEALED_BYTES,
    Advert,
    as_row,
    commitment_to,
    pair_key,
    survivors_statement,
)
from fedbus.signatures import verifies
from fedbus.tensors import Array, Tensors

Sign = Callable[[bytes], bytes]


class Abort(Exception):
    """The operator has departed from the protocol. The message says how."""


def _secret() -> bytes:
    return secrets.token_bytes(shamir.SECRET_BYTES)


class Party(BaseModel):
    """One sum's state. Store it with each answer: it takes each step once, and in order."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", defer_build=True)

    context: bytes  # A digest of the job, plan, round, model and roster.
    identities: list[bytes]
    place: int
    threshold: int
    steps: int = 0
    sealing: bytes = Field(default_factory=_secret, repr=False)
    masking: bytes = Field(default_factory=_secret, repr=False)
    seed: bytes = Field(default_factory=_secret, repr=False)
    peers: dict[int, Advert] = {}
    held: dict[int, bytes] = Field(default={}, repr=False)  # Both shares of each peer's secrets.
    survivors: list[bool] = []

    def advertise(self, sign: Sign) -> Array:
        self._step(0, len(self.identities))
        if len(set(self.identities)) < len(self.identities):
            raise Abort("the roster holds one key twice")
        own = Advert(public_half(self.sealing), public_half(self.masking), commitment_to(self.seed))
        own = replace(own, signature=sign(own.statement(self.context, self.place)))
        return as_row(b"".join(vars(own).values()))

    def share(self, transcript: Tensors) -> Array:
        adverts = enumerate(zip(map(Advert.of, transcript["keys"]), self.identities, strict=True))
        sound = {at: a for at, (a, identity) in adverts if a.is_sound(self.context, at, identity)}
        self._step(1, len(sound) * (self.place in sound))
        self.peers, size = sound, len(self.identities)
        seeds, keys = (shamir.split(s, size, self.threshold) for s in (self.seed, self.masking))
        sealed = np.zeros((size, SEALED_BYTES), np.uint8)
        for at in sound:
            box = self._box(self.place, at)
            sealed[at] = as_row(box.encrypt(bytes(12), seeds[at] + keys[at], None))
        return sealed

    def masked(self, transcript: Tensors, words: Array) -> Array:
        sharing = [at for at in self.peers if transcript["shares"][at].any()]
        self._step(2, len(sharing) * (self.place in sharing))
        self.held = dict.fromkeys(sharing, bytes(2 * shamir.SHARE_BYTES))
        for at in sharing:
            with suppress(InvalidTag):  # The other holders may still be enough.
                sealed = transcript["shares"][at, self.place].tobytes()
                self.held[at] = self._box(at, self.place).decrypt(bytes(12), sealed, None)
        keys = {at: pair_key(self.context, self.masking, self.peers[at]) for at in sharing}
        added = [self.seed, *(key for at, key in keys.items() if at > self.place)]
        return mask(words, added, [key for at, key in keys.items() if at < self.place])

    def confirm(self, transcript: Tensors, sign: Sign) -> Array:
        survivors = transcript["masked"].astype(bool).reshape(len(self.identities))
        places = set(np.flatnonzero(survivors).tolist())
        self._step(3, len(places) * (self.place in places))
        if not places <= self.held.keys():
            raise Abort("a survivor is named that never shared its secrets")
        self.survivors = survivors.tolist()
        return as_row(sign(survivors_statement(self.context, survivors)))

    def unmask(self, transcript: Tensors) -> Array:
        """For each peer one share: of its seed if it survived, and if not of its masking key."""
        statement = survivors_statement(self.context, np.array(self.survivors))
        signers = zip(self.survivors, self.identities, transcript["survivors"], strict=False)
        self._step(4, sum(own and verifies(key, s.tobytes(), statement) for own, key, s in signers))
        shares = np.zeros((len(self.identities), shamir.SHARE_BYTES), np.uint8)
        for at, both in self.held.items():
            shares[at] = as_row(both).reshape(2, -1)[0 if self.survivors[at] else 1]
        return shares

    def _step(self, number: int, present: int) -> None:
        if self.steps != number:
            raise Abort("a step of secure aggregation was asked for twice, or out of order")
        if present < self.threshold:
            raise Abort(f"fewer than {self.threshold} members are shown to be in this sum with it")
        self.steps += 1

    def _box(self, sender: int, receiver: int) -> AESGCM:
        """Each key seals one message, so the nonce may be fixed."""
        other = self.peers[receiver if sender == self.place else sender]
        purpose = b"fedbus shares v1\n" + self.context + bytes([sender, receiver])
        return AESGCM(agreed(self.sealing, other.sealing, purpose))
