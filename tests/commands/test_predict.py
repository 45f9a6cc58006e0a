"""Scoring, and with it the reading of files as people save them."""

import io
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import fedbus
from fedbus.data import text as csv_text
from fedbus.data.columns import encode, infer_columns
from fedbus.data.files import read_table
from fedbus.data.rows import labelled_rows, misfits
from support import command, plan_and_public, table

ROWS = table("new", 40).assign(volume=lambda rows: (rows.volume * 1500).round(2))
CLEAN = ROWS.to_csv(index=False)


@pytest.fixture(params=["in the head", "in later blocks"])
def predict(run, tmp_path, request, monkeypatch):
    if request.param == "in later blocks":
        monkeypatch.setattr(csv_text, "HEAD_LINES", 12)
        monkeypatch.setattr(csv_text, "_BLOCK_CHARACTERS", 150)

    def predict(text, *arguments):
        (tmp_path / "rows.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return command("predict", run / "members" / "alpha", tmp_path / "rows.csv", *arguments)

    return predict


def grouped(thousands, decimal, separator):
    marks = str.maketrans({",": thousands, ".": decimal})
    text = {
        name: ROWS[name].map(lambda x: f"{x:,}".translate(marks)) for name in ("volume", "spread")
    }
    return ROWS.assign(**text).to_csv(index=False, sep=separator)


SAVED_OTHERWISE = {
    "semicolons": ROWS.to_csv(index=False, sep=";"),
    "tabs": ROWS.to_csv(index=False, sep="\t"),
    "decimal commas": ROWS.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": ROWS.to_csv(index=False, decimal=","),
    "a list among decimal points": ROWS.assign(tags="1,2").to_csv(index=False, sep="\t"),
    "thousands apostrophes": grouped("'", ".", ";"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "thousands commas": grouped(",", ".", ","),
    "thousands points": grouped(".", ",", ";"),
    "thousands spaces": grouped("\N{NO-BREAK SPACE}", ",", ";"),
    "excel": "\N{BYTE ORDER MARK}" + CLEAN.replace("\n", "\r\n") + ",,,\r\n",
    "title": f"Accounts, March\n\nExported by: ops\n{CLEAN}",
    "padded title": f"Accounts,,,\n,,,\n{CLEAN}",
    "blank lines": CLEAN.replace("\n", "\n  \n\n", 3),
    "case and spaces": CLEAN.upper().replace(",", " , "),
    "quoted": ROWS.to_csv(index=False, quoting=1),
    "row numbers": ROWS.to_csv(),
    "reordered": ROWS.iloc[:, ::-1].assign(extra='a, "b"\nc').to_csv(index=False),
    "no label": ROWS.drop(columns="label").to_csv(index=False),
}


@pytest.mark.parametrize("text", SAVED_OTHERWISE.values(), ids=SAVED_OTHERWISE)
def test_a_file_saved_another_way_scores_the_same(predict, text):
    scores, clean = (np.float64(predict(rows).out.split()[1:]) for rows in (text, CLEAN))
    assert len(scores) == len(ROWS)
    assert scores == pytest.approx(clean, abs=1e-6)


def test_python_gives_the_commands_scores_in_the_rows_order(predict, run):
    detector = fedbus.load(run / "members" / "alpha")
    header, *scores = predict(CLEAN).out.split()
    assert header == "score"
    assert detector.predict(ROWS[::-1])[::-1] == pytest.approx(np.float64(scores), abs=1e-6)
    assert detector.predict(ROWS[:0]).shape == (0,)


def test_empty_cells_unseen_words_and_huge_numbers_get_a_score(predict):
    done = predict("volume,spread,venue\n,NA,\n?,n/a,dark pool\n1e300,-inf,otc\n")
    first, second, third = np.float64(done.out.split()[1:])
    assert 0 < first == second < third < 1


def test_categories_that_are_spelled_another_way_are_pointed_out(predict):
    assert not predict(CLEAN).err
    done = predict(ROWS.assign(venue=ROWS.venue + " market").to_csv())
    assert done.code == 0
    assert re.search("'venue' mostly holds .* market'; it knows 'dex'", done.err)


def test_kept_columns_come_through_as_written_and_never_as_formulas(predict):
    ids = ["007", "1.10", "-5", "=1+1", "@x"]
    done = predict(ROWS[:5].assign(ID=ids).to_csv(index=False), "--keep", "id")
    kept = [line.split(",")[0] for line in done.out.split()]
    assert kept == ["id", "007", "1.10", "-5", "'=1+1", "'@x"]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("volume,venue\n1,otc\n", "has no column 'spread'"),
        ("volume,spread,venue\n1,2,otc\n\n1,(2,otc\n", "line 4: column 'spread' holds '(2'"),
        ("volume,spread,venue\n1,2,otc\n1,#ERR,otc\n", "line 3: column 'spread'"),
        ("volume,spread,venue\n1,2,otc\n1,2\n1,2,dex\n", "line 3: 2 cells"),
        ("volume,spread,venue\n1,2,otc\n1,2,5,otc\n1,2,dex\n", "line 3: 4 cells"),
        ("volume;spread;venue\n1,234;2;otc\n", "holds '1,234'"),
        ("volume;spread;venue\n1.234;2;otc\n987;2;otc\n", "'1.234', whose mark may be decimal"),
        ('volume,spread,venue\n"1,5",2,otc\n2.5,2,otc\n', "holds '1,5'"),
        ('volume,spread,venue\n1,2,"otc\n3,4,dex\n', "not valid CSV"),
        ("volume,spread,venue,Volume\n1,2,otc,3\n", "more than one column named 'volume'"),
        ("volume,spread,venue\n", "has no rows"),
        ("", "has no rows"),
        (CLEAN.encode() + b"\x81\xff", "not text in one encoding"),
    ],
)
def test_a_file_that_cannot_be_read_for_sure_is_refused_with_the_cause(predict, text, named):
    done = predict(text)
    assert (done.code, done.out) == (2, "")
    assert named in done.err


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("1,2", "2 cells"),
        ("1,x,otc,0", "'x'"),
        ('1,2,otc,"0', "not valid"),
        ("1,2,a,0,9", "5 cells"),
    ],
)
def test_a_fault_far_down_a_file_is_named_by_its_line(predict, line, named):
    lines = CLEAN.splitlines()
    lines[15:15], lines[30:30] = ["", ",,,", '1,2,"two', 'lines",0'], [line]
    done = predict("\n".join(lines))
    assert (done.code, "line 31" in done.err, named in done.err) == (2, True, True), done.err


