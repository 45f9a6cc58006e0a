"""An operator's desk on the embedded bus. Waiting for a reply is what runs the bus."""

from collections.abc import Iterator
from contextlib import suppress

from fedbus.runtime.embedded.bus import EmbeddedBus
from fedbus.runtime.records import Outgoing
from fedbus.runtime.signing import Rejection, Signed, authorise
from fedbus_schemas.events import Charter


class EmbeddedDesk:
    def __init__(self, bus: EmbeddedBus, charter: Charter) -> None:
        self._bus, self.charter = bus, charter

    def upload(self, digest: str, content: bytes) -> None:
        self._bus.blobs.receive(digest, [content])

    def publish(self, outgoing: Outgoing) -> None:
        self._since_command = self._bus.follow()
        self._bus.publish(outgoing)

    def replies(self, to: Signed) -> Iterator[Signed]:
        for record in self._since_command:
            with suppress(Rejection):
                authorise(signed := record.signed, self.charter)
                if signed.message.trigger == to.id and not signed.from_member:
                    yield signed
