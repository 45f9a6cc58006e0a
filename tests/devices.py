"""What the tests of networks share. They run on a GPU where there is one."""

import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

from fedbus.data import molecules
from fedbus.data.files import read_table
from fedbus.data.rows import Rows
from fedbus.methods import method_for
from fedbus.planning import make_plan

# Unlike `is_available`, this does not initialise the driver, after which a fork cannot use it.
HAS_GPU = torch.cuda.device_count() > 0
DEVICE = torch.device("cuda", 0) if HAS_GPU else torch.device("cpu")
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")

SMILES = ["c1ccccc1CCN", "O", "[Na+].CC(=O)[O-]", "CC(C)(C)c1ccc(O)cc1", "C" * 40, "N#CCS"]


@cache
def create_job(model, unit="record", row_count=6, **keys):
    """A built-in network's method, first weights and synthetic rows."""
    random = np.random.default_rng(0)
    own = {"smiles": "smiles"} if model == "gin" else {"image": (14, 14, 3)}
    own |= {"method": "fedavg", "network.model": model, "privacy.unit": unit}
    method = method_for(make_plan(None, own | keys))
    features = random.integers(256, size=(row_count, 14 * 14 * 3), dtype=np.uint8)
    if model == "gin":
        table = read_table(pd.DataFrame({"smiles": np.resize(SMILES, row_count)}))
        features = molecules.graphs(table, "smiles")
    return method, method.given(None), Rows(features, np.arange(row_count) % 2.0)


def write_images(path, row_count=240):
    """Synthetic images, in which the class is the bright quarter."""
    random, arrays = np.random.default_rng(0), {}
    for part, count in (("train", row_count), ("test", 100)):
        images = random.integers(128, size=(count, 14, 14, 3), dtype=np.uint8)
        labels = np.arange(count) % 4
        for image, (y, x) in zip(images, 7 * np.column_stack(divmod(labels, 2)), strict=True):
            image[y : y + 7, x : x + 7] += 100
        arrays |= {f"x_{part}": images, f"y_{part}": labels}
    np.savez(path, **arrays)
    return path


def run_fedbus(*arguments, environment):
    """In a new process, because the choice of device is made once in each."""
    command = [sys.executable, "-c", "import fedbus.cli; fedbus.cli.main()", *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def compute_relative_error(actual, expected):
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
