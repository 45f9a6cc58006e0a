"""A simulated `fedavg` job beside a bare PyTorch loop that does the same training.

usage: scripts/run --dev python benchmarks/overhead.py

Both are whole processes, from reading Fashion-MNIST to scoring its test images: ten members with
equal shares, the small CNN, the default twenty rounds, and privacy off.
"""

import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FILE = Path(__file__).resolve().parents[2] / "shared/data/fashion_mnist/fashion_mnist.npz"
MEMBERS, ROUNDS, BATCH, RATE = 10, 20, 64, 0.05


def bare():
    import numpy as np
    import torch

    from fedbus.networks.architectures import cnn

    def pixels(images):
        return (images[..., None].float() / 64 - 1.5).movedim(3, 1)

    data = np.load(FILE)
    x, y, x_test, y_test = (torch.tensor(data[f"{a}_{p}"]) for p in ("train", "test") for a in "xy")
    model, hands, y = cnn(1, 10, by_row=False), torch.randperm(len(y)).chunk(MEMBERS), y.long()
    shared = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    for round in range(ROUNDS):
        trained, rate = [], RATE * (1 + math.cos(math.pi * round / ROUNDS)) / 2
        for hand in hands:
            torch.nn.utils.vector_to_parameters(shared.clone(), model.parameters())
            optimizer = torch.optim.SGD(model.parameters(), rate, momentum=0.9, fused=True)
            for rows in hand[torch.randperm(len(hand))].split(BATCH):
                torch.nn.functional.cross_entropy(model(pixels(x[rows])), y[rows]).backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0, foreach=True)
                optimizer.step()
                optimizer.zero_grad()
            trained.append(torch.nn.utils.parameters_to_vector(model.parameters()).detach())
        shared = torch.stack(trained).mean(dim=0)
    torch.nn.utils.vector_to_parameters(shared, model.parameters())
    with torch.no_grad():
        print((model(pixels(x_test)).argmax(dim=1) == y_test).float().mean().item())


def timed(*command):
    start = time.perf_counter()
    output = subprocess.run(command, check=True, capture_output=True).stdout
    return time.perf_counter() - start, json.loads(output)


if __name__ == "__main__" and sys.argv[1:] == ["--bare"]:
    bare()
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as out:
        keys = ["--set=method=fedavg", "--set=privacy.unit=off", f"--split={MEMBERS}", "--json"]
        ours, result = timed(
            Path(sys.executable).with_name("fedbus"), "simulate", FILE, *keys, "--out", out
        )
    theirs, accuracy = timed(sys.executable, __file__, "--bare")
    print(f"fedbus {ours:.1f} s, accuracy {result['mean']['federated']:.3f}")
    print(
        f"bare {theirs:.1f} s, accuracy {accuracy:.3f}; fedbus takes {ours / theirs:.2f} times that"
    )
