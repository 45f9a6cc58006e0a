import math

import dp_accounting
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedbus
from fedbus.methods import method_for
from fedbus.planning import make_plan
from fedbus.privacy.gaussian import cost_of, epsilon_of


def pld_epsilon(*releases, delta=1e-5):
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
    for multiplier, times in releases:
        accountant.compose(dp_accounting.GaussianDpEvent(multiplier), times)
    return accountant.get_epsilon(delta)


@pytest.mark.parametrize(("multiplier", "published"), [(2, 7.51), (1, 17.86)])
def test_ten_rounds_cost_the_known_epsilon(multiplier, published):
    assert fedbus.epsilon(multiplier, 10) == pytest.approx(published, abs=0.005)


@pytest.mark.parametrize("multiplier", [0.7, 1, 2, 5, 40])
@pytest.mark.parametrize(("rounds", "delta"), [(1, 1e-5), (10, 1e-5), (30, 1e-8)])
def test_epsilon_agrees_with_the_pld_accountant(multiplier, rounds, delta):
    expected = pld_epsilon((multiplier, rounds), delta=delta)
    assert fedbus.epsilon(multiplier, rounds, delta) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("method", "sensitivity"), [("teacher", 1), ("soft-labels", 2)])
def test_a_default_job_spends_its_epsilon_count_included(method, sensitivity):
    schedule = method_for(make_plan(None, {"method": method})).schedule
    releases = (schedule.count_noise, 1), (schedule.noise_multiplier / sensitivity, 10)
    assert pld_epsilon(*releases) == pytest.approx(3, abs=0.01)
    assert schedule.epsilon(1e-5) <= 3
    assert schedule.count_cost / schedule.total_cost.gaussian == pytest.approx(0.02)


def test_sampling_matches_a_published_figure():
    # MNIST in the TensorFlow Privacy tutorial: Rényi accounting gives 3.0, and PLD is tighter.
    spent = fedbus.epsilon(1.1, 60 * 60_000 // 256, sample_rate=256 / 60_000)
    assert 2.3 < spent < 2.6


@given(st.floats(1e-4, 1e5), st.floats(1e-12, 1e-2))
def test_calibration_never_overspends_and_wastes_nothing(epsilon, delta):
    spent = epsilon_of(cost_of(epsilon, delta), delta)
    assert epsilon * (1 - 1e-6) <= spent <= epsilon


@given(st.floats(1e-6, 1e3), st.floats(1.001, 10), st.integers(1, 10**6))
def test_scenario_13_epsilon_is_positive_and_falls_with_noise(multiplier, factor, rounds):
    more, less = fedbus.epsilon(multiplier, rounds), fedbus.epsilon(multiplier * factor, rounds)
    assert 0 < less < more < math.inf


@pytest.mark.parametrize("multiplier", [0.3, 1, 1000])
@pytest.mark.parametrize("order", [1 + 1e-12, 1.01, 2, 64])
def test_scenario_13_no_renyi_order_undercuts_the_exact_figure(multiplier, order):
    renyi = 10 * order / (2 * multiplier**2) + math.log(1e5) / (order - 1)
    assert 0 < fedbus.epsilon(multiplier, 10) <= renyi


@pytest.mark.parametrize("multiplier", [0.01, 1000])
def test_scenario_13_sampling_at_the_extremes_gives_a_bound(multiplier):
    sampled = fedbus.epsilon(multiplier, 1000, sample_rate=0.1)
    assert 0 < sampled <= fedbus.epsilon(multiplier, 1000)


@pytest.mark.parametrize(
    "arguments", [(0, 1), (-1, 1), (math.nan, 1), (1, -1), (1, 1, 0), (1, 1, 1), (1, 1, 1e-5, 2)]
)
def test_scenario_13_nonsense_is_an_error_not_a_zero(arguments):
    with pytest.raises(fedbus.InputError):
        fedbus.epsilon(*arguments)
