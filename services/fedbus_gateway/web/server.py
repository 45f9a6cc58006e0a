"""Serving the routes: in the clear on loopback, and under TLS anywhere else."""

import asyncio
import logging
import socket
import threading
from typing import cast

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.telemetry import TelemetryConfig
from pydantic import ValidationError
from sqlalchemy.exc import OperationalError
from starlette.requests import ClientDisconnect

from fedbus.errors import CheckFailed, InputError, first_problem
from fedbus.runtime.host import Host
from fedbus.runtime.settings import Settings
from fedbus.runtime.worker import Worker
from fedbus_gateway import metrics
from fedbus_gateway.console import actions, pages
from fedbus_gateway.console.sessions import Tickets
from fedbus_gateway.console.watch import Watch
from fedbus_gateway.web import proofs, routes
from fedbus_gateway.web.ledgerlens import members, records, rounds
from fedbus_gateway.web.limits import Limited
from fedbus_gateway.web.site import Site

log = logging.getLogger("fedbus.gateway")


def serve(settings: Settings, host: Host, worker: Worker) -> None:
    site = Site(settings, host, worker)
    place = settings.server_host, settings.server_port
    try:
        listener = socket.create_server(
            place, family=socket.AF_INET6 if ":" in place[0] else socket.AF_INET
        )
    except OSError as error:
        raise InputError(
            f"cannot listen on {place[0]}, port {place[1]}: {error.strerror}"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    certificate = site.home.folder / "tls.pem" if settings.serves_tls else None
    config = uvicorn.Config(
        Limited(_application(site), site.requests, site.refusals),
        log_config=None,
        access_log=False,
        lifespan="off",
        ssl_certfile=certificate,
    )

    async def serving() -> None:
        await asyncio.gather(uvicorn.Server(config).serve([listener]), site.news.watch())

    threading.Thread(target=site.loop.run_until_complete, args=[serving()], daemon=True).start()
    metrics.observe(worker.database, site.home.folder / "tls.pem")
    site.home.note_gateway(site.address(own=True))
    log.info(f"serving {site.address().url}; next: fedbus admit NAME --max-n-samples N")


def _application(site: Site) -> FastAPI:
    # FastAPI's own telemetry would record requests' inputs and exceptions.
    silent = TelemetryConfig(tracing=False, metrics=False, logs=False, auto_configure=False)
    app = FastAPI(title="fedbus gateway", docs_url=None, redoc_url=None, telemetry=silent)
    app.state.site = site
    app.state.tickets, app.state.watch = Tickets(), Watch(site)
    for module in (routes, proofs, members, rounds, records, pages, actions):
        app.include_router(module.router)
    for outage in (OSError, OperationalError, CheckFailed):
        app.add_exception_handler(outage, _unavailable)
    for fault in (RequestValidationError, ValidationError, InputError, ClientDisconnect):
        app.add_exception_handler(fault, _invalid)
    return app


async def _unavailable(request: Request, error: Exception) -> JSONResponse:
    problem = "a service, the broker, the database or the disk is not answering"
    return JSONResponse({"detail": problem}, 503)


async def _invalid(request: Request, error: Exception) -> JSONResponse:
    """The default would echo the input, which may hold an invitation."""
    if isinstance(error, RequestValidationError):
        return JSONResponse({"detail": first_problem(cast(ValidationError, error))}, 422)
    problem = first_problem(error) if isinstance(error, ValidationError) else str(error)
    return JSONResponse({"detail": problem}, 400)
