"""Every rule against its definition, computed exactly or in extended precision."""

import tracemalloc
from fractions import Fraction
from statistics import median

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn.metrics import average_precision_score

import fedbus
from fedbus import parallel
from fedbus.models.metrics import average_precision
from fedbus.rules import RULES, geometry
from fedbus.rules.ballot import Ballot
from fedbus.rules.updates import Updates
from fedbus.rules.weights import capped_weights
from fedbus.tensors import TensorFile, to_file

LARGEST = float(np.finfo(np.float32).max)
STATELESS = [rule for rule in RULES if rule != "reference"]


def exact(values):
    return np.vectorize(Fraction, otypes=[object])(np.asarray(values, float))


def weighted_median(column, weights, lower=False):
    def least(values, sign):
        half = sum(weights) / 2
        return next(v for v in values if sum(weights[sign * column <= sign * v]) >= half)

    low, high = least(sorted(column), 1), least(sorted(column, reverse=True), -1)
    return low if lower else (low + high) / 2


def trimmed(column, weights, f):
    kept = sorted(range(len(column)), key=column.__getitem__)[f : len(column) - f]
    return column[kept] @ weights[kept] / sum(weights[kept])


def krum_order(x, members, f):
    def score(i):
        distances = sorted(sum((x[i] - x[j]) ** 2) for j in members if j != i)
        return sum(distances[: max(1, len(members) - f - 2)])

    return sorted(members, key=score)


def naive(rule, x, weights, f):
    x, weights, members = exact(x), exact(weights), list(range(len(x)))
    match rule:
        case "mean":
            return weights @ x / sum(weights)
        case "median":
            return [weighted_median(column, weights) for column in x.T]
        case "trimmed-mean":
            return [trimmed(column, weights, f) for column in x.T]
        case "krum":
            return x[krum_order(x, members, f)[0]]
        case "multi-krum":
            kept = krum_order(x, members, f)[: len(x) - f]
            return weights[kept] @ x[kept] / sum(weights[kept])
        case "bulyan":
            kept = []
            while len(kept) < len(x) - 2 * f:
                kept.append(krum_order(x, [m for m in members if m not in kept], f)[0])
            nearest = (sorted(c, key=lambda v, c=c: (abs(v - median(c)), v)) for c in x[kept].T)
            return [sum(column[: len(x) - 4 * f]) / (len(x) - 4 * f) for column in nearest]
        case "filtered-median":
            lengths = np.array([float(sum(row**2)) ** 0.5 for row in x])
            usual = median(lengths)
            if not (kept := lengths < 2 * usual).any():
                return np.zeros(x.shape[1])
            step = np.array(
                [weighted_median(c, weights[kept], lower=True) for c in x[kept].T], float
            )
            return step * min(1, 0.25 * usual / (np.linalg.norm(step) or 1))


