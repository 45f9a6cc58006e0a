"""The two halves of the guarantee: one row's effect is bounded, and the noise is as charged."""

import math
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from fedbus.data.files import read_table
from fedbus.data.rows import Rows, labelled_rows
from fedbus.methods import method_for
from fedbus.methods.method import Turn
from fedbus.privacy.clipping import clipped_sum
from fedbus.privacy.noise import NoiseSource
from fedbus.rounds.answer import release_update
from fedbus.rounds.bounds import norm_bound
from fedbus.rounds.terms import terms_for
from fedbus.tensors import flatten
from support import plan_and_public, table


@cache
def job(method):
    plan, public = plan_and_public(method=method, clip=1.0)
    method = method_for(plan)
    basis = method.prepare(public)
    return (
        method,
        basis,
        method.start(basis, [300] * 4),
        labelled_rows(read_table(table("a")), plan),
    )


def charged_sensitivity(terms):
    return math.sqrt(terms.cost) * terms.noise_multiplier * terms.clip


def with_row(rows, row, label):
    return Rows.pooled([rows, Rows(np.array([row], dtype=np.float32), np.array([label]))])


@given(arrays(np.float32, 5), st.sampled_from([0.0, 1.0]), st.sampled_from([0, 1, 1e3, 1e300]))
def test_one_row_however_extreme_moves_a_teacher_update_no_more_than_was_charged(row, label, scale):
    method, basis, model, rows = job("teacher")
    # The operator chooses the model, so the bound must hold for a hostile one too.
    model = model | {
        "coefficients": np.linspace(-3, 3, len(model["coefficients"])),
        "preconditioner": model["preconditioner"] * scale,
    }
    terms = terms_for(method, "train", model)

    def sent(rows):
        statistic = method.learner(basis, rows)(model, Turn())
        return flatten(release_update(terms, statistic, 1, NoiseSource("same"), "same"))

    moved = np.linalg.norm(sent(with_row(rows, row, label)) - sent(rows))
    grid = terms.noise_multiplier * terms.clip * 2**-12 * math.sqrt(len(model["coefficients"]))
    assert moved <= charged_sensitivity(terms) + grid


@given(arrays(np.float32, 5), st.integers(0, 300))
def test_the_bound_holds_wherever_the_row_is_added(row, place):
    method, basis, model, rows = job("teacher")
    order = np.insert(np.arange(300), place, 300)
    more = with_row(rows, row, 1.0).take(order)
    moved = [method.learner(basis, r)(model, Turn())["gradient"] for r in (rows, more)]
    bound = charged_sensitivity(terms_for(method, "train", model))
    assert np.linalg.norm(moved[0] - moved[1]) <= bound * (1 + 1e-5)  # Features are float32.


def test_a_row_that_reverses_every_soft_label_stays_within_the_charge():
    method, basis, model, rows = job("soft-labels")
    honest, flipped = (
        method.learner(basis, Rows(rows.features[:1], np.array([label])))(model, Turn())["change"]
        for label in (0.0, 1.0)
    )
    moved, bound = (
        np.linalg.norm(honest - flipped),
        charged_sensitivity(terms_for(method, "train", model)),
    )
    assert method.plan.clip < moved <= bound * (1 + 1e-9)


@given(arrays(np.float64, (6, 3)), st.floats(1e-3, 1e3))
def test_clipping_matches_a_row_by_row_loop(rows, clip):
    expected = np.zeros(3)
    for row in rows:
        length = math.sqrt(sum(value * value for value in row.tolist()))
        if 0 < length < math.inf:
            expected += row * min(1, clip / length)
    assert clipped_sum(rows, clip) == pytest.approx(expected, abs=1e-9 * clip)


def test_scenario_6_an_unchanged_model_is_clipped_to_zeros_and_still_noised():
    method, _, model, _ = job("soft-labels")
    terms = terms_for(method, "train", model)
    with np.errstate(all="raise"):
        change = clipped_sum(np.zeros((1, 120)), 1.0)
    sent = flatten(release_update(terms, {"change": change}, 300, NoiseSource("s"), "r"))
    assert not change.any()
    assert sent.std() == pytest.approx(terms.noise_multiplier, rel=0.25)
    assert np.linalg.norm(sent) <= norm_bound(terms, 300)


def test_noise_is_normal_and_lies_on_a_grid():
    noised = NoiseSource("s").add(np.full(200_000, math.pi), 3.0, release="r")
    assert stats.kstest(noised, stats.norm(math.pi, 3.0).cdf).pvalue > 0.01
    assert abs(stats.kurtosis(noised)) < 0.05
    assert np.array_equal(noised * 2**11, np.round(noised * 2**11))


def test_only_a_seeded_source_repeats_and_only_for_the_same_release():
    def draw(source, release="r"):
        return source.add(np.zeros(8), 1.0, release=release).tolist()

    assert draw(NoiseSource()) != draw(NoiseSource())
    assert draw(NoiseSource("s")) == draw(NoiseSource("s")) != draw(NoiseSource("s"), "other")
