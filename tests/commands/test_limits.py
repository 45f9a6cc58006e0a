"""Limits are checked first, memory follows the job, and an interrupt ends a run at once."""

import io
import signal
import time
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import psutil
import pytest

import fedbus
from fedbus.cli import display
from fedbus.data.rows import Rows
from fedbus.fitting import detector
from fedbus.models import feature_map
from fedbus.models.ensemble import Ensemble
from fedbus.models.metrics import quality
from fedbus.runtime.files import lock_output
from fedbus_schemas.events import Limits
from local_stack import FEDBUS, wait_until
from support import command, table


def test_scoring_in_slices_gives_the_same_result(run, monkeypatch):
    model, rows, sizes = fedbus.load(run / "members" / "alpha"), table("new", 100), []
    expected, encode = model.predictions(rows, explain=True), detector.features_of
    monkeypatch.setattr(detector, "_VALUES_AT_ONCE", 150)
    monkeypatch.setattr(detector, "features_of", lambda t, p: sizes.append(len(t)) or encode(t, p))
    pd.testing.assert_frame_equal(model.predictions(rows, explain=True), expected)
    assert sizes == [30, 30, 30, 10]


def test_a_wide_feature_map_takes_no_matrix_of_its_width_squared_and_still_whitens():
    public = np.random.default_rng(0).normal(size=(40, 1500))
    layer = feature_map.random_layer(public, 0, 2500, None, 1.0)
    tracemalloc.start()
    layer |= feature_map.whitening(layer, public)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4000**2 * 8 / 10
    mapped = feature_map.apply_feature_map(layer, public, 11)[:, 1:]
    assert np.cov(mapped.T) == pytest.approx(np.eye(10), abs=1e-6)


def test_a_truncated_npz_is_refused_before_its_declared_size_is_allocated(tmp_path):
    header = {"descr": "|u1", "fortran_order": False, "shape": (30_000_000, 28, 28)}
    np.lib.format.write_array_header_1_0(content := io.BytesIO(), header)
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.writestr("x.npy", content.getvalue())
    done = command("simulate", tmp_path / "x.npz", "--split", 3, "--out", tmp_path / "run")
    assert (done.code, "is truncated" in done.err) == (2, True)


def test_too_large_a_secure_roster_or_plan_is_refused_before_any_table_is_read(tmp_path):
    done = command("simulate", "absent.csv", "--split", 505, "--set", "secure_aggregation=true")
    assert "at most 100, not 505" in done.err
    (tmp_path / "plan.toml").write_text("#" * (1 << 21))
    assert "is longer than" in command("simulate", "x.csv", "--plan", tmp_path / "plan.toml").err


def test_running_out_of_memory_is_one_message(monkeypatch):
    monkeypatch.setattr(fedbus, "demo", lambda *_, **__: np.empty(1 << 60, np.uint8))
    done = command("demo")
    assert (done.code, done.err.count("\n"), "out of memory" in done.err) == (2, 1, True)


def test_a_second_run_cannot_write_into_a_directory_that_is_in_use(tmp_path):
    with lock_output(tmp_path), pytest.raises(fedbus.InputError, match="another run is writing"):
        fedbus.simulate(table("a"), split=3, out=tmp_path)


def test_a_later_study_keeps_the_earlier_ones(tmp_path):
    for page in "abc":
        display.save_and_show(
            Limits(), tmp_path / "s", page=page, tables={}, findings={}, json=True
        )
    assert [(tmp_path / f"{stem}.html").read_text() for stem in ("s-1", "s-2", "s")] == [*"abc"]


@pytest.mark.parametrize("noise_column_count", [0, 4])
def test_the_baselines_learn_an_interaction_whatever_the_columns(noise_column_count):
    features = np.random.default_rng(0).normal(size=(3000, 2 + noise_column_count))
    labels = 1.0 * (features[:, 0] * features[:, 1] > 0.5)
    features[:, 1] *= 1e9
    scores = Ensemble.fit(Rows(features[:2000], labels[:2000])).scores(features[2000:])
    assert quality("binary", labels[2000:], scores) > 0.97


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "marker", "number"),
    [
        (["simulate"], "fitting", signal.SIGINT),
        (["attack", "poisoning"], "job 1 of", signal.SIGTERM),
    ],
)
def test_a_signal_ends_a_run_and_its_workers(tmp_path, arguments, marker, number):
    row_count = 400_000 if marker == "fitting" else 3000
    table("all", row_count).to_csv(tmp_path / "all.csv", index=False)
    arguments = [FEDBUS, *arguments, "all.csv", "--split=4", "--set=rounds=1"]
    log = tmp_path / "log"
    # A shell's background job inherits an ignored SIGINT.
    options = {"cwd": tmp_path, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with log.open("w") as file, psutil.Popen(arguments, stderr=file, **options) as process:
        wait_until(lambda: marker in log.read_text(), "the run", 300)
        time.sleep(1)
        workers = process.children()
        process.send_signal(number)
        assert process.wait(60) == 130
    assert not psutil.wait_procs(workers, timeout=10)[1]
    assert "Traceback" not in log.read_text()
    assert not [*tmp_path.glob("*/*")]