@st.composite
def rounds(draw):
    """Small whole numbers, so that ties are common and exact, moved to where floats are hard."""
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    n, d, spread = (
        draw(st.integers(1, 12)),
        draw(st.integers(1, 5)),
        draw(st.sampled_from([0, 1, 3, 100])),
    )
    x = random.integers(-spread, spread + 1, (n, d)).astype(float)
    top = 2.0**120 * (255 // max(1, spread))
    x = draw(st.sampled_from([x, x + 2**23, x * top, x * 2.0**-140, x * 2.0**70]))
    weights = random.integers(1, 5, n) if draw(st.booleans()) else np.ones(n)
    return (
        x.astype(draw(st.sampled_from([np.float32, np.float64]))),
        weights,
        draw(st.integers(0, 5)),
    )


@pytest.mark.parametrize(
    "rule", [r for r in STATELESS if r not in ("geometric-median", "screened")]
)
@given(rounds())
def test_a_rule_matches_its_definition(rule, round):
    x, weights, f = round
    f, before = min(f, RULES[rule].tolerates(len(x))), x.copy()
    found = fedbus.aggregate(x, rule, weights, f)
    slack = 4 * float(np.finfo(x.dtype).eps) * float(np.abs(x).max()) + 2e-44
    assert found.dtype == x.dtype and np.array_equal(x, before)
    assert found == pytest.approx(np.array(naive(rule, x, weights, f), float), rel=0, abs=slack)


@given(rounds())
def test_no_point_is_nearer_to_the_updates_than_their_geometric_median(round):
    x, weights, _ = round
    found = fedbus.aggregate(x.astype(float), "geometric-median", weights)
    single = fedbus.aggregate(x, "geometric-median", weights)
    assert single == pytest.approx(found, rel=0, abs=1e-6 * float(np.abs(x).max()) + 2e-44)
    origin = x[0].astype(float)
    scale = np.abs(x - origin).max() or 1
    points = (x - origin) / scale

    def total(point):
        return weights @ np.linalg.norm(points - point, axis=1)

    best = min(minimize(total, points.mean(0), method="Powell").fun, *map(total, points))
    assert total((found - origin) / scale) <= best * (1 + 1e-4) + 1e-7


@given(rounds())
def test_screening_keeps_a_majority_and_gives_their_weighted_mean(round):
    x, weights, _ = round
    decision = RULES["screened"].decide(Ballot(Updates(x), weights))
    kept = [member for member in range(len(x)) if member not in decision.dropped]
    expected = np.array(naive("mean", x[kept], weights[kept], 0), float)
    assert len(kept) > len(x) / 2
    assert decision.aggregate == pytest.approx(expected, abs=1e-6 * float(np.abs(x).max()) + 2e-44)


def test_reference_drops_whoever_stands_out_on_the_harmful_side_only():
    x = np.random.default_rng(0).normal(size=(9, 100))
    x[0, 0], x[1, 0] = 7, -7
    found = fedbus.aggregate(x, "reference", reference=np.eye(100)[0])
    assert found == pytest.approx(x[1:].mean(axis=0))
    assert fedbus.aggregate(x, "screened") == pytest.approx(x.mean(axis=0))


@pytest.mark.parametrize("n", [*range(1, 36), 50, 64, 65, 200])
def test_the_sort_is_right_for_every_number_of_members(n):
    x = np.random.default_rng(n).normal(size=(n, 700))
    assert fedbus.aggregate(x) == pytest.approx(np.median(x, axis=0))
    cut = n // 5
    expected = np.sort(x, axis=0)[cut : n - cut].mean(axis=0)
    assert fedbus.aggregate(x, "trimmed-mean", byzantine=cut) == pytest.approx(expected)


def long_updates(shape):
    """Long enough for the single-precision pass, and for many blocks."""
    random = np.random.default_rng(0)
    x = random.normal(size=(11, 120_001)) * random.uniform(1, 2, (11, 1))
    far = 1e6 * random.normal(size=x.shape[1])
    return {
        "plain": x,
        "far from zero": x + far,
        "two huddles": x + far * np.where(np.arange(11) < 3, -1, 1)[:, None],
        "a huddle in a huddle": np.vstack([1e-4 * x[:6], x[6:]]) + 1e-3 * far,
        "one near the limit": np.vstack([np.full_like(far, LARGEST), x[1:] + far]),
        "tiny": x * 1e-30,
        "repeated": x[[0, 1, 1, 2, 3, 1, 4, 5, 6, 7, 7]],
    }[shape].astype(np.float32)


@pytest.mark.parametrize(
    "shape",
    [
        "plain",
        "far from zero",
        "two huddles",
        "a huddle in a huddle",
        "one near the limit",
        "tiny",
        "repeated",
    ],
)
def test_the_gram_matrix_is_not_fooled(shape):
    x = long_updates(shape)
    wide = x.astype(float)
    squared = np.array([((wide - row) ** 2).sum(axis=1) for row in wide])
    assert geometry.measure(Updates(x)).squared == pytest.approx(squared, rel=1e-4, abs=0)
    best = np.sort(squared)[:, 1:8].sum(axis=1).argmin()
    assert np.array_equal(fedbus.aggregate(x, "krum", byzantine=2), x[best])

    centre = np.median(wide, axis=0)
    for _ in range(60):
        pull = 1 / np.linalg.norm(wide - centre, axis=1).clip(1e-60)
        centre = pull @ wide / pull.sum()
    usual = np.median(np.linalg.norm(wide - centre, axis=1))
    rounding = 3e-7 * np.linalg.norm(centre)
    assert (
        np.linalg.norm(fedbus.aggregate(x, "geometric-median") - centre) < 0.01 * usual + rounding
    )


@pytest.mark.parametrize("rule", STATELESS)
def test_layout_and_cores_do_not_change_the_result(rule, monkeypatch):
    x, weights = long_updates("plain"), np.arange(1, 12)
    expected = fedbus.aggregate(x, rule, weights, 2)
    for same in (list(x), np.asfortranarray(x)):
        assert fedbus.aggregate(same, rule, weights, 2) == pytest.approx(expected, abs=1e-5)
    monkeypatch.setattr(parallel, "CORES", 3)
    assert np.array_equal(fedbus.aggregate(x, rule, weights, 2), expected)


@pytest.mark.parametrize("rule", STATELESS)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(("n", "d"), [(7, 3), (7, 20_000), (70, 30)])
def test_a_value_that_is_not_finite_is_refused_by_its_row(rule, bad, n, d):
    x = np.random.default_rng(0).normal(size=(n, d)).astype(np.float32)
    x[4, -1] = bad
    for weights in (None, np.arange(1, n + 1)):
        with pytest.raises(fedbus.InputError, match="update 4 holds"):
            fedbus.aggregate(x, rule, weights, 1)


@pytest.mark.parametrize("rule", STATELESS)
def test_the_largest_floats_do_not_overflow(rule):
    found = fedbus.aggregate(np.full((7, 3), LARGEST, np.float32), rule, np.arange(1, 8), 1)
    assert found / LARGEST == pytest.approx([0.25 if rule == "filtered-median" else 1] * 3)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (([[1, 2], [3]],), "one length"),
        ((np.ones(3),), "n vectors"),
        (([],), "nothing"),
        (([["a"]],), "real numbers"),
        (([[1]], "vote"), "'median', 'trimmed-mean'"),
        (([[1], [2]], "mean", [1]), "2 finite numbers"),
        (([[1], [2]], "mean", [0, 0]), "not all 0"),
        (([[1]] * 6, "krum", None, 2), "krum tolerates 1 attackers among 6"),
        (([[1]] * 10, "bulyan", None, 2), "bulyan tolerates 1"),
        (([[1]], "median", None, -1), "whole number"),
        (([[1]], "reference"), "GRADIENT"),
        (([[1e300], [0], [1]], "krum"), "too large to square"),
    ],
)
def test_bad_input_is_named(arguments, named):
    with pytest.raises(fedbus.InputError, match=named):
        fedbus.aggregate(*arguments)


