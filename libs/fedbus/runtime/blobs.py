"""Tensors, and anything else too large or too private for an event, stored by their SHA-256."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, suppress
from hashlib import file_digest, sha256
from pathlib import Path

from fedbus.runtime.files import SCRATCH_PREFIX, allow_many_open, commit_file, scratch_file
from fedbus.tensors import TensorFile, Tensors, to_file

MAX_BLOB_BYTES = 2 << 30
CHUNK_BYTES = 900 << 10  # With its headers, it fits a broker's default limit of 1 MiB.


class MissingBlob(LookupError):
    def __init__(self, digest: str) -> None:
        super().__init__(f"blob {digest} is not stored")


class AlteredBlob(ValueError):
    def __init__(self, digest: str) -> None:
        super().__init__(f"blob {digest} has been altered")


def is_digest(name: str) -> bool:
    return re.fullmatch("[0-9a-f]{64}", name) is not None


def digest_of(data: bytes) -> str:
    return sha256(data).hexdigest()


def digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


class BlobStore:
    """A folder. A blob is checked against its address on the way in."""

    def __init__(self, folder: Path, *, durable: bool = True) -> None:
        allow_many_open()
        self.folder = folder
        self._durable = durable

    def put(self, data: bytes) -> str:
        self.receive(digest := digest_of(data), [data])
        return digest

    def put_tensors(self, tensors: Tensors) -> str:
        scratch = scratch_file(self.folder)
        try:
            to_file(tensors, scratch)
            self.adopt(scratch, digest := digest_of_file(scratch))
        finally:
            scratch.unlink(missing_ok=True)
        return digest

    def receive(self, digest: str, chunks: Iterable[bytes]) -> None:
        with closing(Upload(self, digest)) as upload:
            for chunk in chunks:
                upload.write(chunk)
            upload.finish()

    def adopt(self, scratch: Path, digest: str) -> None:
        commit_file(scratch, self.folder / digest, durable=self._durable)

    def path(self, digest: str) -> Path:
        if not (path := self.folder / digest).exists():
            self.fetch(digest)
        return path

    def fetch(self, digest: str) -> None:
        """Where the folder is only a cache, brings the blob into it."""
        raise MissingBlob(digest)

    def get(self, digest: str) -> bytes:
        return self.path(digest).read_bytes()

    def tensors(self, digest: str) -> Tensors:
        return TensorFile(self.path(digest)).mapped()

    def chunk_count(self, digest: str) -> int:
        return -(-self.path(digest).stat().st_size // CHUNK_BYTES)

    def chunks(self, digest: str) -> Iterator[bytes]:
        with self.path(digest).open("rb") as file:
            yield from iter(lambda: file.read(CHUNK_BYTES), b"")

    def clear(self, before: float, keep: Collection[str] = ()) -> None:
        """Removes the blobs and scratch files that were last written before that time."""
        for path in self.folder.glob("*"):
            if not (is_digest(path.name) or path.name.startswith(SCRATCH_PREFIX)):
                continue
            with suppress(FileNotFoundError):  # Another process may be clearing too.
                if path.is_file() and path.name not in keep and path.stat().st_mtime < before:
                    path.unlink()


class DistrustedBlobs(BlobStore):
    """Somebody else's folder, so every read is checked."""

    def path(self, digest: str) -> Path:
        if digest_of_file(path := super().path(digest)) != digest:
            raise AlteredBlob(digest)
        return path


class Upload:
    """A blob that arrives in pieces. Nothing is stored unless they add up to its digest."""

    def __init__(self, store: BlobStore, digest: str) -> None:
        self.digest = digest
        self._store, self._hash = store, sha256()
        self._scratch = scratch_file(store.folder)
        self._file = self._scratch.open("wb")

    def write(self, chunk: bytes) -> None:
        if self._file.tell() + len(chunk) > MAX_BLOB_BYTES:
            raise AlteredBlob(self.digest)
        self._file.write(chunk)
        self._hash.update(chunk)

    def finish(self) -> None:
        self._file.close()
        if self._hash.hexdigest() != self.digest:
            raise AlteredBlob(self.digest)
        self._store.adopt(self._scratch, self.digest)

    def close(self) -> None:
        self._scratch.unlink(missing_ok=True)  # First, since closing fails on a full disk.
        self._file.close()
