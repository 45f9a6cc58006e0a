"""A party's folder of secrets: its keys and certificates, and the federation's charter."""

import secrets
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fedbus.errors import InputError
from fedbus.runtime.files import read_stored, write_whole
from fedbus.runtime.keys import PrivateKey, load_key, public, save_key
from fedbus.runtime.signing import Rejection, Signed, sign, unseal
from fedbus_schemas.events import Charter, Limits
from fedbus_schemas.topics import Role
from fedbus_schemas.views import Address


@dataclass(frozen=True)
class Home:
    folder: Path

    def found(self, limits: Limits, home_of: Callable[[Role], "Home"] | None = None) -> "Home":
        """Founds a federation, unless one is here. Each key is made in its own role's home."""
        homes: dict[Role, Home] = {
            role: home_of(role) if home_of else self for role in Role if role != Role.MEMBER
        }
        if not self._charter_path.exists():
            for role, home in homes.items():
                if not home._key_path(role).exists():
                    save_key(PrivateKey.generate(), home._key_path(role))
            keys = {role: public(home.key(role)) for role, home in homes.items()}
            charter = Charter(name=f"fedbus/{secrets.token_hex(8)}", keys=keys, limits=limits)
            signed = sign(
                charter,
                homes[Role.OPERATOR].key(Role.OPERATOR),
                federation=charter.name,
                source=Role.OPERATOR,
                time=time.time(),
                sequence=1,
            )
            write_whole(self._charter_path, signed.to_bytes())
        for home in set(homes.values()) - {self}:
            write_whole(home._charter_path, self._charter_path.read_bytes())
        return self

    @cached_property
    def founding(self) -> Signed:
        if not self._charter_path.exists():
            raise InputError(
                f"{self.folder} holds no federation; start `fedbus server`, or set FEDERATED_HOME"
            )
        try:
            return unseal(self._charter_path.read_bytes())
        except Rejection as problem:
            raise InputError(f"{self._charter_path} cannot be used, as {problem}") from None

    @property
    def charter(self) -> Charter:
        assert isinstance(self.founding.event, Charter)
        return self.founding.event

    def key(self, role: Role) -> PrivateKey:
        if not self._key_path(role).exists():
            raise InputError(f"{self.folder} does not hold the key of {role}")
        return load_key(self._key_path(role))

    def password(self) -> str:
        """For its database. It is made on first use; there is no default."""
        if not (path := self.folder / "password").exists():
            write_whole(path, secrets.token_urlsafe(32).encode())
        return path.read_text()

    @property
    def gateway(self) -> Address:
        if not (path := self.folder / "gateway.json").exists():
            raise InputError(f"no gateway has run in {self.folder}; start `fedbus server`")
        return read_stored(Address, path)

    def note_gateway(self, address: Address) -> None:
        """So that the operator's commands find it with no settings."""
        write_whole(self.folder / "gateway.json", address.model_dump_json().encode())

    def tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.folder / "ca.pem")
        context.load_cert_chain(self.folder / "tls.pem")
        return context

    @property
    def _charter_path(self) -> Path:
        return self.folder / "charter.json"

    def _key_path(self, role: Role) -> Path:
        return self.folder / "keys" / f"{role}.pem"