def test_effects_add_up_to_the_score_less_one_constant(run):
    detector, rows = fedbus.load(run / "members" / "alpha"), table("new")
    rest = detector.predict(rows) - detector.effects(rows).sum(axis=1)
    assert np.ptp(rest) < 2e-3 < np.ptp(detector.predict(rows))


def test_explain_adds_the_strongest_columns_with_their_values_as_written(predict):
    done = predict("volume,spread,venue\n1.0,-4.50,=dex\n9e3,0,spot\n", "--explain")
    first, second = pd.read_csv(io.StringIO(done.out), dtype=str).to_dict("records")
    assert (first["reason_1"], first["value_1"]) == ("spread", "-4.50")
    assert (second["reason_1"], second["value_1"]) == ("volume", "9e3")
    assert "'=dex" in first.values()
    assert float(first["effect_1"]) > float(first["effect_2"]) >= float(first["effect_3"])


@pytest.mark.parametrize(
    "words", [("0", "1"), ("FALSE", "True"), (" no", "Yes "), ("0.0", "1.0"), (False, True)]
)
def test_labels_have_many_spellings_and_an_empty_one_is_not_a_no(words):
    frame = table("a", 3).assign(label=[words[1], None, words[0]])
    rows = labelled_rows(read_table(frame), plan_and_public()[0])
    assert rows.labels.tolist() == [1, 0]
    assert rows.features[:, 0] == pytest.approx(frame.spread[[0, 2]].to_numpy())


