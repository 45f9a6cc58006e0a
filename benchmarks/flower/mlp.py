"""fedbus's `mlp` and its recipe, on a case's files, with columns ranked among the public rows."""

import math
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import nn

BATCH, RATE = 64, 0.003


@cache
def rows(case, name):
    def read(stem):
        return np.loadtxt(Path(case, f"{stem}.csv"), delimiter=",", skiprows=1)

    table, columns = read(name), read("public").T
    ranks = [ranked(*pair) for pair in zip(table.T[:-1], columns, strict=False)]
    return torch.tensor(np.column_stack(ranks)).float(), torch.tensor(table[:, -1]).float()


def ranked(own, public):
    values, counts = np.unique(public, return_counts=True)
    mass = np.sqrt(counts)
    return np.interp(own, values, ((2 * mass.cumsum() - mass) / mass.sum() - 1) * 3**0.5)


def network(inputs, arrays=None):
    layers = nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1)
    module = nn.Sequential(*layers)
    for parameter, values in zip(module.parameters(), arrays or (), strict=False):
        parameter.data = torch.tensor(values)
    return module


def weights(module):
    return [parameter.detach().numpy() for parameter in module.parameters()]


def first_model(job):
    return weights(network(rows(job["case"], "test")[0].shape[1]))


def train(job, member, arrays, round):
    x, y = rows(job["case"], f"exchange-{member + 1}")
    direct = isinstance(arrays, list)
    module = network(x.shape[1], arrays if direct else arrays.to_numpy_ndarrays())
    rate = RATE * (1 + math.cos(math.pi * (round - 1) / job["rounds"])) / 2
    optimizer = torch.optim.Adam(module.parameters(), rate, fused=True)
    for batch in torch.randperm(len(y)).split(BATCH):
        nn.functional.binary_cross_entropy_with_logits(module(x[batch])[:, 0], y[batch]).backward()
        optimizer.step()
        optimizer.zero_grad()
    return weights(module) if direct else type(arrays)(weights(module)), len(y)


def scores(case, file):
    x, _ = rows(case, "test")
    return network(x.shape[1], list(np.load(file).values()))(x)[:, 0].detach().numpy()
