"""Choosing each column's decimal mark.

One more row can make a choice impossible, but can never turn it into the other mark.
"""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedbus.data.cells import match_numbers, trim_text
from fedbus.data.formats import Mark
from fedbus.tensors import Array

_MARKS: tuple[Mark, ...] = (".", ",")
_SAMPLE_ROWS = 200
_PREVALENCE_ROWS = 2000
_GROUPED = {".": r",\d{3},", ",": r"\.\d{3}\."}
# To overrule the rest of its file, a mark must be plain in this many of a column's marked cells.
_MIN_COUNT, _MIN_SHARE = 2, 0.1


def find_shown_marks(
    frame: pd.DataFrame, known: frozenset[Mark], *, by_grouping: bool
) -> frozenset[Mark]:
    """`known`, and each other mark without which some cell would be no number.

    With `by_grouping`, which is slower, 1,234,567 shows the point too.
    """
    columns = [cells for _, cells in frame.items() if not pd.api.types.is_numeric_dtype(cells)]
    return frozenset(
        mark
        for mark in _MARKS
        if mark in known or any(_shows(cells, mark, by_grouping) for cells in columns)
    )


def choose_mark(cells: "pd.Series[str]", shown: frozenset[Mark], usual: Mark | None) -> Mark | None:
    """`shown` holds the file's marks, and `usual` is that of its kind of file. None: undecided."""
    if len(shown) < 2:
        return next(iter(shown), None)
    plain, ambiguous = classify_cells(cells)
    counts = {mark: int(flags.sum()) for mark, flags in plain.items() if flags.any()}
    if len(counts) != 1:
        return None
    ((mark, count),) = counts.items()
    is_clear = count >= max(_MIN_COUNT, _MIN_SHARE * (count + ambiguous.sum()))
    return mark if mark == usual or is_clear or not ambiguous.any() else None


def find_prevailing_mark(cells: "pd.Series[str]") -> Mark | None:
    """The mark that most of a column's first fractions fit. One row cannot make one prevail."""
    if cells.dtype != "str":
        return None
    sample = cells.iloc[:_PREVALENCE_ROWS]
    point, comma = (
        match_numbers(trim_text(sample[sample.str.contains(mark, regex=False)]), mark).sum()
        for mark in _MARKS
    )
    if point > 2 * comma + _MIN_COUNT:
        return "."
    return "," if comma > 2 * point + _MIN_COUNT else None


def classify_cells(cells: "pd.Series[str]") -> tuple[dict[Mark, Array], Array]:
    """The cells that are numbers under one mark alone, and those like 1,234 that fit both."""
    text = trim_text(cells)
    point, comma = (match_numbers(text, mark) for mark in _MARKS)
    marked = pc.match_substring_regex(text, "[.,]").to_numpy(zero_copy_only=False)
    return {".": point & ~comma, ",": comma & ~point}, marked & point & comma


def _shows(cells: "pd.Series[str]", mark: Mark, by_grouping: bool) -> bool:
    text = cells.astype("str")
    if by_grouping and classify_cells(text[text.str.contains(_GROUPED[mark])])[0][mark].any():
        return True
    # Searching the column's bytes at once is ten times faster than searching each cell.
    chunks = pa.table({"cells": text}).column(0).chunks
    if not any(
        mark.encode() in (chunk.buffers()[2] or pa.py_buffer(b"")).to_pybytes() for chunk in chunks
    ):
        return False
    # A mark usually shows in the first rows, which spares the scan of the others.
    pieces = text.iloc[:_SAMPLE_ROWS], text.iloc[_SAMPLE_ROWS:]
    marked = (piece[piece.str.contains(mark, regex=False)] for piece in pieces)
    return any(classify_cells(piece)[0][mark].any() for piece in marked)
