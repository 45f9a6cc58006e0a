"""Noise on tensors, on the device that training uses."""

import math

import numpy as np
import pytest
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from scipy import stats

from devices import DEVICE
from fedbus.privacy.keystream import fill_keystream
from fedbus.privacy.noise import NoiseSource


def draw(source, size, count):
    vectors = (
        torch.full([size], math.pi, dtype=torch.float64, device=DEVICE) for _ in range(count)
    )
    results = [*source.add_to_tensors(vectors, 3.0, releases=[f"{n}" for n in range(count)])]
    assert {result.device for result in results} == {DEVICE}
    return torch.stack(results).cpu().numpy()


@pytest.mark.parametrize("start", [0, 1, 6, 131_073])
def test_the_keystream_is_aes_in_counter_mode_from_any_word(start):
    key, words = bytes(range(32)), np.empty(150_001, "<u8")
    encryptor = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    fill_keystream(key, words, start)
    assert words.tobytes() == encryptor.update(bytes(8 * (start + len(words))))[8 * start :]


def test_noise_on_the_device_is_normal_independent_and_on_a_grid():
    noised = draw(NoiseSource("s"), 100_000, 3)
    assert stats.kstest(noised.ravel(), stats.norm(math.pi, 3.0).cdf).pvalue > 0.01
    assert abs(stats.kurtosis(noised.ravel())) < 0.05
    assert np.abs(np.corrcoef(noised) - np.eye(3)).max() < 0.015
    assert np.array_equal(noised * 2**11, np.round(noised * 2**11))


@pytest.mark.parametrize(("size", "count"), [(7, 5), (600_001, 8), (2_200_001, 2)])
def test_a_seed_gives_the_same_noise_on_every_device(size, count):
    source = NoiseSource("s")
    expected = [source.add(np.full(size, math.pi), 3.0, release=f"{n}") for n in range(count)]
    assert np.count_nonzero(draw(source, size, count) != expected) <= 1  # A tie may round apart.


def test_noise_without_a_seed_never_repeats():
    draws = np.concatenate([draw(NoiseSource(), 16, 3) for _ in range(2)])
    assert len(np.unique(draws, axis=0)) == 6
