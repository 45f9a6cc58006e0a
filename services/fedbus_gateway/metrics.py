"""The federation's own metrics. Members appear by pseudonym, as they do in the log."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from opentelemetry.metrics import CallbackOptions, Observation
from sqlalchemy import Connection
from sqlalchemy.exc import OperationalError

from fedbus.runtime.certificates import expiry
from fedbus.runtime.database import Database
from fedbus.runtime.telemetry import SECONDS, meter
from fedbus_gateway import queries

verdicts = meter.create_counter("fedbus.verdicts", "{verdict}")
round_time = meter.create_histogram(
    "fedbus.round.duration", "s", explicit_bucket_boundaries_advisory=SECONDS
)


def observe(database: Database, own_certificate: Path) -> None:
    def budget_left(sql: Connection) -> Iterator[Observation]:
        for view in queries.members(sql):
            if view.member.auditor or any(charge.book for charge in view.charges.values()):
                continue  # One that follows its rows by id never runs out.
            if view.state == "enrolled" and view.max_epsilon:
                yield Observation(queries.budget_left(view), {"member": view.member.pseudonym[:12]})

    def stages(sql: Connection) -> Iterator[Observation]:
        found = [job.stage for job in queries.jobs(sql)]
        for stage in ("running", "waiting", "paused"):
            yield Observation(found.count(stage), {"stage": stage})

    def suspects(sql: Connection) -> Iterator[Observation]:
        enrolled = {v.member.pseudonym for v in queries.members(sql) if v.state == "enrolled"}
        named = {m for job in queries.jobs(sql) if job.stage != "finished" for m in job.suspects}
        yield Observation(len(named & enrolled))

    def certificates(sql: Connection) -> Iterator[Observation]:
        pems = {v.member.pseudonym[:12]: v.member.certificate for v in queries.members(sql)}
        if own_certificate.exists():
            pems["services"] = own_certificate.read_text()
        for holder, pem in pems.items():
            if pem:
                yield Observation(
                    expiry(pem.encode()).timestamp() - time.time(), {"holder": holder}
                )

    def gauge(name: str, unit: str, read: Callable[[Connection], Iterator[Observation]]) -> None:
        def callback(options: CallbackOptions) -> Iterator[Observation]:
            with suppress(OperationalError), database.read() as sql:
                yield from read(sql)

        meter.create_observable_gauge(name, [callback], unit)

    gauge("fedbus.budget.left", "{epsilon}", budget_left)
    gauge("fedbus.jobs", "{job}", stages)
    gauge("fedbus.suspects", "{member}", suspects)
    gauge("fedbus.certificate.remaining", "s", certificates)
