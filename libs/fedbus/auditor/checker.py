"""Checking a log entry by entry. Most of the work needs no state, so cores can share it."""

from base64 import b64decode
from collections.abc import Container
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import from_json

from fedbus.auditor.conduct import Conduct, Essence, essence
from fedbus.merkle.checkpoint import Checkpoint
from fedbus.merkle.notes import NoteKey
from fedbus.merkle.tree import Tree, leaf_hash
from fedbus.runtime.causality import causes, position
from fedbus.runtime.signing import Rejection, Signed, authorise, unseal
from fedbus_schemas.envelope import Envelope
from fedbus_schemas.events import Charter, LogEntry
from fedbus_schemas.topics import Role

# Keys, each with the leaf hash of a decision that it has named as its own previous one.
Vouched = Container[tuple[str, str | None]]


def log_key(charter: Charter) -> NoteKey:
    return NoteKey(charter.name, b64decode(charter.keys[Role.AUDIT]))


def leaf_of(envelope: Envelope) -> bytes:
    return leaf_hash(envelope.model_dump_json().encode())


class Inspected(NamedTuple):
    index_: int
    leaf: bytes
    root: str
    checkpoint: Checkpoint | None
    position: dict[str, int]
    causes: dict[str, int]
    decision: Essence


def inspect(
    entry: LogEntry, key: NoteKey, charter: Charter | None, vouched: Vouched = ()
) -> tuple[Inspected, Signed]:
    """The role that may make this decision signed it, and it reads as it was signed."""
    leaf = leaf_of(entry.envelope)
    signed = unseal(
        entry.envelope, vouched=(entry.envelope.signatures[0].keyid, leaf.hex()) in vouched
    )
    event, checkpoint = signed.event, None
    if charter is None:
        if not isinstance(event, Charter) or Role.AUDIT not in event.keys:
            raise Rejection("a log must open with its federation's charter")
        if log_key(charter := event) != key:
            raise Rejection("this log does not belong to the given key")
    authorise(signed, charter)
    if entry.event != from_json(signed.payload):
        raise Rejection("its readable event is not what was signed")
    if not (event.logged and (own := position(signed))):
        raise Rejection("it is not a decision")
    if (entry.checkpoint is not None) != event.checkpointed:
        raise Rejection("a checkpoint was removed from it, or added")
    if entry.checkpoint is not None:
        try:
            checkpoint = Checkpoint.open(entry.checkpoint, key)
        except ValueError as problem:
            raise Rejection(f"its checkpoint is not valid, as {problem}") from None
    decision = essence(event)
    return Inspected(
        entry.index, leaf, entry.root, checkpoint, own, causes(signed), decision
    ), signed


class LogChecker(BaseModel):
    """All that is remembered of the entries so far. It can be stored, to go on later."""

    model_config = ConfigDict(
        ser_json_bytes="base64",
        val_json_bytes="base64",
        ser_json_inf_nan="constants",
        defer_build=True,
    )

    key: NoteKey
    seen: tuple[Checkpoint, ...] = ()  # Signed by the log at some time, so it must hold them.
    tree: Tree = Tree()
    charter: Charter | None = None
    streams: dict[str, int] = {}
    attested: int = 0
    conduct: Conduct = Field(default_factory=Conduct)

    def check(self, entry: LogEntry) -> Signed:
        """Raises Rejection, with the reason, unless this is the log's next entry."""
        self._check_place(entry.index)
        inspected, signed = inspect(entry, self.key, self.charter)
        self.accept(inspected)
        return signed

    def accept(self, entry: Inspected) -> None:
        self._check_place(entry.index_)
        streams = self.streams
        for stream, needed in entry.causes.items():
            if (logged := streams.get(stream, 0)) < needed:
                raise Rejection(f"decision {logged + 1} of {stream} is missing before it")
            if logged > needed and stream in entry.position:
                raise Rejection(f"decision {needed + 1} of {stream} is already in the log")
        streams |= entry.position

        self.tree = tree = self.tree.grown(entry.leaf)[0]
        if entry.root != (root := tree.root).hex():
            raise Rejection("the tree's root is not the one recorded with it")
        if entry.checkpoint:
            if entry.checkpoint != Checkpoint(tree.size, root):
                raise Rejection(
                    f"its checkpoint was signed for other entries from {self.attested} on"
                )
            self.attested = tree.size
        if self.seen and any(seen.size == tree.size and seen.root != root for seen in self.seen):
            raise Rejection("the log up to here is not the one in the given checkpoint")
        if self.charter is None and isinstance(entry.decision, Charter):
            self.charter = entry.decision
        assert self.charter
        self.conduct.follow(entry.decision, self.charter.limits)

    def _check_place(self, index: int) -> None:
        if index != self.tree.size:
            raise Rejection(f"entry {index} stands here, so one was removed, added or moved")
