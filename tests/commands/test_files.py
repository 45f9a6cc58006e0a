"""A table gives the same rows however it was saved."""

import csv
import gzip
import io
from decimal import Decimal
from unittest import mock

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedbus
from fedbus.completing import completed
from fedbus.data import columns, files, limits, text, workbooks
from fedbus.data.columns import encode, infer_columns
from fedbus.data.dealing import seeded
from fedbus.data.files import read_table
from fedbus.data.formats import TableFormat
from fedbus.data.rows import labelled_rows
from fedbus.planning import make_plan
from fedbus.simulation.scenario import read_scenario
from fedbus_schemas.plan import Column
from support import shared, table

CLEAN = table("a", 120).rename(columns={"volume": "größe"}).replace({"otc": "café €"})
CLEAN = CLEAN.assign(
    opened=pd.date_range("2026-01-01", periods=120),
    label=CLEAN["label"].astype("Int64"),
    watched=(CLEAN["spread"] > 0).astype("boolean"),
)
CLEAN.loc[3, "spread"] = CLEAN.loc[5, "label"] = CLEAN.loc[7, ["venue", "watched"]] = None
WORDS = CLEAN.assign(
    label=CLEAN["label"].map({1: " Yes", 0: "NO "}),
    watched=CLEAN["watched"].map({True: "Y", False: "n"}),
    opened=CLEAN["opened"].dt.strftime("%d/%m/%Y"),
).rename(columns=lambda n: f" {n.title()} ")
AS_TEXT = CLEAN.assign(spread=CLEAN["spread"].astype("str").str.replace(".", ","))
FROM_A_WAREHOUSE = CLEAN.assign(
    spread=CLEAN["spread"].map(lambda x: Decimal(str(x)), na_action="ignore"),
    venue=CLEAN["venue"].map(str.encode, na_action="ignore"),
    opened=CLEAN["opened"].dt.date,
    label=CLEAN["label"].astype(float),
    trades=[[n, n + 1] for n in range(120)],
).set_axis(np.arange(120) % 30)


def workbook(path, sheets=("Rows",), rows=WORDS):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame(["Exported by risk", "Do not edit"]).to_excel(
            book, sheet_name="Notes", index=False
        )
        CLEAN[:3].to_excel(book, sheet_name="Lookup")
        book.sheets["Lookup"].sheet_state = "hidden"
        for sheet in sheets:
            rows.to_excel(book, sheet_name=sheet, startrow=3, startcol=1, index=False)
            book.sheets[sheet]["A1"] = "Accounts, March"


def sheet(path, **cells):
    book = openpyxl.Workbook()
    for place, value in cells.items():
        book.active[place] = value
    book.save(path)


SAVED = {
    "windows.csv": lambda p: WORDS.to_csv(
        p, sep=";", decimal=",", encoding="cp1252", lineterminator="\r\n", na_rep="NA", index=False
    ),
    "unicode.txt": lambda p: WORDS.to_csv(p, sep="\t", encoding="utf-16", na_rep="?", index=False),
    "marked.csv": lambda p: CLEAN.iloc[:, ::-1].to_csv(p, encoding="utf-8-sig"),
    "titled.CSV.GZ": lambda p: p.write_bytes(
        gzip.compress(f"Accounts\n\n{CLEAN.to_csv(index=False)},,,\n\n".encode())
    ),
    "typed.parquet": lambda p: CLEAN.astype({"venue": "category", "label": "boolean"}).to_parquet(
        p
    ),
    "words.parquet": WORDS.to_parquet,
    "warehouse.parquet": FROM_A_WAREHOUSE.to_parquet,
    "indexed.parquet": CLEAN.set_index(["venue", "opened"]).to_parquet,
    "text.parquet": AS_TEXT.to_parquet,
    "book.xlsx": workbook,
    "typed.xlsx": lambda p: workbook(p, rows=CLEAN),
    "text.xlsx": lambda p: workbook(p, rows=AS_TEXT),
}


@pytest.mark.parametrize("name", SAVED)
def test_each_form_gives_the_clean_table_s_plan_and_rows(tmp_path, name):
    SAVED[name](tmp_path / name)
    clean, saved = read_table(CLEAN), read_table(tmp_path / name)
    (plan, _), (own, unused) = (completed(make_plan(None, {}), each, []) for each in (clean, saved))
    assert [c.categories for c in own.columns] == [None, None, ("café €", "dex", "spot"), None]
    assert any("dates" in why for why in unused.values())
    expected, found = labelled_rows(clean, plan), labelled_rows(saved, plan)
    assert len(found) == 119
    np.testing.assert_array_equal(found.features, expected.features)
    np.testing.assert_array_equal(found.labels, expected.labels)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_a_long_file_keeps_its_encoding(tmp_path, encoding):
    (file := tmp_path / "long.csv").write_text("a,b\n" + "ééé€ü,1\n" * 600_000, encoding)
    assert set(read_table(file).cells("a")) == {"ééé€ü"}