def test_folding_keeps_distances_roughly():
    x = long_updates("repeated")
    folded = Updates(list(x[:, :50_000]), list(x[:, 50_000:])).folded(
        4096, np.random.default_rng(0)
    )
    exact = geometry.measure(Updates(x)).squared
    assert geometry.measure(folded).squared == pytest.approx(exact, rel=0.1)


def test_a_weight_of_zero_leaves_an_update_out():
    assert fedbus.aggregate([[1], [np.nan], [2]], "median", [1, 0, 1]).tolist() == [1.5]


@pytest.mark.parametrize("rule", STATELESS)
def test_updates_mapped_from_files_are_never_copied_whole(rule, tmp_path_factory):
    folder, size = tmp_path_factory.getbasetemp(), 1_500_000
    for member in range(20):
        if not (path := folder / f"update-{member}").exists():
            values = np.random.default_rng(member).standard_normal((2, size // 2), np.float32)
            to_file({"a": values[0], "b": values[1]}, path)
    mapped = [TensorFile(folder / f"update-{member}").mapped() for member in range(20)]
    updates = Updates(*([tensors[name] for tensors in mapped] for name in "ab"))
    tracemalloc.start()
    RULES[rule].decide(Ballot(updates, byzantine=2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 4 * size + 64e6 < 20 * 4 * size


def test_water_filling_gives_the_worked_example():
    weights, capped = capped_weights([80, 15, 5], 0.5)
    assert weights == pytest.approx([0.5, 0.375, 0.125])
    assert capped.tolist() == [True, False, False]


@given(st.lists(st.integers(1, 10**9), min_size=1, max_size=12), st.floats(0.01, 1))
def test_capped_weights_are_the_counts_under_one_water_level(counts, cap):
    weights, _ = capped_weights(counts, cap)
    cap, low, high = max(cap, 1 / len(counts)), 0.0, 1.0
    for _ in range(200):
        level = (low + high) / 2
        filled = np.minimum(cap, level * np.array(counts))
        low, high = (level, high) if filled.sum() < 1 - 1e-13 else (low, level)
    assert weights == pytest.approx(filled, abs=1e-9)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), min_size=1, max_size=40))
def test_average_precision_matches_scikit_learn_with_ties(pairs):
    labels, scores = np.array(pairs, dtype=float).T
    if len(set(labels)) == 1:
        assert average_precision(labels, scores) is None
    else:
        expected = average_precision_score(labels, scores)
        assert average_precision(labels, scores) == pytest.approx(expected)
