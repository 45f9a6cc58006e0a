"""What must hold for a federation to be large. How long it takes is for `benchmarks/scale.py`."""

import json
import resource
import tracemalloc
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

from fedbus.privacy.noise import NoiseSource
from fedbus.rules.reasons import MESSAGES
from fedbus.runtime.blobs import BlobStore
from fedbus.runtime.files import write_whole
from fedbus.runtime.keys import PrivateKey
from fedbus.runtime.signing import Rejection, sign, unseal
from fedbus_admission.plans import validated_basis
from fedbus_schemas import events
from fedbus_schemas.plan import MAX_ROSTER
from fedbus_schemas.topics import Role
from support import plan_and_public


@contextmanager
def limited(kind, most):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def test_the_longest_closing_of_the_largest_roster_can_be_logged(found):
    closed = found().train(rounds=1)[-1]
    members = [f"{number:064x}" for number in range(MAX_ROSTER)]
    longest = {
        "outcomes": "included",
        "n_samples": 2**53,
        "commitments": members[0],
        "weights": 1 / 3e5,
        "dropped": max(MESSAGES.values(), key=len),
        "dropped_codes": max(MESSAGES, key=len),
    }
    lists = "participants", "withdrawn", "weight_capped_participants"
    closed = closed.model_copy(
        update={name: dict.fromkeys(members, value) for name, value in longest.items()}
        | dict.fromkeys(lists, tuple(members))
    )
    header = {"federation": "large", "source": Role.AUDIT, "time": 0}
    signed = sign(closed, key := PrivateKey.generate(), **header)
    entry = events.LogEntry(
        version=1,
        index=1,
        event=json.loads(signed.payload),
        envelope=signed.envelope,
        root=members[0],
        checkpoint=None,
    )
    logged = unseal(sign(events.EntryLogged(entry=entry), key, **header).to_bytes()).event
    assert unseal(logged.entry.envelope).event == closed


def test_more_members_than_a_roster_holds_must_be_sampled():
    ceilings, limits = [1000] * (MAX_ROSTER + 1), events.Limits()
    with pytest.raises(Rejection, match="a roster holds at most 2000, not 2001"):
        validated_basis(*plan_and_public(rule="mean"), None, ceilings, limits)
    sampled = plan_and_public(rule="mean", selection="random", roster_size=100)
    assert "public" in validated_basis(*sampled, None, ceilings, limits)


def test_members_are_not_limited_by_the_usual_number_of_open_files(found):
    with limited(resource.RLIMIT_NOFILE, psutil.Process().num_fds() + 16):
        assert len(found(members=8).train(rounds=1)[-1].participants) == 8


def test_a_member_revoked_during_the_roll_call_holds_nobody_up(found):
    world = found()
    workers = {name: world.bus.detach(world[name]) for name in "ad"}
    world.start(rounds=1)
    world.operator.revoke("d")
    world.bus.settle()
    world.bus.attach(world["a"], workers["a"], world.trainers["a"].updates)
    assert [len(closed.participants) for closed in world.logged(events.RoundClosed)] == [3, 3]


def test_noise_on_a_large_model_needs_one_copy_and_never_repeats():
    values = np.zeros(1 << 21, np.float32)
    tracemalloc.start()
    noised = NoiseSource("seed").add(values, 1.0, release="large")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * noised.nbytes
    correlations = np.corrcoef(noised.reshape(64, -1)) - np.eye(64)
    assert np.abs(correlations).max() < 0.03
    assert noised.std() == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: write_whole(folder / "file", bytes(5000)),
        lambda folder: BlobStore(folder).put(bytes(5000)),
        lambda folder: BlobStore(folder).put_tensors({"values": np.ones(5000)}),
    ],
)
def test_a_write_that_finds_no_room_is_an_outage_and_leaves_nothing(write, tmp_path):
    with limited(resource.RLIMIT_FSIZE, 1000), pytest.raises(OSError, match="too large"):
        write(tmp_path)
    assert not list(tmp_path.iterdir())
