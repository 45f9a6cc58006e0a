"""Trades and cases as exchanges export them."""

import io

import numpy as np
import pandas as pd
import pytest

import fedbus
from fedbus.trades.exchanges import exchange
from support import command

# The third month, when Europe's and America's clocks change.
TRADES = exchange(1, months=3, accounts=30).trades.query("time > '2026-03-01 00:00Z'")
TIME, HEADER = TRADES["time"], "time,buyer,seller,asset,price,size\n"
SECONDS = (TIME - pd.Timestamp(0, tz="UTC")).dt.total_seconds().astype(int)
THREE = HEADER + "1,A,b,x,1,1\n2,b,007,x,1,1\n3,7,d,x,1,1\n4,e,f,x,1,1\n"


@pytest.fixture
def features(tmp_path):
    def features(trades, *arguments, cases=None):
        text = trades if isinstance(trades, str) else trades.to_csv(index=False)
        (tmp_path / "trades.csv").write_text(text)
        if cases is not None:
            (tmp_path / "cases.csv").write_text(cases)
            arguments = [*arguments, "--cases", tmp_path / "cases.csv"]
        return command("features", tmp_path / "trades.csv", *arguments)

    return features


def local(zone, pattern):
    return TIME.dt.tz_convert(zone).dt.strftime(pattern)


SPELLINGS = {
    "Z": (local("UTC", "%Y-%m-%dT%H:%M:%S.000Z"),),
    "UTC": (local("UTC", "%Y-%m-%d %H:%M:%S UTC"),),
    "changing offsets": (local("America/New_York", "%Y-%m-%d %H:%M:%S%z"),),
    "mixed zones": (TIME.astype(str).where(SECONDS % 2 == 0, local("Asia/Kolkata", "%FT%T%z")),),
    "no zone": (local("Asia/Tokyo", "%Y-%m-%d %H:%M:%S"),),
    "summer time": (local("Europe/Berlin", "%d.%m.%Y %H:%M:%S"), "--timezone", "Europe/Berlin"),
    "month first": (local("UTC", "%m/%d/%Y %I:%M:%S %p"),),
    "day first": (local("UTC", "%d/%m/%Y %H:%M:%S"),),
    "two-digit years": (local("UTC", "%d/%m/%y %H:%M:%S"),),
    "year first": (local("UTC", "%Y/%m/%d %H:%M:%S"),),
    "month names": (local("UTC", "%d-%b-%Y %H:%M:%S"),),
    "e-mail": (local("Asia/Tokyo", "%a, %d %b %Y %H:%M:%S %z"),),
    "long month": (local("UTC", "%B %-d, %Y, %-I:%M:%S %p"),),
    "FIX": (local("UTC", "%Y%m%d-%H:%M:%S"),),
    "compact": (local("UTC", "%Y%m%d%H%M%S"),),
    "compact milliseconds": (local("UTC", "%Y%m%d%H%M%S000"),),
    "own pattern": (local("UTC", "%j/%Y %H.%M.%S"), "--time-format", "%j/%Y %H.%M.%S"),
    "seconds": (SECONDS,),
    "milliseconds": (SECONDS * 10**3,),
    "microseconds": (SECONDS * 10**6,),
    "nanoseconds": (SECONDS * 10**9,),
    "spreadsheet days": (SECONDS / 86_400 + 25_569, "--time-format", "excel"),
}


@pytest.mark.parametrize("spelling", SPELLINGS.values(), ids=SPELLINGS)
def test_times_spelled_another_way_give_the_same_bytes(features, spelling):
    done = features(TRADES.assign(time=spelling[0]), *spelling[1:])
    assert (done.code, done.out) == (0, features(TRADES).out), done.err


def test_compact_times_without_seconds_are_not_read_as_numbers(features):
    compact, plain = (TRADES.assign(time=local("UTC", f)) for f in ("%Y%m%d%H%M", "%F %H:%M"))
    assert features(compact).out == features(plain).out != ""


def test_columns_are_found_by_usual_names_or_mapped_and_python_agrees(features):
    names = {"time": "Timestamp", "size": "lots", "buyer": "Buyer_ID", "asset": "Symbol"}
    text = TRADES.rename(columns=names).iloc[:, ::-1].to_csv(index=False, sep=";", decimal=",")
    done = features(f"Trades in March\n\n{text}", "--column", "size=lots")
    assert done.out == features(TRADES).out
    written = pd.read_csv(io.StringIO(done.out))
    pd.testing.assert_frame_equal(written, fedbus.features(TRADES), check_dtype=False)


def labels(done):
    table = pd.read_csv(io.StringIO(done.out), dtype=str, keep_default_na=False)
    return dict(zip(table["account"], table["label"], strict=True))


def test_only_a_closed_case_labels_an_account(features):
    cases = "a, Confirmed\na,cleared\nB,False_Positive\n7,cleared\n7,open\nd,\nz,no\n"
    done = features(THREE, cases=f"Account,Outcome\n{cases}")
    assert labels(done) == {"007": "", "A": "1", "b": "0", "d": "", "e": "", "f": ""}
    assert "1 accounts have a case but no trade: 'z'" in done.err


