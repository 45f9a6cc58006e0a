"""Proofs about the log, which verify offline against its public key."""

from typing import Literal

from pydantic import Field

from fedbus_schemas.envelope import Envelope
from fedbus_schemas.types import Digest, Value


class Inclusion(Value):
    """The tree of the checkpoint holds this decision, at this place."""

    version: Literal[1] = 1
    index: int
    envelope: Envelope
    hashes: tuple[Digest, ...] = Field(max_length=64)
    checkpoint: str


class Consistency(Value):
    """The tree of the checkpoint begins with that of the earlier one."""

    version: Literal[1] = 1
    earlier: str | None
    hashes: tuple[Digest, ...] = Field(max_length=65)
    checkpoint: str
