"""The gateway's client. Each request is signed by the caller's own key."""

import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import httpx
from pydantic import TypeAdapter

from fedbus.errors import CheckFailed, InputError
from fedbus.runtime.blobs import BlobStore, MissingBlob
from fedbus.runtime.keys import PrivateKey, public, requesting, signature
from fedbus.runtime.records import Outgoing, Record
from fedbus.runtime.signing import Signed, authorise, unseal
from fedbus_schemas.events import Charter
from fedbus_schemas.topics import Topic
from fedbus_schemas.views import Address

POLL_SECONDS = 10


class Unreachable(CheckFailed, ConnectionError):
    """Trying again later may work."""


class Refused(CheckFailed):
    """The federation does not know this key, or no longer does."""


class Gateway:
    def __init__(self, address: Address, charter: Charter, key: PrivateKey) -> None:
        self.address, self.charter, self.key = address, charter, key
        # With the federation's own authority pinned, no public one can vouch for an impostor.
        trust = ssl.create_default_context(cadata=address.ca)
        timeout = httpx.Timeout(60, connect=5)
        try:
            self._http = httpx.Client(base_url=address.url, verify=trust, timeout=timeout)
        except httpx.InvalidURL as error:
            raise InputError(f"{address.url!r} is not a URL: {error}") from None

    def view[T](self, path: str, kind: type[T], **query: Any) -> T:
        return TypeAdapter(kind).validate_json(self._request("GET", path, params=query).content)

    def read(self, topic: Topic, offset: int, *, wait: float = POLL_SECONDS) -> list[Record]:
        found = self.view(f"/topics/{topic}", dict[int, str], offset=offset, wait=wait)
        return [Record(topic, 0, at, envelope.encode()) for at, envelope in found.items()]

    def publish(self, outgoing: Outgoing, blobs: BlobStore | None = None) -> None:
        for digest in outgoing.attachments if blobs else ():
            self.upload(digest, blobs.chunks(digest))  # type: ignore[union-attr]
        route = "/enrolments" if outgoing.topic == Topic.ENROLMENTS else "/events"
        self._request("POST", route, content=outgoing.value)

    def upload(self, digest: str, content: bytes | Iterator[bytes]) -> None:
        self._request("PUT", f"/blobs/{digest}", content=content)

    def download(self, digest: str, blobs: BlobStore) -> None:
        with closing(self._request("GET", f"/blobs/{digest}", stream=True)) as response:
            if response.status_code == 404:
                raise MissingBlob(digest)
            try:
                blobs.receive(digest, response.iter_raw())
            except httpx.TransportError as error:
                raise Unreachable(f"the download from {self.address.url} was cut off") from error

    def cosign(self, note: str) -> None:
        self._request("POST", "/log/cosignatures", content=note)

    def console_path(self) -> str:
        return str(self._request("POST", "/console/tickets").json())

    def replies(self, to: Signed) -> Iterator[Signed]:
        """The decisions on an event, as they are logged."""
        seen = 0
        while replies := self.view(f"/replies/{to.id}", list[str], seen=seen)[seen:]:
            for envelope in replies:
                authorise(reply := unseal(envelope.encode()), self.charter)
                yield reply
            seen += len(replies)

    def _request(
        self, method: str, path: str, *, stream: bool = False, **body: Any
    ) -> httpx.Response:
        now = int(time.time())
        proof = signature(self.key, requesting(self.charter.name, method, path, now))
        headers = {"Authorization": f"Fedbus {public(self.key)} {now} {proof}"}
        try:
            request = self._http.build_request(method, path, headers=headers, **body)
            response = self._http.send(request, stream=stream)
            if response.is_success or (stream and response.status_code == 404):
                return response
            response.read()
        except httpx.TransportError as error:
            raise Unreachable(f"cannot reach the gateway at {self.address.url}: {error}") from error
        ours = "json" in response.headers.get("content-type", "")
        detail = response.json().get("detail") if ours else f"it answered {response.status_code}"
        if response.status_code in (401, 403):
            raise Refused(f"the gateway refused: {detail}")
        if response.status_code == 429 or response.is_server_error:
            raise Unreachable(f"the gateway at {self.address.url} is not ready: {detail}")
        raise InputError(f"{self.address.url}: {detail}")


def patiently[T](action: Callable[[], T], progress: Callable[[str], object]) -> T:
    """Tries until the outage is over."""
    told = False
    while True:
        try:
            return action()
        except Unreachable as outage:
            if not told:
                progress(f"{outage}; trying again")
            told = True
            time.sleep(0.5)
