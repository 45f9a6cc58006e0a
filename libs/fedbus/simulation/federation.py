"""Every installed service, and an operator, on the embedded bus."""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Self, TypeVar

from fedbus.auditor.export import write_log
from fedbus.operator import Operator
from fedbus.privacy.noise import NoiseSource
from fedbus.runtime.blobs import BlobStore
from fedbus.runtime.embedded.bus import EmbeddedBus
from fedbus.runtime.embedded.chaos import Chaos
from fedbus.runtime.embedded.desk import EmbeddedDesk
from fedbus.runtime.home import Home
from fedbus.runtime.records import Outgoing
from fedbus.runtime.service import SERVICES, installed
from fedbus.runtime.worker import Worker
from fedbus_schemas.events import EntryLogged, Event, Limits
from fedbus_schemas.topics import Role

E = TypeVar("E", bound=Event)

_WITHOUT_GATEWAY = [role for role in SERVICES if role is not Role.GATEWAY]


class Federation:
    """All of its state is under `home`. Opened there again, it carries on where it stopped."""

    def __init__(
        self,
        home: str | PathLike[str],
        limits: Limits | None = None,
        *,
        durable: bool = True,
        chaos: Chaos | None = None,
        noise: NoiseSource | None = None,
        roles: Sequence[Role] = _WITHOUT_GATEWAY,
        blobs: BlobStore | None = None,
        real_time: bool = False,
        member_thread_count: int = 0,
    ) -> None:
        self.home = Home(folder := Path(home)).found(limits or Limits())
        self.charter = self.home.charter
        self.bus = bus = EmbeddedBus(
            folder,
            durable=durable,
            chaos=chaos,
            blobs=blobs,
            real_time=real_time,
            member_thread_count=member_thread_count,
        )
        if not bus.log.size:
            bus.publish(Outgoing.of(self.home.founding))
        self.workers: dict[Role, Worker] = {}
        for role in roles:
            service, key = installed(role), self.home.key(role)
            database = bus.database(folder / "services" / f"{role}.sqlite", service.tables)
            worker = Worker(
                service, database, self.charter, key, bus.blobs, bus.now, noise or NoiseSource()
            )
            bus.attach(role, self.workers.setdefault(role, worker))
        self.operator = Operator(EmbeddedDesk(bus, self.charter), self.home.key(Role.OPERATOR))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.bus.close()

    def published(self, kind: type[E]) -> Iterator[E]:
        """Each event of this type once, in its topic's order."""
        seen = set()
        for record in self.bus.log.read(kind.topic):
            if isinstance((signed := record.signed).event, kind) and signed.id not in seen:
                seen.add(signed.id)
                yield signed.event

    def export_log(self, folder: Path) -> None:
        self.bus.settle()
        seal = self.operator.seal_log()
        write_log(
            folder, self.charter, (logged.entry for logged in self.published(EntryLogged)), seal
        )
