"""How an event travels: a message, signed as exact bytes in a DSSE envelope."""

from typing import Any, Literal

from pydantic import AwareDatetime, Field

from fedbus_schemas.topics import Role
from fedbus_schemas.types import Digest, Name, PublicKey, Signature, Value

PAYLOAD_TYPE = "application/vnd.fedbus.event+json"
MAX_ENVELOPE_BYTES = 8 << 20
# A member's envelope is quoted in a verdict, and that in a log entry, which must still fit.
MAX_MEMBER_PAYLOAD_BYTES = 64 << 10


class Message(Value):
    """The signed payload. Its id is a hash of its key and bytes, so nobody can take another's."""

    version: Literal[1] = 1
    federation: Name
    type: Name
    source: Role
    time: AwareDatetime
    nonce: Name
    trigger: Digest | None = None  # The id of the event that this one answers.
    # A decision's number in its stream: one service's decisions about one job, from 1.
    sequence: int | None = Field(default=None, ge=1)
    previous: Digest | None = None  # The leaf hash of the decision before it in that stream.
    # How far each stream had come, as far as the sender knew. The log puts those first.
    after: dict[str, int] = Field(default_factory=dict)
    data: dict[str, Any]


class KeySignature(Value):
    keyid: PublicKey
    sig: Signature


class Envelope(Value):
    payloadType: Literal["application/vnd.fedbus.event+json"]
    payload: str
    signatures: tuple[KeySignature]
