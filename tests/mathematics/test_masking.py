"""Secure aggregation without the bus, against an honest operator and a cheating one."""

from functools import reduce
from itertools import combinations

import numpy as np
import pytest
import sympy
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from fedbus.privacy.noise import NoiseSource
from fedbus.secure import collector, shamir
from fedbus.secure.masks import mask
from fedbus.secure.party import Abort, Party
from fedbus.secure.plans import threshold
from fedbus_schemas.plan import Secure


class Sum:
    """Eight parties, each restored from its stored form before every step."""

    def __init__(self, size=8):
        self.keys = [Ed25519PrivateKey.generate() for _ in range(size)]
        identities = [key.public_key().public_bytes_raw() for key in self.keys]
        self.needed, self.words = (
            threshold(Secure(), size),
            np.random.default_rng(0).integers(2**32, size=(size, 5), dtype=np.uint32),
        )
        self.parties = [
            Party(context=bytes(32), identities=identities, place=at, threshold=self.needed)
            for at in range(size)
        ]
        self.transcript = {
            "context": np.zeros(32, np.uint8),
            "identities": np.array([[*i] for i in identities], np.uint8),
        }

    def ask(self, step, at, **told):
        party = self.parties[at] = Party.model_validate_json(self.parties[at].model_dump_json())
        transcript, sign = self.transcript | told, self.keys[at].sign
        return {
            "keys": lambda: party.advertise(sign),
            "shares": lambda: party.share(transcript),
            "masked": lambda: party.masked(transcript, self.words[at].copy()),
            "survivors": lambda: party.confirm(transcript, sign),
            "unmask": lambda: party.unmask(transcript),
        }[step]()

    def step(self, step, present=range(8)):
        answers = {at: self.ask(step, at) for at in present}
        assert all(collector.counts(step, self.transcript, at, a) for at, a in answers.items())
        if step == "masked":
            self.total, self.sent = reduce(np.add, answers.values()), answers
            self.transcript[step] = np.isin(range(8), present).astype(np.uint8)
        else:
            self.transcript[step] = collector.tabled(self.transcript, answers)
        return answers

    def until(self, last):
        for step in STEPS[: STEPS.index(last)]:
            self.step(step)
        return self


STEPS = ["keys", "shares", "masked", "survivors", "unmask"]


@settings(max_examples=20)
@given(st.dictionaries(st.integers(0, 7), st.integers(0, 4), max_size=2))
def test_the_sum_is_exact_with_a_quarter_leaving_at_any_steps(leaves):
    ours = Sum()
    for number, step in enumerate(STEPS):
        answers = ours.step(step, [at for at in range(8) if leaves.get(at, 9) > number])
    found = collector.unmasked(ours.transcript, ours.total, answers, ours.needed)
    assert found.tolist() == ours.words[[*ours.sent]].sum(axis=0, dtype=np.uint32).tolist()
    assert all((sent != ours.words[at]).all() for at, sent in ours.sent.items())


@pytest.mark.parametrize("step", STEPS[:-1])
def test_below_the_threshold_nobody_goes_on(step):
    ours = Sum().until(step)
    ours.step(step, range(5))
    with pytest.raises(Abort, match="fewer than 6"):
        ours.ask(STEPS[STEPS.index(step) + 1], 0)


def test_too_few_shares_or_a_wrong_one_unmask_nothing():
    ours = Sum().until("unmask")
    answers = ours.step("unmask")
    assert collector.unmasked(ours.transcript, ours.total, dict([*answers.items()][:5]), 5) is None
    answers[2][4, -1] ^= 1
    assert collector.unmasked(ours.transcript, ours.total, answers, 6) is None


def test_asked_again_about_other_survivors_a_member_gives_nothing():
    ours, without = Sum().until("unmask"), (np.arange(8) != 3).astype(np.uint8)
    seeds = {at: ours.ask("unmask", at)[3].tobytes() for at in range(6)}
    assert shamir.combine(seeds) == ours.parties[3].seed
    for step in STEPS:
        with pytest.raises(Abort, match="twice"):
            ours.ask(step, 0, masked=without)


def test_two_stories_about_who_survived_cannot_both_be_signed_by_enough():
    ours, without = Sum().until("survivors"), (np.arange(8) != 7).astype(np.uint8)
    told = {
        at: ours.ask("survivors", at, **({"masked": without} if at < 4 else {})) for at in range(8)
    }
    for at in range(8):
        with pytest.raises(Abort, match="fewer than 6"):
            ours.ask("unmask", at, survivors=collector.tabled(ours.transcript, told))


def test_keys_that_the_operator_put_in_its_members_place_are_not_used():
    ours, theirs = Sum().until("shares"), Sum().until("shares")
    mixed = np.vstack([ours.transcript["keys"][:5], theirs.transcript["keys"][5:]])
    with pytest.raises(Abort, match="fewer than 6"):
        ours.ask("shares", 0, keys=mixed)


def test_a_member_that_was_shown_another_model_is_not_summed_with():
    ours = Sum()
    ours.parties[0].context = b"x" * 32
    keys = collector.tabled(ours.transcript, {at: ours.ask("keys", at) for at in range(8)})
    with pytest.raises(Abort, match="fewer than 6"):
        ours.ask("shares", 0, keys=keys)


@given(st.integers(3, 100), st.integers(1, 10), st.floats(0, 0.49))
def test_the_threshold_passes_half_the_roster_and_the_colluders(size, colluders, dropouts):
    needed = threshold(Secure(colluders=colluders, dropouts=dropouts), size)
    assert needed > size / 2 + colluders
    assert needed >= size * (1 - dropouts) - 1e-9


def test_any_threshold_of_shares_give_the_secret():
    assert sympy.isprime(shamir.PRIME)
    shares = dict(enumerate(shamir.split(secret := b"\xff" * 32, 5, 3)))
    for size in (2, 3, 4):
        found = {
            shamir.combine(dict(some)) == secret for some in combinations(shares.items(), size)
        }
        assert found == {size >= 3}


@pytest.mark.parametrize("word", ["<u4", "<u8"])
def test_a_mask_is_the_cipher_s_whole_stream(word):
    def stream(key):
        cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
        return np.frombuffer(cipher.update(bytes(70_001 * int(word[-1]))), word)

    one, other = bytes(32), bytes(31) + b"\1"
    assert (mask(np.zeros(70_001, word), [one], [other]) == stream(one) - stream(other)).all()


@pytest.mark.parametrize("sigma", [1.5, 6.4])
def test_discrete_noise_has_the_discrete_gaussian_s_odds(sigma):
    drawn = NoiseSource("test").add_discrete(np.zeros(200_000, int), sigma, release="")
    values = np.arange(-int(3.5 * sigma), int(3.5 * sigma) + 1)
    counts, odds = (drawn[:, None] == values).sum(axis=0), np.exp(-(values**2) / 2 / sigma**2)
    assert stats.chisquare(counts, odds / odds.sum() * counts.sum()).pvalue > 0.001
    assert drawn.std() == pytest.approx(sigma, rel=0.01)
