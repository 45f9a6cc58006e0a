"""An operator with every service's key writes a log that is whole, and that breaks the rules."""

import json
from base64 import b64encode
from dataclasses import replace

import pytest

import fedbus
from fedbus.auditor import verify
from fedbus.auditor.export import write_log
from fedbus.auditor.verify import decisions
from fedbus.merkle.checkpoint import Checkpoint
from fedbus.merkle.tree import Tree
from fedbus.runtime.signing import sign
from fedbus_schemas import events
from fedbus_schemas.topics import Role
from support import World


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    """Round 2 is the second to train. `d` was revoked before the job."""
    with World(tmp_path_factory.mktemp("honest")) as world:
        for name in "abcd":
            world.join(name)
        world.operator.revoke("d")
        world.train(rounds=2)
        world.export_log(world.folder)
        yield world


def forged(world, folder, kind, edit, *, signer=None, **fields):
    """The log again, with the last such decision edited, and everything signed afresh."""
    logged = [*decisions(world.folder / "audit.jsonl", world.folder / "audit.pub")]
    target = [
        s
        for s in logged
        if isinstance(s.event, kind) and all(getattr(s.event, k) == v for k, v in fields.items())
    ][-1]
    tree, entries, name, key = Tree(), [], world.charter.name, world.home.key(Role.AUDIT)
    for signed in logged:
        if signed is target:
            edit(data := signed.event.model_dump(mode="json"))
            header = signed.message.model_dump(
                include={"federation", "source", "trigger", "sequence", "after"}
            )
            signed = sign(
                kind.model_validate(data), world.home.key(header["source"]), time=0, **header
            )
            if signer:  # Under the service's key id, with another's signature.
                wrong = sign(signed.event, signer, time=0, **header).envelope.signatures[0].sig
                own = (signed.envelope.signatures[0].model_copy(update={"sig": wrong}),)
                signed = replace(
                    signed, envelope=signed.envelope.model_copy(update={"signatures": own})
                )
        tree = tree.append(signed.to_bytes())
        note = (
            Checkpoint(tree.size, tree.root).sign(name, key) if signed.event.checkpointed else None
        )
        own = {
            "event": json.loads(signed.payload),
            "envelope": signed.envelope,
            "root": tree.root.hex(),
        }
        entries.append(events.LogEntry(version=1, index=tree.size - 1, checkpoint=note, **own))
    seal = events.LogSeal(version=1, seal=Checkpoint(tree.size, tree.root, True).sign(name, key))
    write_log(folder, world.charter, entries, seal)
    (folder / "blobs").symlink_to(world.folder / "blobs")
    return folder / "audit.jsonl", folder / "audit.pub"


def first(mapping):
    return next(iter(mapping))


def seat(**changes):
    return lambda data: data["roster"][first(data["roster"])].update(changes)


def unweighed(data):
    member = first(data["outcomes"])
    data["outcomes"][member], data["participants"] = "absent", data["participants"][1:]
    del data["n_samples"][member], data["weights"][member]


BREACHES = {
    "without charging member": (events.RoundOpened, seat(charged=0)),
    "was opened without charging": (
        events.RoundOpened,
        lambda d: d["terms"].update(noise_multiplier=0.5),
    ),
    "whose plan says 3": (events.RoundOpened, seat(charged=1)),
    "not admitted so at the time": (events.RoundOpened, seat(key=b64encode(bytes(32)).decode())),
    "which was not admitted so": (events.RoundOpened, seat(max_n_samples=10**6)),
    "does not start from the last model": (
        events.RoundOpened,
        lambda d: d.update(base_model="0" * 64),
    ),
    "opened out of turn": (events.RoundOpened, lambda d: d.update(round=7)),
    "beyond its plan": (events.JobAdmitted, lambda d: d["plan"].update(rounds=1)),
    "over its cap of 2": (events.Charter, lambda d: d["limits"].update(max_epsilon=2)),
    "never charged and opened": (events.RoundClosed, lambda d: d.update(round=7)),
    "update as it was judged": (events.RoundClosed, unweighed),
    "a weight of 0.9, over the cap": (
        events.RoundClosed,
        lambda d: d["weights"].update({first(d["weights"]): 0.9}),
    ),
    "counts other updates": (events.RoundClosed, lambda d: d["weights"].update({"0" * 64: 0.1})),
    "though it trained none": (events.RoundClosed, lambda d: d.update(succeeded=False)),
    "a model that no round published": (events.JobFinished, lambda d: d.update(model="0" * 64)),
}


@pytest.mark.parametrize("rule", BREACHES)
def test_each_breach_is_named_from_the_log_alone(honest, tmp_path, rule):
    with pytest.raises(fedbus.CheckFailed, match=rf"entry \d+ .*{rule}"):
        fedbus.verify_log(*forged(honest, tmp_path, *BREACHES[rule]))


def test_a_revoked_member_cannot_be_seated_under_its_old_key(honest, tmp_path):
    def seated(data):
        data["roster"][honest["d"]] = data["roster"][first(data["roster"])] | {
            "key": honest.trainers["d"].key
        }

    with pytest.raises(fedbus.CheckFailed, match=f"{honest['d'][:12]}, which was not admitted"):
        fedbus.verify_log(*forged(honest, tmp_path, events.RoundOpened, seated))


def test_rewritten_history_is_caught_by_any_earlier_checkpoint(honest, tmp_path):
    files = forged(honest, tmp_path, events.MemberRevoked, lambda data: data.update(by="nobody"))
    assert fedbus.verify_log(*files)
    (kept := tmp_path / "kept").write_text(
        json.loads((honest.folder / "audit.jsonl").read_text().splitlines()[-1])["seal"]
    )
    with pytest.raises(fedbus.CheckFailed, match="not the one in the given checkpoint"):
        fedbus.verify_log(*files, kept)
    with pytest.raises(fedbus.CheckFailed, match="has forked"):
        fedbus.prove(*files, since=kept)


def test_a_model_that_is_not_the_aggregate_is_caught_by_replay(honest, tmp_path):
    def swapped(data):
        model = honest.bus.blobs.tensors(data["model"])
        data["model"] = honest.bus.blobs.put_tensors(
            model | {"coefficients": 1.01 * model["coefficients"]}
        )

    forged(honest, tmp_path, events.RoundClosed, swapped, round=1)
    with pytest.raises(
        fedbus.CheckFailed, match=r"round 1 of job.* not what the accepted updates give"
    ):
        fedbus.replay(tmp_path)


def test_the_log_s_own_key_cannot_forge_a_verdict_in_a_long_log(honest, tmp_path, monkeypatch):
    signer = honest.home.key(Role.AUDIT)
    files = forged(
        honest, tmp_path, events.UpdateJudged, lambda d: d.update(last=True), signer=signer, round=1
    )
    monkeypatch.setattr(verify, "_PIECE_BYTES", files[0].stat().st_size // 4)
    with pytest.raises(fedbus.CheckFailed, match="its signature is wrong"):
        fedbus.verify_log(*files)
