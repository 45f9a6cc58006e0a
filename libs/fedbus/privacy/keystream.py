"""The cryptographic random words behind all noise: AES-256 in counter mode."""

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedbus.tensors import Array

MANTISSA_BITS = 52  # A uniform value takes this many of a word's high bits.
_ZEROS = memoryview(bytes(1 << 20))


def fill_keystream(key: bytes, words: Array, start: int) -> None:
    """Overwrites the contiguous 64-bit `words` with `key`'s stream, from its word `start` on."""
    counter, skipped_bytes = divmod(8 * start, 16)
    encryptor = Cipher(algorithms.AES(key), modes.CTR(counter.to_bytes(16))).encryptor()
    encryptor.update(_ZEROS[:skipped_bytes])
    output = words.data.cast("B")
    for offset in range(0, len(output), len(_ZEROS)):
        piece = output[offset : offset + len(_ZEROS)]
        encryptor.update_into(_ZEROS[: len(piece)], piece)
