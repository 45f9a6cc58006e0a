"""What one request may hold, and how often a caller may ask. docs/http.md states each limit."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from pydantic import Field
from pydantic_core import from_json
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedbus.runtime.blobs import MAX_BLOB_BYTES
from fedbus.runtime.settings import FromEnvironment

MAX_BODY_BYTES = 16 << 10
_LARGER = {
    "/events": 2 << 20,  # A plan of 1 MiB, in its envelope.
    "/federated/update": 2 << 20,
    "/console/actions/start": 64 << 20,
    "/blobs/": MAX_BLOB_BYTES,
}
BURST_SECONDS = 10
_MOST_FIELDS = 1000  # Each unknown one would be an error of its own, built while others wait.
_STALL_SECONDS = 60
_MOST_REMEMBERED = 100_000


class Rates(FromEnvironment):
    """In a second."""

    member_request_rate: float = Field(default=500, gt=0)
    refusal_rate: float = Field(default=200, gt=0)


@dataclass
class Allowance:
    """So much a second for each, of which `burst` seconds' worth may be used at once."""

    rate: float
    burst: float
    _paid_until: dict[str, float] = field(default_factory=dict)

    def knows(self, who: str) -> bool:
        return who in self._paid_until

    def overdraft(self, who: str) -> float:
        """The seconds until it is within its allowance again."""
        return max(0.0, self._paid_until.get(who, -math.inf) - time.monotonic() - self.burst)

    def spend(self, who: str, amount: float = 1) -> None:
        before = self._paid_until.pop(who, -math.inf)
        self._paid_until[who] = max(before, time.monotonic()) + amount / self.rate
        if len(self._paid_until) > _MOST_REMEMBERED:
            del self._paid_until[next(iter(self._paid_until))]

    def require(self, who: str, what: str) -> None:
        if seconds := self.overdraft(who):
            problem = f"over the limit of {self.rate:g} {what} a second"
            raise HTTPException(429, problem, {"Retry-After": str(math.ceil(seconds))})


@dataclass
class Limited:
    """Refuses what it can from the headers alone, and counts the body as it is read."""

    app: ASGIApp
    requests: Allowance  # By key. Only a request whose signature is good spends it.
    refusals: Allowance  # By address. Good requests are free, as any number may share one.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, address = Headers(scope=scope), scope["client"][0]
        larger = (most for path, most in _LARGER.items() if scope["path"].startswith(path))
        limit = next(larger, MAX_BODY_BYTES)
        # So that a stranger cannot shut out the members at its address.
        key = headers.get("authorization", "").removeprefix("Fedbus ").partition(" ")[0]
        exempt = self.requests.knows(key) or scope["path"] == "/healthz"

        async def counting_refusals(message: Message) -> None:
            if 400 <= message.get("status", 0) < 429 and not self.refusals.overdraft(address):
                self.refusals.spend(address)
            await send(message)

        try:
            if not exempt:
                self.refusals.require(address, "refused requests")
            _require_within(limit, int(headers.get("content-length", 0)))
        except HTTPException as refusal:
            answer = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
            await answer(scope, receive, counting_refusals)
        else:
            await self.app(scope, _counted(receive, limit), counting_refusals)


def _counted(receive: Receive, limit: int) -> Receive:
    size, reading = 0, True

    async def counted() -> Message:
        nonlocal size, reading
        try:
            async with asyncio.timeout(_STALL_SECONDS if reading else None):
                message = await receive()
        except TimeoutError:
            raise HTTPException(408, f"the body stalled for {_STALL_SECONDS} s") from None
        size, reading = size + len(message.get("body", b"")), message.get("more_body", False)
        _require_within(limit, size)
        return message

    return counted


def _require_within(limit: int, size: int) -> None:
    if size > limit:
        raise HTTPException(413, f"the body is over the limit of {limit} bytes")


class _StrictRequest(Request):
    async def json(self) -> Any:
        if (body := await self.body()).count(b":") > _MOST_FIELDS:
            raise HTTPException(400, f"the body has over {_MOST_FIELDS} fields")
        try:
            return from_json(body, allow_inf_nan=False)
        except ValueError as problem:
            raise HTTPException(400, f"the body is not JSON: {problem}") from None


class StrictRoute(APIRoute):
    """Reads JSON as events are read. Python's parser takes any depth, and half a character."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def strictly(request: Request) -> Response:
            return await handle(_StrictRequest(request.scope, request.receive))

        return strictly
