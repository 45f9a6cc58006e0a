"""`LOG.index`, so that a proof does not read the whole log. It is only a cache."""

import mmap
from array import array
from pathlib import Path

from pydantic import ValidationError

from fedbus.auditor.checker import leaf_of
from fedbus.auditor.files import MAX_LINE_BYTES, lines
from fedbus.errors import CheckFailed
from fedbus.merkle import proofs
from fedbus.merkle.checkpoint import Checkpoint
from fedbus.merkle.tree import Tree
from fedbus.runtime.files import commit_file, scratch_file
from fedbus_schemas.events import LogEntry


class Index:
    """Subtrees' hashes as they complete, then each entry's offset, then the log's size and time."""

    def __init__(self, log: Path, seal: Checkpoint) -> None:
        self._log, self._path = log, log.with_name(f"{log.name}.index")
        self._offsets = 32 * _nodes(seal.size)
        self._stamp = array("Q", [log.stat().st_size, log.stat().st_mtime_ns]).tobytes()
        if not self._open(seal):
            self._build()
            if not self._open(seal):
                raise CheckFailed(
                    f"{log} is not the log that was sealed; `audit verify` says where"
                )

    def stored(self, leaf: int, height: int) -> bytes:
        start = 32 * (_nodes(leaf) + height)
        return self._data[start : start + 32]

    def entry(self, number: int) -> LogEntry:
        with self._log.open("rb") as file:
            file.seek(array("Q", self._data[(at := self._offsets + 8 * number) : at + 8])[0])
            return LogEntry.model_validate_json(file.readline(MAX_LINE_BYTES))

    def _open(self, seal: Checkpoint) -> bool:
        """Whether it is there, and is this log's."""
        size = self._offsets + 8 * seal.size + len(self._stamp)
        if not (seal.size and self._path.exists() and self._path.stat().st_size == size):
            return False
        with self._path.open("rb") as file:
            self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        is_fresh = self._data[-len(self._stamp) :] == self._stamp
        return is_fresh and proofs.subtree(self.stored, 0, seal.size) == seal.root

    def _build(self) -> None:
        tree, offsets, offset = Tree(), array("Q"), 0
        with (scratch := scratch_file(self._path.parent)).open("wb") as file:
            for line in lines(self._log):
                offset += len(line)
                try:
                    envelope = LogEntry.model_validate_json(line).envelope
                except ValidationError:
                    continue
                tree, nodes = tree.grown(leaf_of(envelope))
                file.writelines(nodes)
                offsets.append(offset - len(line))
            file.writelines([offsets.tobytes(), self._stamp])
        commit_file(scratch, self._path, durable=False)


def _nodes(leaves: int) -> int:
    return 2 * leaves - leaves.bit_count()
