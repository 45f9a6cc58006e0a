"""Wall time and peak memory of `fedbus features`, on synthetic trades in no order.

usage: scripts/run python benchmarks/features.py [TRADES...]
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

TRADES_AN_ACCOUNT = 20


def write_trades(path, count):
    """Addresses of 42 characters, 200 assets and ISO times. A few accounts do much of it."""
    random, accounts = np.random.default_rng(0), count // TRADES_AN_ACCOUNT

    def skewed(names):
        return pa.array(names).take((len(names) * random.random(count) ** 3).astype(int))

    addresses = [f"0x{random.bytes(20).hex()}" for _ in range(accounts)]
    times = np.datetime64("2026-01-01", "ms") + random.integers(30 * 86_400_000, size=count)
    columns = {
        "time": pa.array(times).cast(pa.timestamp("ms", "UTC")),
        "buyer": skewed(addresses),
        "seller": skewed(addresses),
        "asset": skewed([f"coin-{number}" for number in range(200)]),
        "price": random.lognormal(3, 0.01, count).round(4),
        "size": random.lognormal(0, 1, count).round(3).clip(0.001),
    }
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def measure(path):
    start = time.perf_counter()
    command = [Path(sys.executable).with_name("fedbus"), "features", path]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    print("| trades | file, MB | seconds | peak GB |\n|---|---|---|---|")
    for count in map(int, sys.argv[1:] or (10_000, 1_000_000, 10_000_000)):
        with tempfile.TemporaryDirectory() as folder:
            with ProcessPoolExecutor(1) as pool:  # A child's peak would start from this one's.
                pool.submit(write_trades, path := Path(folder, "trades.csv"), count).result()
            seconds, peak = measure(path)
            print(f"| {count:,} | {path.stat().st_size / 1e6:.0f} | {seconds:.1f} | {peak:.2f} |")
