"""Signed notes (c2sp.org/signed-note), and cosignatures on them (c2sp.org/tlog-cosignature)."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedbus.signatures import verifies

_ED25519, _COSIGNATURE = b"\x01", b"\x04"


@dataclass(frozen=True)
class NoteKey:
    """A signer's name and public key. As text it is a signed note's verifier key."""

    name: str
    key: bytes
    kind: bytes = _ED25519

    @property
    def id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + self.kind + self.key).digest()[:4]

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{b64encode(self.kind + self.key).decode()}"

    @classmethod
    def parse(cls, text: str) -> "NoteKey":
        name, _, encoded = text.strip().split("+", 2)
        key = cls(name, b64decode(encoded)[1:])
        if len(key.key) != 32 or str(key) != text.strip():
            raise ValueError("not an Ed25519 verifier key")
        return key


def sign_note(text: str, name: str, key: Ed25519PrivateKey) -> str:
    signer = NoteKey(name, key.public_key().public_bytes_raw())
    return f"{text}\n{_line(signer, key.sign(text.encode()))}"


def open_note(note: str, signer: NoteKey) -> str:
    """Its text. Raises ValueError unless that key signed it. Others' signatures are ignored."""
    for text, signature in _signatures(note, signer):
        if not verifies(signer.key, signature, text.encode()):
            raise ValueError("its signature is wrong")
        return text
    raise ValueError(f"it is not signed by the key of {signer.name}")


def cosign(note: str, name: str, key: Ed25519PrivateKey, time: int) -> str:
    signer = NoteKey(name, key.public_key().public_bytes_raw(), _COSIGNATURE)
    text, _ = _parts(note)
    return note + _line(signer, time.to_bytes(8) + key.sign(_cosigned(text, time)))


def is_cosigned(note: str, name: str, key: bytes) -> bool:
    signer = NoteKey(name, key, _COSIGNATURE)
    return any(
        verifies(key, signature[8:], _cosigned(text, int.from_bytes(signature[:8])))
        for text, signature in _signatures(note, signer)
    )


def _cosigned(text: str, time: int) -> bytes:
    return f"cosignature/v1\ntime {time}\n{text}".encode()


def _line(signer: NoteKey, signature: bytes) -> str:
    return f"— {signer.name} {b64encode(signer.id + signature).decode()}\n"


def _parts(note: str) -> tuple[str, list[str]]:
    body, _, signatures = note.rpartition("\n\n")
    *lines, rest = signatures.split("\n")
    if rest or not all(line.startswith("— ") for line in lines):
        raise ValueError("it is not a signed note")
    return f"{body}\n", lines


def _signatures(note: str, signer: NoteKey) -> Iterator[tuple[str, bytes]]:
    (text, lines), prefix = _parts(note), f"— {signer.name} "
    for encoded in (line.removeprefix(prefix) for line in lines if line.startswith(prefix)):
        signature = b64decode(encoded)
        if signature[:4] == signer.id and b64encode(signature).decode() == encoded:
            yield text, signature[4:]
