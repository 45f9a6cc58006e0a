import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedbus.rounds.answer import compress_update
from fedbus.rounds.compression import pack, unpack
from fedbus.tensors import flatten
from fedbus_schemas.events import Terms


def terms(compression, size, clip=1e30):
    return Terms(
        shapes={"a": (1,), "b": (size - 1,)},
        clip=clip,
        averaged=False,
        noise_multiplier=0,
        member_noise=False,
        count_noise=0,
        cost=None,
        min_cosine=None,
        columns="0" * 64,
        compression=compression,
        keep=0.1,
    )


@pytest.mark.parametrize(("compression", "error"), [("float16", 2**-11), ("int8", 1 / 254)])
@given(st.integers(2, 900), st.sampled_from([0, 1e-12, 1, 1e12]))
def test_rounding_is_within_half_a_step_at_any_scale(compression, error, size, scale):
    vector, own = scale * np.random.default_rng(size).normal(size=size), terms(compression, size)
    back = flatten(unpack(own, pack(own, vector, np.inf)))
    assert np.abs(back - vector).max() <= 1.01 * error * np.abs(vector).max()


@pytest.mark.parametrize("compression", ["float16", "int8", "top-k"])
@given(st.integers(2, 900))
def test_packing_never_passes_the_norm_bound(compression, size):
    vector, own = np.random.default_rng(size).normal(size=size), terms(compression, size)
    assert np.linalg.norm(flatten(unpack(own, pack(own, vector, 0.01)))) <= 0.01


def test_top_k_sends_the_largest_and_in_time_everything():
    own, random, unsent = terms("top-k", 100), np.random.default_rng(0), None
    updates, sent = random.normal(1, 1, (30, 100)), []
    for update in updates:
        packed, unsent = compress_update(own, {"a": update[:1], "b": update[1:]}, 1, unsent)
        sent.append(flatten(unpack(own, packed)))
    assert set(np.flatnonzero(sent[0])) == set(np.abs(updates[0]).argsort()[-10:])
    assert np.sum(sent, axis=0) + unsent == pytest.approx(updates.sum(axis=0), abs=1e-3)
    assert np.sum(sent, axis=0).all()


@pytest.mark.parametrize("places", [[0, 20], [3, 3], [4, 1]])
def test_places_out_of_range_or_repeated_are_refused(places):
    packed = pack(own := terms("top-k", 20), np.arange(20.0), np.inf)
    with pytest.raises(ValueError, match="places"):
        unpack(own, packed | {"places": np.uint32(places)})
