"""A log's size and root, as a signed note (c2sp.org/tlog-checkpoint)."""

from base64 import b64decode, b64encode
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedbus.merkle.notes import NoteKey, open_note, sign_note

_SEALED = "sealed"


@dataclass(frozen=True)
class Checkpoint:
    size: int
    root: bytes
    sealed: bool = False  # An extension line, which marks the end of an export.

    def sign(self, name: str, key: Ed25519PrivateKey) -> str:
        text = f"{name}\n{self.size}\n{b64encode(self.root).decode()}\n"
        return sign_note(text + f"{_SEALED}\n" * self.sealed, name, key)

    @classmethod
    def open(cls, note: str, log: NoteKey) -> "Checkpoint":
        """Raises ValueError unless the log signed the note."""
        origin, size, root, *extensions = open_note(note, log).split("\n")
        if origin != log.name:
            raise ValueError("it belongs to another log")
        return cls(int(size), b64decode(root), _SEALED in extensions)
