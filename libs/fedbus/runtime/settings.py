"""How a deployment is wired, from the environment."""

import socket
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from fedbus.errors import InputError, first_problem

if TYPE_CHECKING:
    from sqlalchemy import URL

    from fedbus.runtime.blobs import BlobStore

DAY = 86_400


class FromEnvironment(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FEDERATED_", env_ignore_empty=True)

    @classmethod
    def read(cls, **flags: object) -> Self:
        try:
            return cls(**{name: flag for name, flag in flags.items() if flag is not None})
        except ValidationError as error:
            name, _, problem = first_problem(error).partition(": ")
            variable = name if name.isupper() else f"FEDERATED_{name.upper()}"
            raise InputError(f"{variable}: {problem}") from None


class Settings(FromEnvironment):
    home: Path = Field(default_factory=lambda: Path.home() / ".fedbus")
    instance: str = Field(default_factory=socket.gethostname, pattern=r"^[\w.-]+$")
    operator: str | None = None

    server_host: str = "127.0.0.1"
    server_port: int = Field(default=8001, ge=1, le=65_535)
    public_host: str | None = Field(default=None, pattern=r"^[\w.:-]+$")
    public_kafka: str | None = None  # By default, port 9094 of the public host.
    min_participants: int | None = Field(default=None, ge=1)
    admin_key: SecretStr | None = Field(default=None, alias="LEDGERLENS_ADMIN_API_KEY")

    kafka: str = "localhost:9092"
    replication: int = Field(default=1, ge=1)
    database: str = "postgresql+psycopg://localhost/postgres"
    blobs: str | None = None
    keep_days: float = Field(default=400, gt=0)
    member_byte_rate: int = Field(default=100 << 20, gt=0)

    @property
    def serves_tls(self) -> bool:
        return self.server_host not in ("127.0.0.1", "localhost", "::1")

    @property
    def own_host(self) -> str:
        """Where a process on the same machine finds the gateway."""
        return "localhost" if self.server_host in ("0.0.0.0", "::") else self.server_host

    def url(self, host: str) -> str:
        host = f"[{host}]" if ":" in host else host
        return f"{'https' if self.serves_tls else 'http'}://{host}:{self.server_port}"

    def database_url(self, user: str, password: str) -> "URL":
        from sqlalchemy import make_url

        return make_url(self.database).set(username=str(user), password=password)

    def blob_store(self) -> "BlobStore":
        from fedbus.runtime.blobs import BlobStore

        if self.blobs and "://" in self.blobs:
            from fedbus.runtime.bucket import BucketBlobs

            return BucketBlobs(self.blobs, self.home / "cache")
        return BlobStore(Path(self.blobs) if self.blobs else self.home / "blobs")
