"""An outsider's keys. Old ones are kept, since a round may have opened under one."""

from base64 import b64decode
from pathlib import Path

from fedbus.runtime.keys import PrivateKey, load_key, public, save_key


class Keyring:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def create(self) -> PrivateKey:
        key = PrivateKey.generate()
        save_key(key, self._path(public(key)))
        return key

    def newest(self) -> PrivateKey | None:
        path = max(self._folder.glob("*.pem"), key=lambda pem: pem.stat().st_mtime_ns, default=None)
        return load_key(path) if path else None

    def holds(self, public_key: str) -> bool:
        return self._path(public_key).exists()

    def load(self, public_key: str) -> PrivateKey:
        return load_key(self._path(public_key))

    def _path(self, public_key: str) -> Path:
        return self._folder / f"{b64decode(public_key).hex()}.pem"
