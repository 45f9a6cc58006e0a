"""Classes, values, images and molecules, from files to predictions."""

import io

import numpy as np
import pandas as pd
import pytest

import fedbus
from fedbus.data.dealing import deal, hold_out_test_rows, seeded
from fedbus.data.files import read_table
from fedbus.data.rows import labelled_rows
from fedbus_schemas.plan import Plan
from support import command, shared, slow, table

METHODS = {
    "teacher": {"rounds": 4},
    "soft-labels": {"rounds": 1, "privacy.unit": "off", "clip": 1000},
    "elm": {"elm.neurons": 60},
    "fedavg": {"rounds": 6, "privacy.epsilon": 8},
}


def risks(name, rows, task):
    frame = table(name, rows)
    risk = np.log(frame.volume) - frame.spread
    grades = np.select([risk < -0.6, risk < 0.6], ["Low", "mid"], "=High")
    return frame.assign(label=1000 + 50 * risk if task == "regression" else grades)


def predicted(model, file, *arguments):
    done = command("predict", model, file, *arguments)
    assert done.code == 0, done.err
    return pd.read_csv(io.StringIO(done.out), skip_blank_lines=False), done.err


@pytest.mark.parametrize("task", [*slow(["multiclass"]), "regression"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_classes_and_values(tmp_path, method, task):
    keys = METHODS[method] | {"method": method, "task": task}
    result = fedbus.simulate(risks("all", 2500, task), split=3, set=keys, seed=0, out=tmp_path)
    assert result.mean.federated > 0.85
    assert result.measure == {"multiclass": "accuracy", "regression": "R²"}[task]
    assert not (result.excluded or result.clamped or result.alerts)

    (new := risks("new", 200, task)).to_csv(tmp_path / "new.csv", index=False)
    explain = [] if method == "fedavg" else ["--explain"]
    found, _ = predicted(model := tmp_path / "members" / "member-1", tmp_path / "new.csv", *explain)
    assert found["score"].to_numpy() == pytest.approx(fedbus.load(model).predict(new))
    if task == "regression":
        assert np.abs(found["score"] - new["label"]).mean() < 20
    else:
        assert (found["prediction"].str.removeprefix("'") == new["label"]).mean() > 0.8
    if explain:
        assert found["reason_1"].isin(["volume", "spread"]).mean() > 0.9
    else:
        assert (
            "cannot be explained"
            in command("predict", model, tmp_path / "new.csv", "--explain").err
        )


@pytest.mark.parametrize(
    ("task", "keys", "named"),
    [
        ("multiclass", {}, "must give the classes"),
        ("regression", {}, "bounds=\\[LOW, HIGH\\]"),
        ("multiclass", {"classes": ["low", "mid"]}, "'=High', which is none of"),
        ("regression", {"bounds": [0, 1]}, "outside the plan's bounds"),
        ("regression", {"bounds": [1, 0]}, "LOW below HIGH"),
    ],
)
def test_classes_and_bounds_never_come_from_members_rows_in_a_private_job(
    tmp_path, task, keys, named
):
    members, public = (
        [risks(name, 100, task) for name in "abc"],
        table("public").drop(columns="label"),
    )
    with pytest.raises(fedbus.InputError, match=named):
        fedbus.simulate(members, public=public, set={"task": task} | keys, out=tmp_path)


def bars(rows, seed):
    """A bright row of pixels, whose place is the class."""
    random = np.random.default_rng(seed)
    y, x = random.integers(3, size=rows), random.integers(100, size=(rows, 12, 12), dtype=np.uint8)
    x[np.arange(rows), 4 * y + 2] = 255
    return x, y


@pytest.mark.parametrize(
    ("keys", "by"),
    [
        (
            {"method": "fedavg", "rounds": 12, "privacy.epsilon": 8, "network.sample_rate": 0.2},
            "writer",
        ),
        ({"method": "fedavg", "rounds": 4, "privacy.unit": "off"}, "dirichlet:2"),
        ({"method": "elm", "elm.neurons": 50}, "iid"),
    ],
    ids=["dp-sgd", "cnn", "elm"],
)
@pytest.mark.slow
def test_images_are_read_dealt_learned_and_scored(tmp_path, keys, by):
    (x, y), (x_test, y_test), file = bars(1500, 0), bars(100, 1), tmp_path / "bars.npz"
    np.savez(
        file, x_train=x, y_train=y, writer_train=np.arange(1500) % 7, x_test=x_test, y_test=y_test
    )
    result = fedbus.simulate(file, split=3, by=by, set=keys, seed=0, out=tmp_path)
    assert (result.plan.task, result.plan.image) == ("multiclass", (12, 12, 1))
    np.savez(tmp_path / "floats.npz", x=x_test[:, None] / 255)
    for images in (file, tmp_path / "floats.npz"):
        found, _ = predicted(tmp_path / "members" / "member-2", images)
        assert (found["prediction"] == y_test).mean() > 0.9


@pytest.mark.parametrize(
    ("arrays", "named"),
    [
        ({"pictures": np.zeros((3, 4, 4))}, "no array 'x_train' or 'x'"),
        ({"x": np.zeros((3, 4))}, "by height, width and channel"),
        ({"x": -np.ones((3, 4, 4))}, "from 0 to 255"),
        ({"x": np.array([{}], object)}, "plain arrays"),
    ],
)
def test_an_npz_file_that_holds_no_images_is_refused(tmp_path, arrays, named):
    np.savez(tmp_path / "bad.npz", **arrays)
    done = command("simulate", tmp_path / "bad.npz", "--split", 3, "--out", tmp_path)
    assert (done.code, named in done.err) == (2, True), done.err


def alcohols_and_amines(count):
    random = np.random.default_rng(0)
    rings, ends = (
        ["c1ccccc1", "C1CCCCC1", "c1ccncc1", "C1CC1", "C1CCOC1"],
        random.choice([*"ON"], count),
    )
    smiles = [random.choice(rings) + "C" * random.integers(1, 9) + end for end in ends]
    return pd.DataFrame({"SMILES": smiles, "label": 1 * (ends == "N")})


@pytest.mark.parametrize(
    "keys",
    [
        {"method": "fedavg", "rounds": 8, "privacy.unit": "off", "network.batch_size": 16},
        {"method": "elm", "privacy.epsilon": 8},
    ],
    ids=["graphs", "descriptors"],
)
@pytest.mark.slow
def test_molecules_are_learned_and_unreadable_ones_counted_and_named(tmp_path, keys):
    rows = alcohols_and_amines(500)
    rows.loc[[3, 4], "SMILES"] = ["C1CC", "C C"]
    rows.to_csv(file := tmp_path / "all.csv", index=False)
    result = fedbus.simulate(
        file,
        split=3,
        by="scaffold",
        test=file,
        set=keys | {"smiles": "smiles"},
        seed=0,
        out=tmp_path,
    )
    assert result.mean.federated > 0.9
    assert [n for n in result.notes if "2 rows hold no SMILES" in n and "line 5: C1CC" in n]
    found, said = predicted(tmp_path / "members" / "member-1", file)
    assert (len(found), [*np.flatnonzero(found["score"].isna())]) == (500, [3, 4])
    assert "2 rows hold no SMILES" in said


def test_a_listed_class_that_is_spelled_like_an_empty_cell_keeps_its_rows():
    frame = pd.DataFrame({"x": range(5), "label": ["EU", "NA", " na", "", "null"]})
    plan = Plan(task="multiclass", classes=["EU", "NA"], columns=[{"name": "x"}])
    assert labelled_rows(read_table(frame), plan).labels.tolist() == [[1, 0], [0, 1], [0, 1]]


@pytest.mark.parametrize(("group_size", "disjoint"), [(7, True), (250, False)])
def test_test_rows_are_whole_groups_unless_each_group_is_a_member(group_size, disjoint):
    rows = read_table(pd.DataFrame({"owner": np.arange(1000) // group_size}))
    test, rest = hold_out_test_rows(rows, 200, 3, "column:owner", Plan(), seeded(0))
    assert 193 < len(test) <= 200 and len(test) + len(rest) == 1000
    assert set(test.frame.owner).isdisjoint(rest.frame.owner) == disjoint


def test_a_scaffold_stays_with_one_member():
    rows = read_table(alcohols_and_amines(200))
    hands = deal(rows, 3, "scaffold", Plan(smiles="SMILES"), seeded(0))
    rings = [
        {smiles.rstrip("ON").rstrip("C") for smiles in rows.cells("SMILES").iloc[h]} for h in hands
    ]
    assert sum(map(len, rings)) == len(set.union(*rings)) == 5


@pytest.mark.slow
def test_a_private_elm_on_real_molecules_beats_guessing_by_far(tmp_path):
    folder = shared("data/admet_tdc/caco2_wang")
    keys = {"method": "elm", "smiles": "Drug", "task": "regression", "privacy.epsilon": 8}
    result = fedbus.simulate(
        folder / "train_val.csv",
        "Y",
        split=3,
        test=folder / "test.csv",
        set=keys,
        seed=0,
        out=tmp_path,
    )
    assert result.mean.federated > 0.4
