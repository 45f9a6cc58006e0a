"""`fedbus service` and `fedbus server`: the same services, on Kafka or in one process."""

import gc
import logging
import time
from functools import partial
from importlib.metadata import entry_points

import uvloop
from sqlalchemy.exc import OperationalError

from fedbus.errors import InputError
from fedbus.planning import Environment
from fedbus.runtime import telemetry
from fedbus.runtime.certificates import Authority
from fedbus.runtime.database import Database
from fedbus.runtime.embedded.host import EmbeddedHost
from fedbus.runtime.files import exclusive
from fedbus.runtime.home import Home
from fedbus.runtime.host import Front
from fedbus.runtime.service import SERVICES, installed
from fedbus.runtime.settings import DAY, Settings
from fedbus.runtime.worker import Worker
from fedbus_schemas.topics import Role

log = logging.getLogger(__name__)


def run_service(name: str, settings: Settings) -> None:
    from fedbus.runtime.kafka.host import KafkaHost

    service, home = installed(name), Home(settings.home)
    charter, key = home.charter, home.key(service.role)
    telemetry.configure(name, settings.instance)
    while True:
        try:
            database = Database(settings.database_url(name, home.password()), service.tables)
            break
        except OperationalError as error:
            log.warning("not ready: %s", str(error.orig).splitlines()[0])
            time.sleep(1)
    worker = Worker(service, database, charter, key, settings.blob_store(), time.time)
    if service.role is Role.ADMISSION:
        from fedbus.runtime.kafka.access import Broker

        worker.access = Broker(settings)
    front = _front(settings) if service.role is Role.GATEWAY else None
    _collect_promptly()
    uvloop.run(KafkaHost(worker, settings).run(front))


def run_server(settings: Settings) -> None:
    from fedbus.simulation.federation import Federation

    if settings.server_host in ("0.0.0.0", "::") and not settings.public_host:
        raise InputError("set FEDERATED_PUBLIC_HOST to the name that members will connect to")
    with exclusive(settings.home, "server"):
        if settings.serves_tls:
            hosts = filter(None, [settings.own_host, settings.public_host])
            Authority(settings.home / "authority.pem").provide(settings.home, Role.GATEWAY, hosts)
        telemetry.configure("server", settings.instance)
        limits, blobs = Environment.read().limits(), settings.blob_store()
        with Federation(settings.home, limits, roles=SERVICES, blobs=blobs, real_time=True) as ours:
            host = EmbeddedHost(ours.bus, settings.keep_days * DAY)
            _front(settings)(host, ours.workers[Role.GATEWAY])
            _collect_promptly()
            host.run()


def _collect_promptly() -> None:
    """Each closed TLS connection leaves a cycle with large buffers, so garbage must not wait."""
    gc.freeze()  # What the imports made lives for ever, and scanning it would pause the handlers.
    gc.set_threshold(1000)


def _front(settings: Settings) -> Front:
    (point,) = entry_points(group="fedbus.fronts", name=Role.GATEWAY)
    front: Front = partial(point.load(), settings)
    return front
