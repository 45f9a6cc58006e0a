"""At a member, no row changes how another is read, and no plan makes it fail on a row."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import fedbus
from fedbus.data.files import read_table
from fedbus.data.rows import labelled_rows
from fedbus.planning import revised
from fedbus.trainer.reading import read_member_table, store_format, tolerate_bad_cells
from fedbus_schemas import events
from support import plan_and_public, table, willing

CELLS = st.sampled_from(
    [
        "14,472",
        "1.234",
        "950,5",
        "0.5",
        "7",
        "1.234,5",
        "1 000",
        "1,234,567",
        "-nan(ind)",
        "yes",
        "x",
        "",
    ]
)
ROWS = st.tuples(CELLS, CELLS)


@example([("1 000", "x")], ("7", "950,5"), ";")
@example([("-nan(ind)", "7")], ("x", "7"), ",")
@given(st.lists(ROWS, min_size=1, max_size=6), ROWS, st.sampled_from(",;"))
def test_one_more_row_is_refused_before_enrolling_or_leaves_the_others_alone(
    tmp_path_factory, rows, extra, delimiter
):
    directory, results = tmp_path_factory.mktemp("rows"), []
    for own in (rows, [*rows, extra]):
        frame = pd.DataFrame(own, columns=["a", "b"]).assign(c=1)
        frame.to_csv(directory / "rows.csv", sep=delimiter, index=False)
        try:
            member = tolerate_bad_cells(read_member_table(directory / "rows.csv", directory))
        except fedbus.InputError as error:
            assert "--decimal" in str(error)
            return
        readings = (read(column) for read in (member.numbers, member.words) for column in "ab")
        results.append([reading[: len(rows)].astype(str).tolist() for reading in readings])
    assert results[0] == results[1]


def save_text(path, rows):
    path.write_bytes(b"v,w,label\n" + '"14,472",gré,1\n'.encode() * 50 + rows)


def save_images(path, peak):
    images = np.random.default_rng(0).random((51, 4, 4))
    images[50, 0, 0] = peak
    np.savez(path, x=images, y=np.arange(51) % 2)


@pytest.mark.parametrize(
    ("name", "save", "clean", "odd", "cause"),
    [
        ("a.csv", save_text, b"", b'"950,5",x,1\n', "line 52.*ambiguous"),
        ("a.csv", save_text, b"", "1,Müller,1\n".encode("cp1252"), "one encoding"),
        ("a.npz", save_images, 1, 1.001, "image 50 has a pixel of 1.001"),
    ],
)
def test_a_stored_format_outlasts_a_row_that_would_be_refused_at_first(
    tmp_path, name, save, clean, odd, cause
):
    def read_first_rows():
        member = tolerate_bad_cells(read_member_table(path, tmp_path))
        store_format(member, tmp_path, durable=False)
        if member.has("image"):
            return np.array(member.cells("image")[:50].tolist()).tolist()
        return member.numbers("v")[:50].tolist(), member.words("w")[:50].tolist()

    save(path := tmp_path / name, odd)
    with pytest.raises(fedbus.InputError, match=cause):
        read_first_rows()
    save(path, clean)
    expected = read_first_rows()
    save(path, odd)
    assert read_first_rows() == expected


def test_a_new_kind_of_export_is_named_and_an_option_replaces_the_stored_format(found, tmp_path):
    table("d").to_csv(path := tmp_path / "d.csv", index=False)
    trainer = found(0).join("d", data=path)
    table("d").to_csv(path, index=False, sep=";", decimal=",")
    with pytest.raises(fedbus.InputError, match=r"delimiter ','.*--delimiter"):
        read_member_table(path, trainer.home)
    again = read_member_table(fedbus.TableFile(path, delimiter=";"), trainer.home)
    assert again.numbers("spread").tolist() == table("d").spread.tolist()


@pytest.mark.parametrize(
    ("first", "second", "option"),
    [
        ({"decimal": ","}, {"decimal": "."}, "decimal"),
        ({"decimal": "."}, {"decimal": ","}, "decimal"),
        ({"encoding": "cp1252"}, {"encoding": "utf-8"}, "encoding"),
        ({"encoding": "utf-8"}, {"encoding": "cp1252"}, "encoding"),
        ({"encoding": "latin-1"}, {"encoding": "utf-8"}, "encoding"),
    ],
)
@pytest.mark.parametrize("is_stated", [False, True])
def test_an_export_in_another_locale_is_refused_until_its_format_is_stated(
    tmp_path, first, second, option, is_stated
):
    rows, path = table("d").assign(city="Genève"), tmp_path / "d.csv"
    rows.to_csv(path, index=False, sep=";", **first)
    source = fedbus.TableFile(path, **first) if is_stated else path
    store_format(read_member_table(source, tmp_path), tmp_path, durable=False)
    rows.to_csv(path, index=False, sep=";", **second)
    with pytest.raises(fedbus.InputError, match=f"stored format.*--{option}"):
        read_member_table(path, tmp_path)
    member = read_member_table(fedbus.TableFile(path, **second), tmp_path)
    assert member.numbers("spread").tolist() == rows.spread.tolist()
    assert set(member.words("city")) == {"genève"}


def read_and_store(path, **options):
    member = read_member_table(fedbus.TableFile(path, **options), path.parent)
    store_format(member, path.parent, durable=False)
    return member


def test_a_changed_mark_is_refused_even_where_it_could_group_thousands(tmp_path):
    (path := tmp_path / "a.csv").write_text("v;label\n" + "1,125;1\n" * 9 + "0,5;0\n")
    read_and_store(path)
    path.write_text(path.read_text().replace(",", "."))
    with pytest.raises(fedbus.InputError, match=r"column 'v'.*--decimal"):
        read_and_store(path)


@pytest.mark.parametrize(("options", "first_version"), [({"decimal": ","}, "2.1"), ({}, "2")])
def test_text_that_looks_like_the_other_mark_is_not_refused(tmp_path, options, first_version):
    path = tmp_path / "a.csv"
    for version, stated in [(first_version, options), ("2.1", {})]:
        path.write_text("v;version\n" + f"1,5;{version}\n" * 9)
        assert read_and_store(path, **stated).numbers("v").tolist() == [1.5] * 9


def test_a_stated_mark_outlasts_other_options_and_file_types(tmp_path):
    rows = pd.DataFrame({"text": ["1,125"] * 9, "number": 1.125})
    rows[["text"]].assign(label=1).to_csv(path := tmp_path / "a.csv", index=False)
    read_and_store(path, decimal=",")
    for options in ({"encoding": "utf-8"}, {"delimiter": ","}):
        assert read_and_store(path, **options).numbers("text")[0] == 1.125
    rows.to_excel(path := tmp_path / "a.xlsx", index=False)
    workbook = read_and_store(path)
    assert workbook.numbers("text")[0] == workbook.numbers("number")[0] == 1.125


@pytest.mark.parametrize(
    ("keys", "cells", "row_count", "warning"),
    [
        (
            {"label": "venue", "task": "multiclass", "classes": ["dex", "otc", "spot"]},
            {"venue": "dark"},
            299,
            "'dark'",
        ),
        ({"label": "venue", "task": "multiclass", "classes": ["p", "q"]}, {}, 0, "No row"),
        (
            {"label": "spread", "task": "regression", "bounds": [-3, 3]},
            {"spread": "1e39"},
            299,
            "1e39",
        ),
        ({}, {"label": "maybe"}, 299, "'maybe'"),
        ({}, {"volume": "many"}, 300, "'many'"),
        ({"feature_version": 1}, {"feature_version": "2"}, 299, "pins version 1"),
    ],
)
def test_a_bad_cell_is_told_locally_and_the_member_still_answers(
    found, keys, cells, row_count, warning
):
    rows = table("d").assign(feature_version=1).astype(str)
    for column, cell in cells.items():
        rows.loc[5, column] = cell
    world = found(0, limits=events.Limits(refuse_drowned_plans=False))
    for name in "abd":
        trainer = world.join(name, data=rows)
    assert len(world.train(rounds=1, **keys)[-1].participants) == 3
    (job,) = world.logged(events.JobAdmitted)
    assert len(trainer.rows(job.plan)) == row_count
    assert warning in " ".join(trainer.holdings.doubts(job.plan))


def test_any_negative_does_not_take_a_member_s_ones_for_no():
    plan, _ = plan_and_public(positive="fraud", negative="*")
    rows = labelled_rows(tolerate_bad_cells(read_table(table("a"))), plan)
    assert len(rows) == (table("a").label == 0).sum()


def test_a_third_label_is_never_a_negative(found, tmp_path):
    def relabel(name):
        rows = table(name)
        words = rows.label.map({1: "fraud", 0: "cleared"})
        return rows.assign(label=words.where(rows.index % 3 > 0, "pending"))

    members, public = {n: relabel(n) for n in "abc"}, table("public").drop(columns="label")
    options = {"public": public, "out": tmp_path, "allow_drowned": True}
    with pytest.raises(fedbus.InputError, match=r"'cleared', 'pending' besides.*`negative`"):
        fedbus.simulate(members, set={"positive": "fraud"}, **options)
    keys = {"positive": "fraud", "negative": "cleared", "rounds": 1}
    result = fedbus.simulate(members, set=keys, **options)
    assert result.members["a"].rows == 200
    assert any("'pending' are left out" in note for note in result.notes)

    plan, given = plan_and_public(**keys | {"negative": "*"})
    assert len(labelled_rows(read_table(members["a"]), plan)) == 300
    with pytest.raises(fedbus.InputError, match="`negative` must name"):
        found(3).operator.start_job(revised(plan, negative=()), given, "job")


@pytest.mark.parametrize(
    ("keys", "policy", "accepted"),
    [
        ({}, {}, True),
        ({"privacy.epsilon": 9.9}, {}, False),
        ({"privacy.epsilon": 3, "privacy.delta": 0.01}, {}, False),
        ({"privacy.epsilon": 9.9}, {"max_job_epsilon": 9.9}, True),
        ({"privacy.epsilon": 5}, {"standing": fedbus.StandingPolicy(max_job_epsilon=6)}, True),
    ],
)
def test_a_blanket_approval_covers_the_default_epsilon_at_the_member_s_delta(
    found, keys, policy, accepted
):
    world = found(3)
    world.join("d", policy=fedbus.Policy(jobs=("job",), **policy))
    assert (world["d"] in world.train(rounds=1, **keys)[-1].participants) == accepted


def test_one_member_s_low_ceiling_makes_no_other_a_suspect(found):
    world = found(0)
    for name, ceiling in zip("abcd", (200, 1000, 1000, 1000), strict=True):
        world.join(name, data=table(name, 720), ceiling=ceiling, policy=willing())
    world.train(rounds=4)
    for assessed in world.logged(events.RoundAssessed):
        assert not any(suspicion.signs["twin"] for suspicion in assessed.members.values())
    assert {alert.member for alert in world.logged(events.MemberSuspected)} <= {world["a"]}
    assert world.audit().exact == 5