@pytest.mark.parametrize(
    ("positive", "words"),
    [
        (">50k", [" >50K", "<=50K", "other"]),
        (">50k", [">50K.", "<=50K.", "<=50K."]),
        ("yes", [True, False, False]),
        ("0", ["No", "Yes", "1.0"]),
        ("F", ["f", "N", "M"]),
        ("fraud", ["Fraud\0", "\N{ZERO WIDTH SPACE}", "none", r"\N", "<NA>", "ok"]),
    ],
)
def test_the_plan_can_name_the_positive_labels(positive, words):
    frame = table("a", len(words)).assign(label=words)
    plan, _ = plan_and_public(positive=[positive], negative="*")
    assert labelled_rows(read_table(frame), plan).labels.tolist() == [1, 0, 0]


def test_a_member_s_ones_are_not_taken_for_no_where_the_plan_has_a_word():
    with pytest.raises(fedbus.InputError, match="holds '1', but the plan's `positive` is 'fraud'"):
        labelled_rows(read_table(table("a")), plan_and_public(positive="fraud", negative="ok")[0])


def test_labels_that_never_say_the_plan_s_word_are_pointed_out():
    plan, _ = plan_and_public(positive="fraud", negative="ok")
    assert not [*misfits(read_table(table("a", 2).assign(label=["ok", "Fraud"])), plan)]
    note, _ = misfits(read_table(table("a", 2).assign(label=["ok", "scam"])), plan)
    assert "no label is 'fraud'" in note and "'scam'" in note


def test_column_types_and_categories_come_from_the_public_rows():
    public = pd.DataFrame({"n": [1, None] * 40, "w": ["B", " a"] * 40, "e": None, "id": range(80)})
    columns, unused = infer_columns(read_table(public.assign(id="x" + public.id.astype(str))), [])
    assert [(c.name, c.categories) for c in columns] == [("n", None), ("w", ("a", "b"))]
    assert set(unused) == {"e", "id"}


@pytest.mark.parametrize(
    "spelling",
    [None, "%F", "%d.%m.%Y", "%m/%d/%y %R", "%d-%b-%Y", "%Y%m%d", "%d %B %Y", "%a, %b %d, %Y"],
)
def test_dates_are_left_out_however_they_are_spelled_and_durations_are_numbers(spelling):
    days = pd.Series(pd.date_range("2020-01-01", periods=4).repeat(20))
    frame = pd.DataFrame(
        {"day": days.dt.strftime(spelling) if spelling else days, "age": days - days[0]}
    )
    columns, unused = infer_columns(read_table(frame), [])
    assert "dates" in unused["day"]
    assert encode(read_table(frame), columns).max() == 3 * 86_400


def test_close_large_numbers_stay_apart():
    times = read_table(pd.DataFrame({"time": 1_700_000_000 + np.arange(50)[::-1]}))
    assert len(np.unique(encode(times, infer_columns(times, [])[0]))) == 50


@pytest.mark.parametrize("name", ["forest.txt", "lesson.safetensors", "model.json"])
def test_a_damaged_model_is_refused_by_name(run, tmp_path, name):
    model = shutil.copytree(run / "members" / "alpha", tmp_path / "model")
    (model / name).write_bytes((model / name).read_bytes()[:-9])
    with pytest.raises(fedbus.InputError, match=re.escape(name)):
        fedbus.load(model)


def test_a_folder_without_a_model_is_refused(run):
    done = command("predict", run, run.parent / "test.csv")
    assert (done.code, "run/members/NAME" in done.err) == (2, True)
