"""Masks: AES-256-CTR streams, each under a key of its own, added in a ring of whole numbers."""

from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedbus.tensors import Array

_CHUNK_BYTES = 1 << 17  # It stays in a core's cache while every mask is added.
_ZEROS = memoryview(bytes(_CHUNK_BYTES))


def public_half(secret: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


def agreed(secret: bytes, other: bytes, purpose: bytes) -> bytes:
    """Raises ValueError for a public key of low order."""
    own = X25519PrivateKey.from_private_bytes(secret)
    return HKDF(SHA256(), 32, None, purpose).derive(
        own.exchange(X25519PublicKey.from_public_bytes(other))
    )


def mask(words: Array, added: Sequence[bytes], taken: Sequence[bytes]) -> Array:
    """In place: plus the stream of each key in `added`, and minus that of each in `taken`."""
    streams = [
        (combine, Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor())
        for combine, keys in ((np.add, added), (np.subtract, taken))
        for key in keys
    ]
    buffer, size = bytearray(_CHUNK_BYTES + 16), _CHUNK_BYTES // words.itemsize
    stream_words = np.frombuffer(buffer, words.dtype.newbyteorder("<"))
    for start in range(0, len(words), size):
        chunk = words[start : start + size]
        for combine, stream in streams:
            stream.update_into(_ZEROS[: chunk.nbytes], buffer)
            combine(chunk, stream_words[: len(chunk)], out=chunk)
    return words
