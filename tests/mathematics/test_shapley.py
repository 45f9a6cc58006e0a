"""Shapley values against their definition, and methods' batches against single models."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedbus.completing import completed, given_for
from fedbus.data.files import read_table
from fedbus.data.rows import labelled_rows
from fedbus.methods import method_for
from fedbus.methods.method import Turn
from fedbus.models.losses import row_losses
from fedbus.planning import make_plan
from fedbus_fairness.shapley import shapley
from fedbus_fairness.valuing import round_game
from support import slow, table

sizes, seeds = st.integers(2, 6), st.integers(0, 10**6)


def any_game(members, seed):
    worths = np.random.default_rng(seed).normal(size=2**members)
    worths[0] = 0
    return lambda flags: worths[flags @ (1 << np.arange(members))]


def exact(game, members):
    values, errors = shapley(game, members, None, np.random.default_rng(0))
    assert not errors.any()
    return values


@given(st.integers(1, 5), seeds)
def test_values_are_the_mean_gain_over_every_order_of_arrival(members, seed):
    game, gains = any_game(members, seed), []
    for order in permutations(range(members)):
        places = np.argsort(order)
        gains.append(np.diff(game(places < np.arange(members + 1)[:, None]))[places])
    assert exact(game, members) == pytest.approx(np.mean(gains, axis=0))


@given(sizes, seeds, st.sampled_from([None, 10, 50]))
def test_efficiency_holds_exact_or_sampled(members, seed, budget):
    game = any_game(members, seed)
    values, _ = shapley(game, members, budget, np.random.default_rng(seed))
    assert values.sum() == pytest.approx(game(np.ones(members, bool)))


@given(sizes, seeds)
def test_two_that_can_stand_in_for_each_other_get_the_same(members, seed):
    game = any_game(members, seed)
    values = exact(lambda flags: game(np.c_[np.sort(flags[:, :2]), flags[:, 2:]]), members)
    assert values[0] == pytest.approx(values[1])


@given(sizes, seeds)
def test_one_that_changes_nothing_gets_nothing(members, seed):
    game = any_game(members - 1, seed)
    assert exact(lambda flags: game(flags[:, 1:]), members)[0] == pytest.approx(0, abs=1e-12)


def test_sampled_values_are_near_the_exact_and_within_their_error_bars():
    moves = np.random.default_rng(0).normal(0.3, 1, size=(15, 20))

    def game(flags):
        return (
            -np.logaddexp(0, flags @ -moves / flags.sum(axis=1, keepdims=True)).mean(axis=1) + 0.7
        )

    truth = exact(game, 15)
    runs = [shapley(game, 15, 1200, np.random.default_rng(seed)) for seed in range(20)]
    misses = np.array([values - truth for values, _ in runs])
    assert np.linalg.norm(misses, axis=1).max() < 0.05 * np.linalg.norm(truth)
    assert 0.7 < np.std(misses / [errors for _, errors in runs]) < 1.4


def images(name, rows=40):
    pixels = np.random.default_rng(len(name)).integers(0, 256, (rows, 8, 8, 1), np.uint8)
    return pd.DataFrame({"image": list(pixels), "label": np.arange(rows) % 2})


def molecules(name, rows=12):
    return pd.DataFrame(
        {"smiles": ["C" * (n + len(name)) + "O" for n in range(rows)], "label": np.arange(rows) % 2}
    )


ROUNDS = {
    "teacher": (table, {}),
    "teacher, classes": (table, {"task": "multiclass", "label": "venue"}),
    "teacher, values": (table, {"task": "regression", "label": "spread"}),
    "soft-labels": (table, {"method": "soft-labels"}),
    "elm": (table, {"method": "elm", "elm.neurons": 100}),
    "mlp": (table, {"method": "fedavg", "network.server": "momentum"}),
    "qfedavg": (table, {"method": "qfedavg"}),
    "fedminmax": (table, {"method": "fedminmax"}),
    "head": (images, {"method": "fedavg", "network.model": "head"}),
    "cnn": (images, {"method": "fedavg"}),
    "gin": (molecules, {"method": "fedavg", "smiles": "smiles"}),
    "resnet18": (images, {"method": "fedavg", "network.model": "resnet18"}),
}


@pytest.mark.parametrize("name", [*list(ROUNDS)[:-1], *slow(["resnet18"])])
def test_a_batch_of_coalitions_scores_as_each_one_s_own_model_would(name):
    make, keys = ROUNDS[name]
    public = read_table(make("public"))
    plan, _ = completed(make_plan(None, keys | {"privacy.unit": "off"}), public, [public])
    method = method_for(plan)
    basis = method.prepare(given_for(plan, public))
    model, updates = method.start(basis, [300] * 3), []
    for member in ("a", "bb", "ccc"):
        rows = labelled_rows(read_table(make(member)), plan)
        sums = method.learner(basis, rows)(model, Turn(n_samples=len(rows)))
        updates.append({n: t / (len(rows) if method.sums_rows else 1) for n, t in sums.items()})
    reference = labelled_rows(read_table(make("reference")), plan)
    examiner = method.examiner(basis, reference)

    def loss(model):
        return row_losses(plan.task, reference.labels, examiner.logits(model)).mean()

    flags = np.array([[1, 0, 0], [0, 1, 1], [1, 1, 1]], bool)
    means = [
        {n: np.mean([u[n] for u in np.array(updates)[f]], axis=0) for n in updates[0]}
        for f in flags
    ]
    in_turn = [loss(model) - loss(method.apply(basis, model, mean, 0)) for mean in means]
    game = round_game(examiner, plan.task, reference.labels, model, updates, 0)
    assert game(flags) == pytest.approx(in_turn, abs=2e-5)
    assert np.ptp(in_turn) > 0
