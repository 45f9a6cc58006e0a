"""RFC 9162's proofs that a tree holds a leaf, and that it extends an earlier tree."""

from collections.abc import Callable, Sequence

from fedbus.merkle.checkpoint import Checkpoint
from fedbus.merkle.tree import node_hash

# From a leaf's index and a height to the root of the perfect subtree that ends with that leaf.
Stored = Callable[[int, int], bytes]


def inclusion(stored: Stored, index: int, size: int) -> list[bytes]:
    return [subtree(stored, *sibling) for sibling in _siblings(index + 1, size, to_leaf=True)[1]]


def consistency(stored: Stored, old: int, size: int) -> list[bytes]:
    if old in (0, size):
        return []
    start, siblings = _siblings(old, size, to_leaf=False)
    return [subtree(stored, *span) for span in ([(start, old)] if start else []) + siblings]


def includes(tree: Checkpoint, index: int, digest: bytes, proof: Sequence[bytes]) -> bool:
    if not 0 <= index < tree.size:
        return False
    _, siblings = _siblings(index + 1, tree.size, to_leaf=True)
    for (start, _), other in zip(siblings, proof, strict=False):
        digest = node_hash(digest, other) if start > index else node_hash(other, digest)
    return len(proof) == len(siblings) and digest == tree.root


def extends(new: Checkpoint, old: Checkpoint, proof: Sequence[bytes]) -> bool:
    if not 0 < old.size < new.size:
        return not proof and (old.size == 0 or (old.size, old.root) == (new.size, new.root))
    start, siblings = _siblings(old.size, new.size, to_leaf=False)
    if len(proof) != len(siblings) + bool(start):
        return False
    then = now = proof[0] if start else old.root
    for (begins, _), other in zip(siblings, proof[bool(start) :], strict=True):
        if begins >= old.size:
            now = node_hash(now, other)
        else:
            then, now = node_hash(other, then), node_hash(other, now)
    return (then, now) == (old.root, new.root)


def subtree(stored: Stored, start: int, end: int) -> bytes:
    if (count := end - start).bit_count() == 1:
        return stored(end - 1, count.bit_length() - 1)
    middle = _split(start, end)
    return node_hash(subtree(stored, start, middle), subtree(stored, middle, end))


def _split(start: int, end: int) -> int:
    return start + (1 << (end - start - 1).bit_length() - 1)


def _siblings(edge: int, size: int, *, to_leaf: bool) -> tuple[int, list[tuple[int, int]]]:
    """Goes down to a subtree that ends at `edge`. Gives its start, and its siblings upwards."""
    start, end, passed = 0, size, []
    while end - start > 1 if to_leaf else end != edge:
        if edge <= (middle := _split(start, end)):
            passed.append((middle, end))
            end = middle
        else:
            passed.append((start, middle))
            start = middle
    return start, passed[::-1]
