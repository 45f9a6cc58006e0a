"""Ed25519 keys: on disk, and as the text that events hold."""

from base64 import b64decode, b64encode
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from fedbus.errors import InputError
from fedbus.runtime.files import write_whole
from fedbus.signatures import verifies

PrivateKey = Ed25519PrivateKey

MAX_CLOCK_SKEW = 300  # Seconds for which a signed request is good.


def public(key: PrivateKey) -> str:
    return b64encode(key.public_key().public_bytes_raw()).decode()


def signature(key: PrivateKey, data: bytes) -> str:
    return b64encode(key.sign(data)).decode()


def is_signed(data: bytes, *, by: str, signature: str) -> bool:
    return verifies(b64decode(by), b64decode(signature), data)


def vouching(member: str, new_key: str) -> bytes:
    """What an invitation, or a member's current key, signs to introduce a new key."""
    return f"fedbus voucher v1\n{member}\n{new_key}".encode()


def requesting(federation: str, method: str, path: str, time: int) -> bytes:
    """What a client signs to show the gateway who it is."""
    return f"fedbus request v1\n{federation}\n{method} {path}\n{time}".encode()


def private_pem(key: PrivateKeyTypes) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def save_key(key: PrivateKey, path: Path) -> None:
    write_whole(path, private_pem(key))


def load_key(path: Path) -> PrivateKey:
    key = serialization.load_pem_private_key(path.read_bytes(), password=None)
    if not isinstance(key, PrivateKey):
        raise InputError(f"{path} is not an Ed25519 private key")
    return key
