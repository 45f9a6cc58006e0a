"""What every route works with: the read models, the bus, and a way to wait for news."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Annotated, TypeVar

from fastapi import Depends, HTTPException, Request
from sqlalchemy import Connection

from fedbus.operator import Operator
from fedbus.runtime.home import Home
from fedbus.runtime.host import Host
from fedbus.runtime.records import Outgoing
from fedbus.runtime.settings import Settings
from fedbus.runtime.signing import Rejection, Signed, authorise, unseal
from fedbus.runtime.worker import Worker
from fedbus_gateway import queries
from fedbus_gateway.web.limits import BURST_SECONDS, Allowance, Rates
from fedbus_gateway.web.news import News
from fedbus_schemas.envelope import Envelope
from fedbus_schemas.topics import Role
from fedbus_schemas.views import Address

T = TypeVar("T")

REPLY_SECONDS = 30


class Site:
    def __init__(self, settings: Settings, host: Host, worker: Worker) -> None:
        self.settings, self.host, self.home = settings, host, Home(settings.home)
        self.charter, self.blobs, self.key = worker.charter, worker.blobs, worker.key
        self.database = worker.database
        self.news, rates = News(worker.database), Rates.read()
        self.requests = Allowance(rates.member_request_rate, BURST_SECONDS)
        self.refusals = Allowance(rates.refusal_rate, BURST_SECONDS)
        self._bytes = Allowance(settings.member_byte_rate, burst=1)
        self.loop = asyncio.new_event_loop()
        worker.on_commit = lambda: self.loop.call_soon_threadsafe(self.news.committed.set)

    def address(self, *, own: bool = False) -> Address:
        """For outsiders, or with `own` for a process beside the gateway."""
        settings, on_kafka = self.settings, self.host.kafka
        host = settings.own_host if own else settings.public_host or settings.own_host
        kafka = settings.kafka if own else settings.public_kafka or f"{host}:9094"
        ca = (self.home.folder / "ca.pem").read_text() if on_kafka or settings.serves_tls else None
        return Address(url=settings.url(host), kafka=kafka if on_kafka else None, ca=ca)

    async def query(self, ask: Callable[[Connection], T]) -> T:
        def run() -> T:
            with self.database.read() as sql:
                return ask(sql)

        return await asyncio.to_thread(run)

    async def change(self, write: Callable[[Connection], None]) -> None:
        def run() -> None:
            with self.database.write() as sql:
                write(sql)

        await asyncio.to_thread(run)

    async def wait_for(self, subject: str, ask: Callable[[Connection], T], seconds: float) -> T:
        """Asks again at news of the subject, until the answer is not empty or the time is up."""
        give_up = time.monotonic() + seconds
        with self.news.about(subject) as woken:
            while not (answer := await self.query(ask)) and time.monotonic() < give_up:
                with suppress(TimeoutError):
                    await asyncio.wait_for(woken.wait(), give_up - time.monotonic())
                woken.clear()
        return answer

    async def replies_to(
        self, event: str, seen: int = 0, seconds: float = REPLY_SECONDS
    ) -> list[Signed]:
        """Those after the first `seen`."""
        return await self.wait_for(event, lambda sql: queries.replies(sql, event)[seen:], seconds)

    def checked(self, envelope: bytes | Envelope) -> Signed:
        try:
            authorise(signed := unseal(envelope), self.charter)
        except Rejection as problem:
            raise HTTPException(400, f"the event is refused: {problem}") from None
        return signed

    async def forward(self, signed: Signed) -> None:
        await asyncio.to_thread(self.publish, Outgoing.of(signed))

    async def decision_on(self, signed: Signed) -> Signed:
        await self.forward(signed)
        if not (replies := await self.replies_to(signed.id)):
            raise HTTPException(503, "it is stored, but not decided yet")
        return replies[0]

    async def meter(self, member: str, size: int) -> None:
        """Holds a member to the byte rate that the broker would."""
        self._bytes.spend(member, size)
        await asyncio.sleep(self._bytes.overdraft(member))

    def operator(self, by: str) -> Operator:
        """For a route that runs in a thread."""
        return Operator(self, self.home.key(Role.OPERATOR), by)

    def invite(self, name: str, max_n_samples: int, by: str) -> str:
        invitation = self.operator(by).admit(name, max_n_samples)
        return invitation.model_copy(update={"address": self.address()}).encode()

    # With these three it is an operator's desk.

    def upload(self, digest: str, content: bytes) -> None:
        self.blobs.receive(digest, [content])

    def publish(self, outgoing: Outgoing) -> None:
        # Its attachments are in the shared store already.
        self.host.publish(Outgoing(outgoing.topic, outgoing.value, outgoing.headers))

    def replies(self, to: Signed) -> Iterator[Signed]:
        return iter(asyncio.run_coroutine_threadsafe(self.replies_to(to.id), self.loop).result())


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


Here = Annotated[Site, Depends(_site)]
