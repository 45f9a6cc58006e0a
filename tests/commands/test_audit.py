import json
import random
import shutil
from base64 import b64decode, b64encode

import pytest

import fedbus
from fedbus.merkle.checkpoint import Checkpoint
from fedbus.merkle.tree import Tree
from fedbus_schemas import events
from fedbus_schemas.topics import Role
from support import command


@pytest.fixture
def lines(run):
    return [json.loads(line) for line in (run / "audit.jsonl").open()]


@pytest.fixture
def verify(run, tmp_path):
    def verify(lines, *arguments, key=run / "audit.pub"):
        (tmp_path / "log").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
        return command("audit", "verify", tmp_path / "log", "--key", key, *arguments)

    return verify


def renumbered(lines):
    return [
        line | {"index": index} if "index" in line else line for index, line in enumerate(lines)
    ]


def rehashed(lines):
    """All that can be mended without the log's key."""
    tree, mended = Tree(), []
    for line in renumbered(lines[:-1]):
        tree = tree.append(json.dumps(line["envelope"], separators=(",", ":")).encode())
        mended.append(line | {"root": tree.root.hex()})
    return [*mended, lines[-1]]


def changed(line):
    payload = json.loads(b64decode(line["envelope"]["payload"])) | {"nonce": "another"}
    envelope = line["envelope"] | {"payload": b64encode(json.dumps(payload).encode()).decode()}
    return line | {"event": payload, "envelope": envelope}


TAMPERINGS = {
    "changed": lambda lines, at: [*lines[:at], changed(lines[at]), *lines[at + 1 :]],
    "removed": lambda lines, at: lines[:at] + lines[at + 1 :],
    "added": lambda lines, at: [*lines[:at], lines[at - 1 if at else 1], *lines[at:]],
    "swapped": lambda lines, at: [*lines[:at], lines[at + 1], lines[at], *lines[at + 2 :]],
    "cut off": lambda lines, at: lines[:at],
    "cut and sealed": lambda lines, at: [*lines[:at], lines[-1]],
}


def test_an_untouched_log_verifies_and_replays(verify, lines, run):
    assert rehashed(lines) == lines
    assert json.loads(verify(lines, "--json").out) == {
        "ok": True,
        "entries": len(lines) - 1,
        "root": lines[-2]["root"],
        "cosigners": [],
        "names": {},
    }
    assert json.loads(command("audit", "replay", run, "--json").out)["exact"] == 4


@pytest.mark.parametrize("tamper", TAMPERINGS.values(), ids=TAMPERINGS)
def test_tampering_with_any_entry_exits_1_and_names_it(verify, lines, tamper):
    for at in range(len(lines) - 1):
        for disguise in (list, renumbered):
            done = verify(disguise(tamper(lines, at)))
            assert done.code == 1
            assert f"entry {at} " in done.err.replace(",", " "), done.err


@pytest.mark.parametrize("how", ["changed", "removed", "added", "swapped"])
def test_mending_the_hashes_does_not_hide_it(verify, lines, how):
    for at in range(len(lines) - 2):
        assert verify(rehashed(TAMPERINGS[how](lines, at))).code == 1


def test_no_byte_of_the_file_can_change(run, tmp_path):
    log, chosen = (run / "audit.jsonl").read_bytes(), random.Random(0)
    for at in chosen.sample(range(len(log)), 120):
        damaged = log[:at] + (b"q" if log[at] != ord("q") else b"r") + log[at + 1 :]
        (tmp_path / "log").write_bytes(damaged)
        with pytest.raises(fedbus.CheckFailed, match=f"line {log.count(10, 0, at) + 1}\\)"):
            fedbus.verify_log(tmp_path / "log", run / "audit.pub")


def test_nothing_may_follow_the_seal_and_no_checkpoint_can_pose_as_one(verify, lines):
    assert "after the seal" in verify([*lines, lines[3]]).err
    assert verify([*lines[:4], {"version": 1, "seal": lines[3]["checkpoint"]}]).code == 1
    assert verify([lines[0] | {"checkpoint": None}, *lines[1:]]).code == 1


def test_a_log_must_extend_a_checkpoint_that_was_seen_before(found, verify, tmp_path):
    world, note = found(2), tmp_path / "checkpoint"

    def exported():
        world.export_log(world.folder)
        return [json.loads(line) for line in (world.folder / "audit.jsonl").open()]

    def against(lines, checkpoint):
        note.write_text(checkpoint)
        return verify(lines, "--checkpoint", note, key=world.folder / "audit.pub")

    short = exported()
    world.join("c")
    long = exported()
    assert against(long, short[-2]["checkpoint"]).code == 0
    assert "before the 7 entries of the given checkpoint" in against(short, long[-1]["seal"]).err
    fork = Checkpoint(3, bytes(32)).sign(world.charter.name, world.home.key(Role.AUDIT))
    assert "entry 2 " in against(long, fork).err
    assert len(world.logged(events.MemberEnrolled)) == 3


def test_another_key_fails_and_a_missing_file_is_bad_input(found, verify, lines, run):
    other = found(0)
    other.export_log(other.folder)
    done = verify(lines, "--json", key=other.folder / "audit.pub")
    assert (done.code, json.loads(done.out)["ok"]) == (1, False)
    assert verify(lines, key=run / "result.json").code == 2
    assert command("audit", "replay", run / "members").code == 2


def test_a_replay_that_could_check_nothing_fails(run, tmp_path):
    shutil.copytree(run, tmp_path / "bare", ignore=shutil.ignore_patterns("blobs"))
    assert fedbus.replay(tmp_path / "bare").unchecked == [
        "job simulation: its updates are not in this folder"
    ]
    assert command("audit", "replay", tmp_path / "bare").code == 1