def test_an_open_status_overrides_the_outcome_and_own_words_can_be_named(features):
    cases = "account,status,outcome\na,closed,SAR filed\nb,open,no\nd,Closed,nfa\ne,closed,\n"
    done = features(THREE, "--confirmed", "sar filed", "--cleared", "NFA", cases=cases)
    assert labels(done) == {"007": "", "A": "1", "b": "", "d": "0", "e": "", "f": ""}


def test_long_ids_stay_apart_and_none_becomes_a_formula(features):
    done = features(HEADER + '1,123456789012345678,123456789012345679,x,1,1\n2,=A1,"a,b",x,1,1\n')
    accounts = pd.read_csv(io.StringIO(done.out), dtype=str)["account"].tolist()
    assert accounts == ["123456789012345678", "123456789012345679", "'=A1", "a,b"]


@pytest.mark.parametrize(
    ("lines", "arguments", "named"),
    [
        ("01/02/2024 10:00,a,b,x,1,1", [], "day and month could be swapped"),
        ("13/02/2024,a,b,x,1,1\n02/13/2024,a,b,x,1,1", [], "which is no time"),
        ("45000.5,a,b,x,1,1", [], "seconds or a spreadsheet's day"),
        ("2024-01-01 10:00Z,a,b,x,1,1\n2024-01-01 10:00,a,b,x,1,1", [], "line 3"),
        ("2024-01-01 10:00 CET,a,b,x,1,1", [], "which is no time"),
        ("10:00:00,a,b,x,1,1", [], "which is no time"),
        ("2024-10-27 02:30,a,b,x,1,1", ["--timezone", "Europe/Berlin"], "showed twice"),
        ("2024-10-27 02:30,a,b,x,1,1", ["--timezone", "Mars"], "no time zone"),
        ("2024-10-27,a,b,x,1,1", ["--time-format", "%Q"], "no time format"),
        ("1,a,b,x,1,1\n,a,b,x,1,1", [], "line 3: column 'time'"),
        ("1,a,,x,1,1", [], "column 'seller'"),
        ("1,1.23457E+17,b,x,1,1", [], "lost digits"),
        ("1,a,b,x,1,-1", [], "column 'size'"),
        ("1,a,b,x,,1", [], "column 'price'"),
        ("1,a,b,x,1,1", ["--column", "sise=size"], "unknown column to map"),
        ("1,a,b,x,1,1", ["--column", "size=lots"], "has no column 'lots'"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused_with_the_cause(features, lines, arguments, named):
    done = features(f"{HEADER}{lines}\n", *arguments)
    assert (done.code, done.out, named in done.err) == (2, "", True), done.err


@pytest.mark.parametrize(
    ("cases", "named"),
    [
        ("account,outcome\na,escalated\n", "--confirmed WORD"),
        ("account,status\na,closed\n", "no known outcome"),
        ("who,outcome\na,yes\n", "--column account=NAME"),
        ("account,outcome\nnobody,yes\n", "no account in the cases"),
    ],
)
def test_cases_that_cannot_be_read_for_sure_are_refused(features, cases, named):
    done = features(THREE, cases=cases)
    assert (done.code, named in done.err) == (2, True), done.err


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    out = tmp_path_factory.mktemp("trades")
    fedbus.simulate(
        {f"e{n}": exchange(n).table() for n in (1, 2, 3)},
        public="synthetic",
        test=exchange(0, accounts=100).table(),
        seed=0,
        out=out,
    )
    return lambda member: fedbus.load(out / "members" / member)


@pytest.mark.parametrize(
    ("member", "kind", "cause"),
    [
        ("e1", "self-trade", "self_trade_share"),
        ("e3", "ring", "ring_share"),
        ("e1", "ring", "ring_share"),  # It knows rings only from the federation.
        ("e3", "self-trade", "self_trade_share"),
    ],
)
def test_explanations_name_the_planted_cause(detector, member, kind, cause):
    books = exchange(0, seed=1)
    planted = books.table()[np.asarray(books.cases["kind"] == kind)]
    named = detector(member).explain(planted).filter(like="reason") == cause
    assert len(planted) > 40
    assert named.any(axis=1).mean() >= 0.95
    assert named["reason_1"].mean() >= 0.7


def test_a_plan_pins_the_version_and_never_trains_on_the_account(detector):
    model, rows = detector("e1"), fedbus.features(TRADES)
    assert {"account", "feature_version"}.isdisjoint(c.name for c in model.origin.plan.columns)
    with pytest.raises(fedbus.InputError, match="pins version 1"):
        model.predict(rows.assign(feature_version=2))


def test_sizes_saved_in_single_precision_are_still_round(tmp_path):
    trades = pd.DataFrame({"time": [1e9, 2e9], "buyer": "a", "seller": "b", "asset": "x"})
    trades = trades.assign(price=1.1, size=[0.1, 0.7])
    trades.astype({"price": "float32", "size": "float32"}).to_parquet(tmp_path / "trades.parquet")
    found = fedbus.features(tmp_path / "trades.parquet")
    pd.testing.assert_frame_equal(found, fedbus.features(trades))
    assert found["round_size_share"].tolist() == [1, 1]
