"""Masking 1e6 values for ten neighbours, beside Flower's SecAgg+.

Both quantise, agree on ten keys, and add a mask for each and one of their own.

usage: scripts/run python benchmarks/masking.py
"""

import os
import subprocess
import sys
import time

import numpy as np

VALUES, NEIGHBOURS = 1_000_000, 10
UPDATE = np.random.default_rng(0).normal(0, 0.1, VALUES).astype(np.float32)


def flower():
    from flwr.common.secure_aggregation import ndarrays_arithmetic as arithmetic
    from flwr.common.secure_aggregation.crypto.symmetric_encryption import generate_shared_key
    from flwr.common.secure_aggregation.quantization import quantize
    from flwr.common.secure_aggregation.secaggplus_utils import pseudo_rand_gen
    from flwr.supercore.primitives.asymmetric import generate_key_pairs

    (own, _), *others = (generate_key_pairs() for _ in range(NEIGHBOURS + 1))

    def masked():
        words = quantize(arithmetic.parameters_multiply([UPDATE], 0.1), 8.0, 1 << 22)
        for key in [os.urandom(32), *(generate_shared_key(own, public) for _, public in others)]:
            words = arithmetic.parameters_addition(
                words, pseudo_rand_gen(key, 1 << 32, [(VALUES,)])
            )
        return arithmetic.parameters_mod(words, 1 << 32)

    return masked


def fedbus(word):
    from fedbus.privacy.noise import NoiseSource
    from fedbus.rounds.ring import Ring
    from fedbus.secure.masks import agreed, mask, public_half

    own, others = os.urandom(32), [public_half(os.urandom(32)) for _ in range(NEIGHBOURS)]
    ring = Ring(10 * 2.0**-24, word, 0.0, np.ones(1), np.ones(1), np.full(1, 100.0))

    def masked():
        words = ring.encode(UPDATE, 0, 1, NoiseSource(), "")
        keys = [agreed(own, public, b"benchmark") for public in others]
        return mask(words, [os.urandom(32), *keys[:5]], keys[5:])

    return masked


def milliseconds(work):
    times = []
    for _ in range(21):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * np.median(times)


if __name__ == "__main__" and sys.argv[1:] == ["flower"]:
    print(milliseconds(flower()))
elif __name__ == "__main__":
    from environments import QUIET, environment

    python = environment("flower") / "bin/python"
    theirs = float(subprocess.check_output([python, __file__, "flower"], env=os.environ | QUIET))
    print(f"Flower: {theirs:.1f} ms")
    for word in ("uint32", "uint64"):
        ours = milliseconds(fedbus(word))
        print(f"fedbus, {word}: {ours:.1f} ms, {theirs / ours:.1f}× faster")
