"""Putting an event into a signed envelope, and taking it out again."""

import re
import secrets
from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from hashlib import sha256
from typing import Any

from pydantic import ValidationError

from fedbus.errors import first_problem
from fedbus.runtime.keys import PrivateKey, is_signed, public, signature
from fedbus_schemas.envelope import (
    MAX_ENVELOPE_BYTES,
    MAX_MEMBER_PAYLOAD_BYTES,
    PAYLOAD_TYPE,
    Envelope,
    Message,
)
from fedbus_schemas.events import EVENT_TYPES, Charter, Event
from fedbus_schemas.topics import Role

_NUL = re.compile(rb"(?<!\\)(?:\\\\)*\\u0000")  # JSON's only spelling of it.


class Rejection(Exception):
    """The event changes nothing. The message is the reason, and it is logged."""


@dataclass(frozen=True)
class Signed:
    """An event whose signature is good. Whose key that is, `authorise` or a handler decides."""

    envelope: Envelope
    payload: bytes
    message: Message
    event: Event

    @cached_property
    def id(self) -> str:
        return sha256(self.key.encode() + self.payload).hexdigest()

    @property
    def key(self) -> str:
        return self.envelope.signatures[0].keyid

    @property
    def from_member(self) -> bool:
        return self.message.source is Role.MEMBER

    def to_bytes(self) -> bytes:
        return self.envelope.model_dump_json().encode()


def sign(
    event: Event,
    key: PrivateKey,
    *,
    federation: str,
    source: Role,
    time: float,
    trigger: str | None = None,
    sequence: int | None = None,
    previous: str | None = None,
    after: Mapping[str, int] | None = None,
) -> Signed:
    message = Message(
        federation=federation,
        type=event.type_name,
        source=source,
        time=datetime.fromtimestamp(time, UTC),
        nonce=secrets.token_hex(16),
        trigger=trigger,
        sequence=sequence,
        previous=previous,
        after=dict(after or {}),
        data=event.model_dump(mode="json"),
    )
    payload = message.model_dump_json().encode()
    fields: dict[str, Any] = {
        "payloadType": PAYLOAD_TYPE,
        "payload": b64encode(payload).decode(),
        "signatures": [{"keyid": public(key), "sig": signature(key, _signed_bytes(payload))}],
    }
    return Signed(Envelope(**fields), payload, message, event)


def unseal(envelope: bytes | Envelope, *, vouched: bool = False) -> Signed:
    """Raises Rejection for anything but a well-formed event that is signed by the key it names.

    `vouched`: the same key has signed these very bytes elsewhere, so the signature is not checked.
    """
    try:
        if not isinstance(envelope, Envelope):
            if len(envelope) > MAX_ENVELOPE_BYTES:
                raise Rejection(f"it is larger than {MAX_ENVELOPE_BYTES} bytes")
            envelope = Envelope.model_validate_json(envelope)
        payload = b64decode(envelope.payload, validate=True)
        (signed,) = envelope.signatures
        if not (
            vouched or is_signed(_signed_bytes(payload), by=signed.keyid, signature=signed.sig)
        ):
            raise Rejection("its signature is wrong")
        message = Message.model_validate_json(payload)
        if message.type not in EVENT_TYPES:
            raise Rejection(f"its type, {message.type!r}, is unknown")
        event = EVENT_TYPES[message.type].model_validate(message.data)
    except ValidationError as error:
        raise Rejection(f"it is malformed ({first_problem(error)[:300]})") from error
    except ValueError as error:
        raise Rejection("its payload is not base64") from error
    return Signed(envelope, payload, message, event)


def authorise(signed: Signed, charter: Charter) -> None:
    """Checks that the sender's role may say this. Members' keys change, so handlers check those."""
    message, sender = signed.message, signed.event.sender
    if message.federation != charter.name:
        raise Rejection("it belongs to another federation")
    outsider = message.source in (Role.MEMBER, Role.OPERATOR)
    if message.source is not sender and (sender or outsider):
        raise Rejection(f"{message.source} may not send {message.type}")
    if signed.from_member and len(signed.payload) > MAX_MEMBER_PAYLOAD_BYTES:
        raise Rejection(f"{message.type} is larger than {MAX_MEMBER_PAYLOAD_BYTES} bytes")
    if (outsider or message.source is Role.GATEWAY) and _NUL.search(signed.payload):
        raise Rejection(f"{message.type} holds a NUL character, which PostgreSQL cannot store")
    if not signed.from_member and signed.key != charter.keys.get(message.source):
        raise Rejection(f"{message.type} is not signed by the key of {message.source}")


def _signed_bytes(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    return b"DSSEv1 %d %s %d %s" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)
