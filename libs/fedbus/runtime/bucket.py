"""The blob store in an S3-compatible bucket, with a local folder as its cache."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import from_url

from fedbus.runtime.blobs import BlobStore, MissingBlob, is_digest

_CACHE_SECONDS = 3600


class BucketBlobs(BlobStore):
    """Credentials and the endpoint come from the usual AWS_* variables."""

    def __init__(self, url: str, cache: Path) -> None:
        super().__init__(cache, durable=False)
        self._bucket = from_url(url)
        self._cache = BlobStore(cache, durable=False)

    def adopt(self, scratch: Path, digest: str) -> None:
        with _as_outage():
            self._bucket.put(digest, scratch)
        super().adopt(scratch, digest)

    def fetch(self, digest: str) -> None:
        self._cache.clear(time.time() - _CACHE_SECONDS)
        with _as_outage():
            try:
                self._cache.receive(digest, map(bytes, self._bucket.get(digest).stream()))
            except FileNotFoundError:
                raise MissingBlob(digest) from None

    def clear(self, before: float, keep: Collection[str] = ()) -> None:
        with _as_outage():
            for page in self._bucket.list():
                old = [blob["path"] for blob in page if blob["last_modified"].timestamp() < before]
                self._bucket.delete([name for name in old if is_digest(name) and name not in keep])
        super().clear(before)


@contextmanager
def _as_outage() -> Iterator[None]:
    try:
        yield
    except BaseError as error:
        raise ConnectionError(f"the bucket cannot be used: {type(error).__name__}") from error
