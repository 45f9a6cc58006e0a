"""The defaults on real tables. `benchmarks/quality.py` measures the same over more seeds."""

import pandas as pd
import pytest

import fedbus
from support import shared


def fraud_case(name, out, **options):
    case = shared(f"cases/{name}")
    files = {"public": case / "public.csv", "test": case / "test.csv"}
    return fedbus.simulate(sorted(case.glob("exchange-*.csv")), seed=0, out=out, **files, **options)


def test_the_main_job_helps_every_exchange_and_suspects_none(tmp_path):
    result = fraud_case("fraud-0", tmp_path)
    assert result.mean.federated > 0.88
    assert all(m.scores.federated > m.scores.alone for m in result.members.values())
    assert result.excluded == result.clamped == result.alerts == ()


@pytest.mark.slow
def test_label_flippers_are_named(tmp_path):
    result = fraud_case("fraud-1", tmp_path, attack="label-flip:2")
    assert sorted(alert.member for alert in result.alerts) == ["exchange-1", "exchange-2"]
    assert result.mean.federated > result.mean.alone


@pytest.mark.slow
def test_a_label_flipper_contributes_least(tmp_path):
    reference = shared("cases/fraud-2/reference.csv")
    result = fraud_case("fraud-2", tmp_path, attack="label-flip:1", reference=reference)
    assert [name for name, total in result.contributions.items() if total < 0] == ["exchange-1"]


@pytest.mark.slow
def test_the_same_defaults_work_on_text_columns_with_empty_cells(tmp_path):
    adult = pd.read_csv(shared("data/adult/adult.data"), header=None, nrows=5000)
    result = fedbus.simulate(adult, "14", split=5, set={"positive": ">50K"}, seed=0, out=tmp_path)
    assert result.mean.federated == pytest.approx(result.mean.pooled, abs=0.07)
    assert result.mean.federated > result.mean.alone