def test_utf_8_with_few_signs_is_not_taken_for_another_encoding(tmp_path):
    (file := tmp_path / "rows.csv").write_text(table("v", 40).to_csv().replace("-", "−"), "utf-8")
    assert read_table(file).numbers("spread").tolist() == table("v", 40).spread.tolist()


def test_total_may_be_a_columns_own_word(tmp_path):
    (file := tmp_path / "rows.csv").write_text("loss,b\ntotal,1\npartial,2\ntotal,3\n")
    assert len(read_table(file)) == 3


@pytest.mark.parametrize(
    ("name", "save", "cause"),
    [
        ("two.xlsx", lambda p: workbook(p, ("March", "April")), "each of 'March', 'April'"),
        ("text.xlsx", lambda p: p.write_text("a,b\n1,2"), "not an .xlsx workbook"),
        ("text.parquet", lambda p: p.write_text("a,b\n1,2"), "cannot read"),
        ("sums.csv", lambda p: p.write_text("a,b\nx,1\ny,2\nTotal,3"), "line 4, seems to hold"),
        ("empty.parquet", CLEAN[:0].to_parquet, "has no rows"),
        (
            "cut.csv.gz",
            lambda p: p.write_bytes(gzip.compress(CLEAN.to_csv().encode())[:500]),
            "cannot read",
        ),
        ("old.xls", lambda p: p.write_bytes(bytes(9)), "save its table as CSV"),
        ("stray.xlsx", lambda p: sheet(p, A1=1, XFD1048576=2), "Cell limit"),
        ("low.xlsx", lambda p: sheet(p, B3="a", C3="b", B5="x", B7="Total"), "row 7, seems to"),
        ("wide.xlsx", lambda p: sheet(p, A1=1, CAA2=2), "2,055 columns, and the limit is 2,000"),
        ("wide.csv", lambda p: pd.DataFrame([range(2001)]).to_csv(p, index=False), "2,001 col"),
        ("line.gz", lambda p: p.write_bytes(gzip.compress(b"1" * 2**21)), "a line of over"),
        ("absent.xlsx", lambda p: None, "No such file"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, name, save, cause):
    save(tmp_path / name)
    with pytest.raises(fedbus.InputError, match=cause):
        read_table(tmp_path / name)


@pytest.mark.parametrize("name", ["rows.csv", "rows.csv.gz", "rows.parquet"])
def test_a_table_that_is_too_large_is_refused_from_its_start(tmp_path, monkeypatch, name):
    rows = pd.DataFrame({"a": seeded(0).integers(10**9, size=100_000).astype(str)})
    (rows.to_parquet if "parquet" in name else rows.to_csv)(tmp_path / name)
    monkeypatch.setattr(limits, "MAX_MEMORY", 1_000_000)
    monkeypatch.setattr(files, "_BYTES_TO_JUDGE_BY", 100_000)
    monkeypatch.setattr(files, "_SAMPLE_BYTES", 10_000)
    monkeypatch.setattr(text, "_BLOCK_CHARACTERS", 100_000)
    seen = []
    with pytest.raises(fedbus.InputError, match="of memory, and the limit is"):
        read_table(tmp_path / name, narrow=lambda piece: seen.append(len(piece)) or piece)
    assert sum(seen) < 20_000


def test_too_many_categories_or_a_swollen_workbook_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "MAX_WIDTH", 5)
    with pytest.raises(fedbus.InputError, match="6 numeric columns and categories"):
        infer_columns(read_table(CLEAN), ["label"])
    monkeypatch.setattr(workbooks, "MAX_WORKBOOK", 1000)
    sheet(tmp_path / "book.xlsx", A1="a", A2=1)
    with pytest.raises(fedbus.InputError, match="unpacks to over"):
        read_table(tmp_path / "book.xlsx")


def test_long_identifiers_in_parquet_keep_their_digits_beside_an_empty_cell(tmp_path):
    pd.DataFrame({"id": pd.array([2**60 + 1, None])}).to_parquet(tmp_path / "ids.parquet")
    assert read_table(tmp_path / "ids.parquet").cells("id").iloc[0] == 2**60 + 1


def test_categories_written_into_a_plan_match_in_any_letter_case():
    found = encode(read_table(CLEAN), [Column(name="venue", categories=("DEX ",))])
    assert found.sum() == (CLEAN["venue"] == "dex").sum() > 0


def test_amounts_with_a_unit_and_network_addresses_are_left_out_for_their_own_reasons():
    more = {"fee": [f"${n}.50" for n in range(120)], "ip": [f"10.0.0.{n}" for n in range(120)]}
    _, unused = infer_columns(read_table(CLEAN.assign(**more)), [])
    assert "unit, as in '$0.50'" in unused["fee"] and "identifier" in unused["ip"]


def notes(source, label="label"):
    scenario = read_scenario(source, make_plan(None, {"label": label}), random=seeded(0), split=8)
    return [column.name for column in scenario.plan.columns], "\n".join(scenario.notes)


def test_counters_are_left_out_and_a_column_that_tells_the_label_is_pointed_out():
    rows, random = table("a", 2000).sort_values("label", ignore_index=True), seeded(1)
    more = {
        "n": range(2000),
        "CustomerID": random.permutation(2000),
        "paid": random.permutation(2000),
    }
    used, said = notes(rows.assign(**more, fine=rows["label"] * (1 + random.random(2000))))
    assert used == ["fine", "paid", "spread", "venue", "volume"]
    assert "'n' is left out" in said and "'CustomerID' is left out" in said
    assert said.count("nearly determines") == 1 and "'fine' alone" in said


def test_a_simulation_names_the_member_that_has_other_words_for_its_categories():
    members = {"a": table("a"), "b": table("b").replace({"dex": "D", "otc": "O", "spot": "S"})}
    scenario = read_scenario(members, make_plan(None, {}), random=seeded(0), public=table("public"))
    (note,) = scenario.notes
    assert note.startswith("In b, column 'venue' mostly holds values that the model does not know")


def test_the_raw_ethereum_file_loses_its_row_numbers_and_addresses():
    used, said = notes(shared("data/eth_fraud/transaction_dataset.csv"), "FLAG")
    assert not {"Index", "Address", ""} & set(used)
    assert all(name in said for name in ("'Index'", "'Address'", "no name"))
    for leak in ("ERC20 most sent token type", "ERC20_most_rec_token_type", "Total ERC20 tnxs"):
        assert f"'{leak}' alone nearly determines" in said
    assert "'Sent tnx' alone" not in said


def test_semicolons_separate_cells_even_where_every_line_has_as_many_commas(tmp_path):
    (file := tmp_path / "rows.csv").write_text("a;price, EUR;size, lots\n" + "x;10,5;5,5\n" * 40)
    assert read_table(file).numbers("price, EUR").tolist() == [10.5] * 40


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("x,base|quote,y", "1,BTC|USD,0\n" * 9),
        ("x,pair,y", "1,BTC|USD,0,\n" * 9),
        ("x,\tpair,\ty", "1,\ta,\t0\n" * 9),
    ],
)
def test_bars_and_tabs_inside_cells_do_not_displace_the_comma(tmp_path, header, rows):
    (file := tmp_path / "rows.csv").write_text(f"{header}\n{rows}")
    assert read_table(file).numbers("y").tolist() == [0] * 9


