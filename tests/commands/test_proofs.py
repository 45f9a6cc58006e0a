import csv
import io
import json
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedbus
from fedbus.auditor import verify
from fedbus.merkle import proofs
from fedbus.merkle.checkpoint import Checkpoint
from fedbus.merkle.tree import Tree, leaf_hash
from support import command


@cache
def grown(size):
    tree, completed, roots = Tree(), [], [Checkpoint(0, Tree().root)]
    for number in range(size):
        tree, nodes = tree.grown(leaf_hash(bytes([number])))
        completed.append(nodes)
        roots.append(Checkpoint(tree.size, tree.root))
    return lambda leaf, height: completed[leaf][height], roots


def spoiled(proof):
    yield [*proof, bytes(32)]
    for at in range(len(proof)):
        yield [*proof[:at], *proof[at + 1 :]]
        yield [*proof[:at], bytes(32), *proof[at + 1 :]]


@given(st.integers(0, 69), st.integers(1, 70))
def test_only_the_right_proof_of_the_right_thing_verifies(first, size):
    (stored, trees), index = grown(70), first % size
    path, leaf = proofs.inclusion(stored, index, size), leaf_hash(bytes([index]))
    assert proofs.includes(trees[size], index, leaf, path)
    assert not proofs.includes(trees[size], index + 1, leaf, path)
    assert not any(proofs.includes(trees[size], index, leaf, bad) for bad in spoiled(path))

    old, path = trees[index + 1], proofs.consistency(stored, index + 1, size)
    assert proofs.extends(trees[size], old, path)
    assert not proofs.extends(trees[size], Checkpoint(old.size, bytes(32)), path)
    assert not any(proofs.extends(trees[size], old, bad) for bad in spoiled(path))


@pytest.fixture
def log(run, tmp_path):
    for name in ("audit.jsonl", "audit.pub"):
        shutil.copy(run / name, tmp_path)
    return tmp_path / "audit.jsonl"


def proved(log, entry):
    """A proof of that entry, and one from the first checkpoint at or after it."""
    lines = [json.loads(line) for line in log.open()]
    note = next(line["checkpoint"] for line in lines[entry:] if line["checkpoint"])
    (earlier := log.with_name("earlier")).write_text(note)
    for name, asked in {"held": ("--entry", entry), "grown": ("--since", earlier)}.items():
        log.with_name(name).write_text(command("audit", "prove", log, *asked).out)
    return log.with_name("held"), log.with_name("grown")


def test_proofs_verify_without_the_log_and_not_once_changed(log):
    held, grown = proved(log, 13)
    check = ("--key", log.with_name("audit.pub"))
    assert command("audit", "prove", log, "--entry", 10**6).code == 2
    log.unlink()
    assert command("audit", "check", held, *check).out.startswith("Entry 13, ")
    assert "extends that of" in command("audit", "check", grown, *check).out
    for file in (held, grown):
        proof = json.loads(file.read_text())
        file.write_text(json.dumps(proof | {"hashes": proof["hashes"][::-1]}))
        assert command("audit", "check", file, *check).code == 1


def test_an_index_that_is_stale_is_made_again(log):
    key, index = log.with_name("audit.pub"), log.with_name("audit.jsonl.index")
    before = fedbus.prove(log, key, entry=3)
    index.write_bytes(bytes(index.stat().st_size))
    assert fedbus.prove(log, key, entry=3) == before


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("go"), reason="Go is not installed")
def test_go_s_own_libraries_agree(log, tmp_path):
    program, source = tmp_path / "auditor", Path(__file__).parents[1] / "go_auditor"
    subprocess.run(["go", "build", "-o", program], cwd=source, check=True)
    size = len(log.read_text().splitlines()) - 1

    def go(*files):
        return subprocess.run(
            [program, log.with_name("audit.pub"), log, *files], capture_output=True
        )

    for entry in (0, 1, 7, 15, 16, 30, size - 1):
        files = proved(log, entry)
        assert go(*files).stdout == f"{size}\n".encode()
    files[0].write_text(files[0].read_text().replace(f'"index": {size - 1}', '"index": 2'))
    assert go(*files).returncode == 1


def test_a_log_checked_in_pieces_gives_the_same_answers(log, monkeypatch):
    key, lines = log.with_name("audit.pub"), log.read_text().splitlines(keepends=True)
    whole = fedbus.verify_log(log, key)
    monkeypatch.setattr(verify, "_PIECE_BYTES", len(lines[0]) + len(lines[1]))
    assert fedbus.verify_log(log, key) == whole
    log.write_text("".join([*lines[:30], "\n", lines[30].replace("payload", "load"), *lines[31:]]))
    with pytest.raises(fedbus.CheckFailed, match=r"entry 30 \(line 32\) is malformed"):
        fedbus.verify_log(log, key)


def test_the_csv_has_every_decision_and_keeps_a_formula_as_text(found):
    world = found(1)
    world.operator._name = "=1+1"
    world.operator.revoke("a")
    world.export_log(world.folder)
    rows = [
        *csv.DictReader(io.StringIO(command("audit", "export", world.folder / "audit.jsonl").out))
    ]
    (revoked,) = (row for row in rows if row["type"] == "member.revoked")
    assert (len(rows), revoked["by"], revoked["member"]) == (5, "'=1+1", world["a"])
    assert json.loads(revoked["data"])["by"] == "=1+1"
