"""The two one-shot steps of a deployment. Each can be run again, and changes only what is due."""

import asyncio
import time
from pathlib import Path

import psycopg
from psycopg import sql

from fedbus.planning import Environment
from fedbus.runtime.certificates import Authority
from fedbus.runtime.database import Database
from fedbus.runtime.home import Home
from fedbus.runtime.kafka import wire
from fedbus.runtime.kafka.access import Broker
from fedbus.runtime.records import Outgoing
from fedbus.runtime.service import SERVICES, installed
from fedbus.runtime.settings import Settings
from fedbus_schemas.topics import Role

_PATIENCE_SECONDS = 120


def make_keys(settings: Settings) -> None:
    """Gives each party a folder beside this one, with its own secrets and nobody else's."""
    state = settings.home.parent

    def home_of(role: Role) -> Home:  # The operator works from the gateway.
        return Home(state / (Role.GATEWAY if role is Role.OPERATOR else role))

    Home(settings.home).found(Environment.read().limits(), home_of)
    authority = Authority(state / Role.ADMISSION / "authority.pem")
    public = ["localhost", "127.0.0.1", *filter(None, [settings.public_host])]
    authority.provide(settings.home, "admin")
    brokers = [server.rpartition(":")[0] for server in settings.kafka.split(",")]
    authority.provide(state / "kafka", "broker", [*public, *brokers])
    Home(state / "postgres").password()
    for role in SERVICES:
        authority.provide(state / role, role, public if role is Role.GATEWAY else ())
        home_of(role).password()


def initialise(settings: Settings) -> None:
    """Schemas, migrations, topics and ACLs, once the database and the broker answer."""
    give_up = time.time() + _PATIENCE_SECONDS
    for step in (_prepare_database, _prepare_broker):
        while True:
            try:
                step(settings)
                break
            except (psycopg.OperationalError, ConnectionError) as error:
                if time.time() > give_up:
                    raise ConnectionError(f"setting up failed: {error}") from error
                time.sleep(0.5)


def _prepare_database(settings: Settings) -> None:
    state: Path = settings.home.parent
    superuser = settings.database_url("postgres", Home(state / "postgres").password())
    address = superuser.set(drivername="postgresql").render_as_string(hide_password=False)
    with psycopg.connect(address, autocommit=True, connect_timeout=5) as db:
        for role in SERVICES:
            name, home = sql.Identifier(role), Home(state / role)
            if not db.execute("SELECT 1 FROM pg_roles WHERE rolname = %s", [str(role)]).rowcount:
                db.execute(sql.SQL("CREATE ROLE {} LOGIN").format(name))
            # Hashed here, so that the password cannot reach the server's log.
            secret = db.pgconn.encrypt_password(home.password().encode(), role.encode()).decode()
            db.execute(sql.SQL("ALTER ROLE {} PASSWORD {}").format(name, secret))
            # A role's search path starts with the schema of its own name.
            db.execute(sql.SQL("CREATE SCHEMA IF NOT EXISTS AUTHORIZATION {}").format(name))
            Database(settings.database_url(role, home.password()), installed(role).tables).close()


def _prepare_broker(settings: Settings) -> None:
    broker, home = Broker(settings), Home(settings.home)
    broker.create_topics()
    for role in SERVICES:
        broker.allow_service(installed(role))

    async def publish_charter() -> None:
        async with wire.producer(settings.kafka, home.tls()) as producer:
            await wire.send(producer, [Outgoing.of(home.founding)])

    asyncio.run(publish_charter())
