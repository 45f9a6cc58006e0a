import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_score, recall_score

import fedbus
from fedbus.models.metrics import by_threshold
from support import command, table


def test_a_model_that_is_worse_than_training_alone_is_called_so_and_both_are_kept(run, tmp_path):
    contrary = table("alpha").assign(label=lambda rows: 1 * (rows.spread.abs() < 0.3))
    contrary.to_csv(tmp_path / "rows.csv", index=False)
    options = ["--data-path", tmp_path / "rows.csv", "--out", tmp_path]
    done = command("refit", "--model", run / "members" / "alpha", *options)
    assert "Joining did worse" in done.out, done.out
    model = tmp_path / "models" / "simulation.refit-1"
    result = json.loads((model / "result.json").read_text())
    assert (result["alone_model"], result["job_epsilon"]) == (
        str(model / "alone"),
        pytest.approx(3),
    )
    alone, federated = (fedbus.load(m).predict(contrary) for m in (model / "alone", model))
    assert np.mean((alone - contrary.label) ** 2) < np.mean((federated - contrary.label) ** 2)

    assert command("refit", "--model", model, *options).code == 0
    assert (tmp_path / "models" / "simulation.refit-2" / "thresholds.csv").exists()
    assert json.loads((model / "result.json").read_text()) == result


@pytest.mark.parametrize("name", ["refit", "leave", "budget", "join"])
def test_a_folder_that_has_not_joined_is_named(tmp_path, name):
    data = ["--data-path", "rows.csv"] if name in ("refit", "join") else []
    done = command(name, "--out", tmp_path / "nowhere", *data)
    assert (done.code, "nowhere" in done.err) == (2, True)
    assert not (tmp_path / "nowhere").exists()


def test_precision_and_recall_by_threshold_match_scikit_learn():
    random = np.random.default_rng(0)
    scores = random.random(300).round(2)
    labels = 1.0 * (random.random(300) < scores)
    found = by_threshold(labels, scores)[::10]
    expected = [
        (precision_score(labels, scores >= t), recall_score(labels, scores >= t))
        for t in found.threshold
    ]
    pd.testing.assert_frame_equal(
        found[["precision", "recall"]], pd.DataFrame(expected, found.index, ["precision", "recall"])
    )