def test_accounting_negatives_and_spreadsheet_errors(tmp_path):
    (file := tmp_path / "rows.csv").write_text('a,b\n"(1,234.5)",x\n0.25-,x\n#DIV/0!,x\n-1e-2,x\n')
    np.testing.assert_array_equal(read_table(file).numbers("a"), [-1234.5, -0.25, np.nan, -0.01])


def test_a_stated_format_overrules_detection(tmp_path):
    (file := tmp_path / "rows.csv").write_text("a:b\n1.234:ž\n", "cp1250")
    rows = read_table(fedbus.TableFile(file, delimiter=":", decimal=",", encoding="cp1250"))
    assert (rows.numbers("a").tolist(), rows.words("b").tolist()) == ([1234], ["ž"])


@given(
    st.lists(st.tuples(*[st.text('a ,;"\n', max_size=4)] * 2), min_size=1, max_size=8),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_cells_and_line_numbers_equal_those_of_python_s_csv_module(rows, quoting):
    rows = [("p", "q", "r"), *(("x", *row) for row in rows)]
    csv.writer(file := io.StringIO(), lineterminator="\n", quoting=quoting).writerows(rows)
    file.seek(0)
    with mock.patch.multiple(text, HEAD_LINES=3, _BLOCK_CHARACTERS=10):
        chunks = text.text_chunks("rows", file, TableFormat(delimiter=","))
        frame = pd.concat(chunk.frame for chunk in chunks)
    assert [*frame.itertuples(index=False, name=None)] == rows[1:]
    starts = np.cumsum([1 + "".join(row).count("\n") for row in rows]) + 1
    assert frame.index.tolist() == starts[:-1].tolist()
