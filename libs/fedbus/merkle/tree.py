"""An RFC 9162 Merkle tree that grows in logarithmic memory."""

from dataclasses import dataclass
from hashlib import sha256


def leaf_hash(leaf: bytes) -> bytes:
    return sha256(b"\x00" + leaf).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


@dataclass(frozen=True)
class Tree:
    size: int = 0
    # The roots of its perfect subtrees, largest first: one for each bit that is set in `size`.
    peaks: tuple[bytes, ...] = ()

    def append(self, leaf: bytes) -> "Tree":
        return self.grown(leaf_hash(leaf))[0]

    def grown(self, digest: bytes) -> tuple["Tree", list[bytes]]:
        """Also the root of each perfect subtree that this leaf completes, from its own hash up."""
        peaks, nodes, carry = list(self.peaks), [digest], self.size
        while carry & 1:
            nodes.append(node_hash(peaks.pop(), nodes[-1]))
            carry >>= 1
        return Tree(self.size + 1, (*peaks, nodes[-1])), nodes

    @property
    def root(self) -> bytes:
        root = self.peaks[-1] if self.peaks else sha256().digest()
        for peak in self.peaks[-2::-1]:
            root = node_hash(peak, root)
        return root
