"""A member's folder: its key and ledger in `state/`, and every model that it has saved."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter
from sqlalchemy import Connection, select
from sqlalchemy.orm import Session

from fedbus.errors import InputError
from fedbus.remote.gateway import Gateway
from fedbus.runtime import tables
from fedbus.runtime.database import Database
from fedbus.runtime.files import write_whole
from fedbus.runtime.invitation import Invitation
from fedbus.runtime.keyring import Keyring
from fedbus.trainer.tables import Base, Identity

_REVIEWED = TypeAdapter(dict[str, str])


@dataclass(frozen=True)
class MemberFolder:
    path: Path

    @property
    def state(self) -> Path:
        return self.path / "state"

    @property
    def models(self) -> Path:
        return self.path / "models"

    @property
    def has_joined(self) -> bool:
        return (self.state / "invitation").exists()

    def keep(self, invitation: Invitation) -> None:
        """Once it is used up it still says where the federation is, and pins its keys."""
        write_whole(self.state / "invitation", invitation.encode().encode())

    def invitation(self, given: str | None = None, url: str | None = None) -> Invitation:
        if given is None:
            self._require_joined("give --invite, or the --out that you joined with")
        return Invitation.decode(given or (self.state / "invitation").read_text(), url)

    @contextmanager
    def books(self) -> Iterator[tuple[Connection, Identity]]:
        """For reading, even while `join` runs."""
        self._require_joined("give the --out that you joined with")
        database = Database(self.state / "trainer.sqlite", [tables.metadata, Base.metadata])
        with closing(database), database.read() as sql:
            yield sql, Session(sql).scalars(select(Identity)).one()

    def gateway(self, url: str | None = None) -> Gateway:
        """Under the member's current key."""
        with self.books() as (_, identity):
            key = Keyring(self.state / "keys").load(identity.key)
        invitation = self.invitation(url=url)
        return Gateway(invitation.reach(), invitation.charter, key)

    def reviewed(self) -> dict[str, str]:
        """The digest of each plan that a dry run has shown, by job."""
        path = self.state / "reviewed.json"
        return _REVIEWED.validate_json(path.read_bytes()) if path.exists() else {}

    def note_reviewed(self, plans: dict[str, str]) -> None:
        self.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(self.state / "reviewed.json", _REVIEWED.dump_json(self.reviewed() | plans))

    def latest(self) -> Path | None:
        links = [path for path in (self.path / "members").glob("*") if path.is_symlink()]
        found = [self.models / link.readlink().name for link in links]
        return next((model for model in found if model.exists()), None)

    def make_latest(self, member: str, model: Path) -> None:
        """Whoever is scoring through the link sees one model or the other, never neither."""
        link, new = self.path / "members" / member, self.path / ".latest"
        if link.is_symlink() or not link.exists():
            link.parent.mkdir(exist_ok=True)
            new.unlink(missing_ok=True)
            new.symlink_to(Path("..", "models", model.name))
            new.replace(link)

    def _require_joined(self, advice: str) -> None:
        if not self.has_joined:
            raise InputError(f"no member has joined from {self.path}; {advice}")
