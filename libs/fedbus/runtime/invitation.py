"""What the operator hands a new member: who it will be, a one-time secret, and the keys to pin."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Literal

from pydantic import Field, ValidationError

from fedbus.errors import InputError, later_version
from fedbus.runtime.keys import PrivateKey, public, signature, vouching
from fedbus_schemas.events import Charter, Enrol
from fedbus_schemas.types import MemberName, Pseudonym, Value
from fedbus_schemas.views import Address


class Invitation(Value):
    version: Literal[1] = 1
    name: MemberName
    member: Pseudonym
    secret: str = Field(pattern=r"^[0-9a-f]{64}$", repr=False)
    charter: Charter
    address: Address | None = None  # None within one process.

    @property
    def key(self) -> PrivateKey:
        return PrivateKey.from_private_bytes(bytes.fromhex(self.secret))

    def enrolment(self, key: PrivateKey) -> Enrol:
        """To be signed by `key`."""
        return Enrol(
            member=self.member, voucher=signature(self.key, vouching(self.member, public(key)))
        )

    def encode(self) -> str:
        return urlsafe_b64encode(self.model_dump_json().encode()).decode()

    def reach(self) -> Address:
        if self.address is None:
            raise InputError("the invitation has no address; give --server-url")
        return self.address

    @classmethod
    def decode(cls, text: str, url: str | None = None) -> "Invitation":
        """`url` replaces the gateway's address, and nothing that is pinned."""
        try:
            invitation = cls.model_validate_json(urlsafe_b64decode(text))
        except ValueError as error:
            problem = later_version(error) if isinstance(error, ValidationError) else None
            problem = problem or "is damaged or cut short; copy it again"
            raise InputError(f"the invitation {problem}") from None
        if url is None:
            return invitation
        if not url.startswith(("http://", "https://")):
            raise InputError(f"--server-url must begin with http:// or https://, unlike {url!r}")
        address = (invitation.address or Address(url=url)).model_copy(update={"url": url})
        return invitation.model_copy(update={"address": address})
