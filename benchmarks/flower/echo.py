"""Clients that send back what they got."""

import numpy as np


def first_model(job):
    return [np.random.default_rng(0).standard_normal(job["values"], np.float32)]


def train(job, member, arrays, round):
    return arrays, 100
