from base64 import b64decode
from functools import reduce
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedbus.merkle.checkpoint import Checkpoint
from fedbus.merkle.notes import NoteKey
from fedbus.merkle.tree import Tree
from fedbus.runtime.keys import PrivateKey

# Certificate Transparency's reference vectors for RFC 6962: each leaf, and the root up to it.
VECTORS = {
    "": "6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d",
    "00": "fac54203e7cc696cf0dfcb42c92a1d9dbaf70ad9e621f4bd8d98662f00e3c125",
    "10": "aeb6bcfe274b70a14fb067a5e5578264db0fa9b51af5e0ba159158f329e06e77",
    "2021": "d37ee418976dd95753c1c73862b9398fa2a2cf9b4ff0fdfe8b30cd95209614b7",
    "3031": "4e3bbb1f7b478dcfe71fb631631519a3bca12c9aefca1612bfce4c13a86264d4",
    "40414243": "76e67dadbcdf1e10e1b74ddc608abd2f98dfb16fbce75277b5232a127f2087ef",
    "5051525354555657": "ddb89be403809e325750d3d263cd78929c2942b7942a34b77e122c9594a74c8c",
    "606162636465666768696a6b6c6d6e6f": (
        "5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328"
    ),
}


def test_the_tree_matches_the_published_vectors():
    tree = Tree()
    assert tree.root.hex() == "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
    for leaf, root in VECTORS.items():
        tree = tree.append(bytes.fromhex(leaf))
        assert tree.root.hex() == root


def by_definition(leaves):
    if len(leaves) == 1:
        return sha256(b"\0" + leaves[0]).digest()
    half = 1 << (len(leaves) - 1).bit_length() - 1
    return sha256(b"\1" + by_definition(leaves[:half]) + by_definition(leaves[half:])).digest()


@given(st.lists(st.binary(max_size=4), min_size=1, max_size=70))
def test_the_tree_matches_the_recursive_definition(leaves):
    assert reduce(Tree.append, leaves, Tree()).root == by_definition(leaves)


def test_a_key_has_the_id_that_go_gives_it():
    published = "sum.golang.org+033de0ae+Ac4zctda0e5eza+HJyk9SxEdh+s3Ux18htTTAD8OuAn8"
    assert NoteKey.parse(published).id.hex() == "033de0ae"
    with pytest.raises(ValueError, match="verifier key"):
        NoteKey.parse(published.replace("033d", "133d"))


def test_a_checkpoint_is_a_signed_note_and_no_character_of_it_can_change():
    key, checkpoint = PrivateKey.generate(), Checkpoint(5, bytes(range(32)))
    log = NoteKey("example.org/log", key.public_key().public_bytes_raw())
    note = checkpoint.sign(log.name, key)

    text, line = note.split("\n\n")
    assert text.split("\n")[:2] == ["example.org/log", "5"]
    key.public_key().verify(b64decode(line.split()[2])[4:], f"{text}\n".encode())
    assert Checkpoint.open(note + "— witness.example AAAAAAAA\n", log) == checkpoint
    for place, character in enumerate(note):
        with pytest.raises(ValueError):
            Checkpoint.open(note[:place] + "AB"[character == "A"] + note[place + 1 :], log)
