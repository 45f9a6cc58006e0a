"""Proofs from an exported log, and checking one with nothing but the log's key."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from fedbus.auditor.checker import leaf_of
from fedbus.auditor.files import (
    File,
    lines,
    opened,
    read_key,
    read_text,
)
from fedbus.auditor.index import Index
from fedbus.errors import CheckFailed, InputError, unreadable
from fedbus.merkle import proofs
from fedbus.merkle.checkpoint import Checkpoint
from fedbus.merkle.notes import NoteKey
from fedbus.runtime.signing import Rejection, Signed, unseal
from fedbus_schemas.events import LogSeal
from fedbus_schemas.proofs import Consistency, Inclusion

_SEAL_BYTES = 1 << 16


def prove(
    log: File, key: File, *, entry: int | None = None, since: File | None = None
) -> Inclusion | Consistency:
    """That the sealed log holds an entry, or extends a checkpoint. It makes an index once."""
    if (entry is None) == (since is None):
        raise InputError("give either --entry N or --since CHECKPOINT")
    signer, note = read_key(key), _seal(Path(log))
    seal = opened(note, signer, f"the seal of {log}")
    index = Index(Path(log), seal)
    if entry is None:
        earlier = read_text(since or "")
        old = opened(earlier, signer, since).size
        hashes = proofs.consistency(index.stored, old, seal.size) if old <= seal.size else []
        extension = Consistency(earlier=earlier, hashes=in_hex(hashes), checkpoint=note)
        checked_consistency(extension, signer)
        return extension
    if not 0 <= entry < seal.size:
        raise InputError(f"the log has entries 0 to {seal.size - 1}, and no {entry}")
    hashes, envelope = proofs.inclusion(index.stored, entry, seal.size), index.entry(entry).envelope
    proof = Inclusion(index=entry, envelope=envelope, hashes=in_hex(hashes), checkpoint=note)
    checked_inclusion(proof, signer)
    return proof


def check_proof(proof: File, key: File) -> str:
    """Says what it proves, or raises CheckFailed."""
    signer = read_key(key)
    try:
        found = TypeAdapter[Inclusion | Consistency](Inclusion | Consistency).validate_json(
            read_text(proof)
        )
    except ValidationError as error:
        raise InputError(f"{proof} {unreadable(error, 'is not a proof')}") from None
    size = opened(found.checkpoint, signer, "its checkpoint").size
    if isinstance(found, Inclusion):
        kind = checked_inclusion(found, signer).message.type
        return f"Entry {found.index}, {kind}, is in the log of {size} entries."
    return f"The log of {size} entries extends that of {checked_consistency(found, signer)}."


def checked_inclusion(proof: Inclusion, key: NoteKey) -> Signed:
    tree, hashes = opened(proof.checkpoint, key, "its checkpoint"), _from_hex(proof.hashes)
    if not proofs.includes(tree, proof.index, leaf_of(proof.envelope), hashes):
        raise CheckFailed(
            f"the log of {tree.size} entries is not shown to hold entry {proof.index}"
        )
    try:
        return unseal(proof.envelope)
    except Rejection as problem:
        raise CheckFailed(f"entry {proof.index} does not verify: {problem}") from None


def checked_consistency(proof: Consistency, key: NoteKey) -> int:
    """The earlier size."""
    new = opened(proof.checkpoint, key, "its checkpoint")
    old = (
        opened(proof.earlier, key, "its earlier checkpoint")
        if proof.earlier
        else Checkpoint(0, b"")
    )
    if not proofs.extends(new, old, _from_hex(proof.hashes)):
        raise CheckFailed(
            f"the log has forked: its checkpoint at {new.size} entries does not extend the one "
            f"that it signed at {old.size}"
        )
    return old.size


def in_hex(hashes: list[bytes]) -> tuple[str, ...]:
    return tuple(digest.hex() for digest in hashes)


def _from_hex(hashes: tuple[str, ...]) -> list[bytes]:
    return [*map(bytes.fromhex, hashes)]


def _seal(log: Path) -> str:
    ending = lines(log, max(0, log.stat().st_size - _SEAL_BYTES) if log.exists() else 0)
    try:
        return LogSeal.model_validate_json([b"", *filter(bytes.strip, ending)][-1]).seal
    except ValidationError:
        raise CheckFailed(f"{log} does not end with a seal") from None
