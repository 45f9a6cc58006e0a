"""What a bus carries, whichever bus it is."""

from dataclasses import dataclass, field
from functools import cached_property

from fedbus.runtime.signing import Signed, unseal


@dataclass(frozen=True)
class Record:
    topic: str
    partition: int
    offset: int
    value: bytes
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def position(self) -> str:
        return f"{self.topic}/{self.partition}/{self.offset}"

    @cached_property
    def signed(self) -> Signed:
        """Raises Rejection. Readers that are handed the same record share the work."""
        return unseal(self.value)


@dataclass(frozen=True)
class Outgoing:
    topic: str
    value: bytes
    headers: dict[str, str]
    attachments: tuple[str, ...] = ()

    @classmethod
    def of(cls, signed: Signed) -> "Outgoing":
        message, event = signed.message, signed.event
        # CloudEvents attributes, for routing and tools. They are unsigned, so nothing trusts them.
        headers = {
            "ce_specversion": "1.0",
            "ce_id": signed.id,
            "ce_type": f"fedbus.{message.type}",
            "ce_source": f"{message.federation}/{message.source}",
            "ce_time": message.time.isoformat(),
            "content-type": "application/vnd.dsse.envelope.v1+json",
        } | ({"ce_subject": event.scope} if event.scope else {})
        return cls(event.topic_name, signed.to_bytes(), headers, event.attachments)


def subject(headers: dict[str, str]) -> str:
    """The job that a record says it is about. It picks the record's partition."""
    return headers.get("ce_subject", "")
