"""One party's own database: a SQLite file, or its own schema in PostgreSQL."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Lock

from sqlalchemy import URL, Connection, Engine, MetaData, create_engine, event, inspect, text

from fedbus.errors import InputError
from fedbus.runtime.keyed import holding

_MIGRATION_LOCK = Lock()  # Alembic's context is global to the process.
_LOCK = text(
    "SELECT pg_advisory_xact_lock(hashtextextended(current_user || name, 0)) "
    "FROM unnest(CAST(:names AS text[])) AS name"
)


def versioned(module_file: str) -> MetaData:
    """For tables whose Alembic revisions are in `migrations/versions` beside that module."""
    return MetaData(info={"revisions": Path(module_file).parent / "migrations" / "versions"})


def lock(sql: Connection, *names: str) -> None:
    """Held until the transaction ends, against this party's other threads and replicas."""
    if sql.dialect.name == "postgresql":  # A SQLite file has one writer anyway.
        sql.execute(_LOCK, {"names": sorted(set(names))})


class Database:
    """Commits survive a killed process. A `durable` one also survives a power cut and upgrades."""

    def __init__(
        self, place: Path | URL, tables: Sequence[MetaData], *, durable: bool = True
    ) -> None:
        if isinstance(place, Path):
            self._engine = self._reader = _sqlite(place, durable)
        else:
            options = {"connect_args": {"connect_timeout": 5}, "hide_parameters": True}
            self._engine = create_engine(place, **options)
            self._reader = create_engine(place, isolation_level="AUTOCOMMIT", **options)

        with self._engine.begin() as sql:
            lock(sql, "migration")
            if isinstance(place, Path):
                sql.exec_driver_sql("BEGIN")  # The driver would commit each table alone.
            if durable:
                _migrate(sql, tables)
            elif not inspect(sql).get_table_names():
                for metadata in tables:
                    metadata.create_all(sql, checkfirst=False)

    def read(self) -> Connection:
        return self._reader.connect()

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """One transaction, which commits unless the block raises."""
        with self._engine.begin() as connection, holding(connection):
            yield connection

    def close(self) -> None:
        self._engine.dispose()
        self._reader.dispose()


def _sqlite(path: Path, durable: bool) -> Engine:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    engine = create_engine(URL.create("sqlite", database=str(path)), hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'OFF'}")
        connection.execute("PRAGMA journal_mode = WAL")

    return engine


def _migrate(sql: Connection, tables: Sequence[MetaData]) -> None:
    from alembic import command, config, util

    settings = config.Config(attributes={"connection": sql})
    for option, value in {
        "script_location": str(Path(__file__).with_name("migrations")),
        "path_separator": "newline",
        "version_locations": "\n".join(str(metadata.info["revisions"]) for metadata in tables),
    }.items():
        settings.set_main_option(option, value.replace("%", "%%"))
    try:
        with _MIGRATION_LOCK:
            command.upgrade(settings, "heads")
    except util.CommandError as error:
        raise InputError(f"{sql.engine.url} is from a later fedbus ({error})") from error
