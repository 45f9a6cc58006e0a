"""An enrolled party's way in: the broker or the gateway, tried again through any outage."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from fedbus.errors import InputError
from fedbus.remote.gateway import POLL_SECONDS, Gateway, Unreachable, patiently
from fedbus.runtime.blobs import BlobStore
from fedbus.runtime.files import write_whole
from fedbus.runtime.keys import private_pem
from fedbus.runtime.records import Outgoing, Record
from fedbus.runtime.settings import DAY
from fedbus_schemas.topics import Topic
from fedbus_schemas.views import MemberView

if TYPE_CHECKING:
    from fedbus.remote.broker import BrokerLink

T = TypeVar("T")
Via = Literal["kafka", "http"]


class Connection:
    def __init__(
        self, gateway: Gateway, home: Path, via: Via | None, progress: Callable[[str], object]
    ) -> None:
        if via == "kafka" and not gateway.address.kafka:
            raise InputError("this federation has no broker; leave out --via kafka")
        self.via: Via = via or ("kafka" if gateway.address.kafka else "http")
        self.gateway, self._home, self._progress = gateway, home, progress
        self._broker: BrokerLink | None = None
        self._certified, self._key = 0.0, gateway.key

    def read(self, topic: Topic, offset: int, wait: float) -> list[Record]:
        records = self._patiently(lambda link: link.read(topic, offset, wait=wait))
        # To a reader that the broker has shut out, a topic looks merely quiet.
        if not records and time.time() - self._certified > POLL_SECONDS:
            self._certified = 0.0
        return records

    def publish(self, outgoing: Outgoing, blobs: BlobStore | None = None) -> None:
        if outgoing.topic == Topic.ENROLMENTS:  # It has no certificate for that key yet.
            patiently(lambda: self.gateway.publish(outgoing), self._progress)
        else:
            self._patiently(lambda link: link.publish(outgoing, blobs))

    def download(self, digest: str, blobs: BlobStore) -> None:
        self._patiently(lambda link: link.download(digest, blobs))

    def close(self) -> None:
        if self._broker:
            self._broker.close()

    def _patiently(self, action: "Callable[[Gateway | BrokerLink], T]") -> T:
        def attempt() -> T:
            if self.via == "http":
                return action(self.gateway)
            try:
                return action(self.broker())
            except Unreachable:
                self._certified = 0.0  # The gateway will say if it has been revoked.
                raise

        return patiently(attempt, self._progress)

    def broker(self) -> "BrokerLink":
        from fedbus.remote.broker import BrokerLink

        identity, address = self._home / "tls.pem", self.gateway.address
        if self._key is not self.gateway.key:  # Its connections belong to the old one.
            self.close()
            self._broker, self._certified, self._key = None, 0.0, self.gateway.key
        if time.time() - self._certified > DAY:
            try:  # Admission renews certificates. A party has only to collect its own.
                certificate = self.gateway.view("/me", MemberView).member.certificate or ""
                pem = private_pem(self.gateway.key) + certificate.encode()
                if not identity.exists() or identity.read_bytes() != pem:
                    write_whole(identity, pem)
            except Unreachable:
                if not identity.exists():
                    raise
            self._certified = time.time()
            if self._broker:
                self._broker.reload_certificate()
        if self._broker is None:
            self._broker = BrokerLink(
                str(address.kafka), address.ca, identity, self._home / "locations"
            )
        return self._broker
