"""What a cell means, however it is spelled: a number, a word, an identifier, or nothing."""

import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedbus.tensors import Array

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", r"\n", "nan", "null"})
MISSING |= {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}  # A spreadsheet's errors.
YES, NO = ("1", "true", "yes", "t", "y"), ("0", "false", "no", "f", "n")
FLAGS = dict.fromkeys(YES, 1.0) | dict.fromkeys(NO, 0.0)

_MISSING_AS_WRITTEN = pa.array([*MISSING, *map(str.upper, MISSING)], pa.large_string())
_INVISIBLE = dict.fromkeys(map(ord, "\0\N{SOFT HYPHEN}\N{ZERO WIDTH SPACE}\N{BYTE ORDER MARK}"))
_WHOLE = re.compile(r"0*(\d+?)(\.0)?")
_ROUNDED = re.compile(r"\d([.,]\d+)?e\+\d+")
_GAP = "[ '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
# By decimal mark. The other mark, or a gap, may group thousands.
_DIGITS = {
    mark: rf"([1-9]\d{{0,2}}(([{other}]\d{{3}})+|({_GAP}\d{{3}})+)|\d+)([{mark}]\d*)?|[{mark}]\d+"
    for mark, other in [(".", ","), (",", ".")]
}
_NOT_FINITE = r"(?i:inf|infinity|nan(\(\w*\))?)"  # Just what Arrow's cast accepts.
_SPELLINGS = {
    mark: rf"^([-+−]?(({digits})([eE][-+]?\d+)?|{_NOT_FINITE})|\(({digits})\)|({digits})-)$"
    for mark, digits in [
        *_DIGITS.items(),
        (None, rf"([1-9]\d{{0,2}}({_GAP}\d{{3}})+|\d+)(\.\d*)?|\.\d+"),
    ]
}


def fold(text: object) -> str:
    """A name or a word, without the differences that nobody means: case, spacing and width."""
    visible = str(text).translate(_INVISIBLE)
    return " ".join(unicodedata.normalize("NFKC", visible).casefold().split())


@lru_cache(1 << 14)
def as_word(text: str, decimal: str | None = ".") -> str:
    """`as_words` for one value, such as a plan's."""
    word: str = as_words(pd.Series([text], dtype="str"), decimal)[0]
    return word


def as_words(cells: "pd.Series[str]", decimal: str | None) -> Array:
    """Each category in one spelling, so that 1, 1.0 and 01 agree. An empty cell gives ""."""
    numbers, unread = as_numbers(cells, decimal)
    words = [
        fold(cell) if is_text else "" if math.isnan(number) else f"{number + 0.0:.15g}"
        for cell, number, is_text in zip(cells.tolist(), numbers.tolist(), unread, strict=True)
    ]
    return np.array(words, object)


def are_numbers(texts: Iterable[str], decimal: str = ".") -> Array:
    """Empty cells count as numbers."""
    return ~as_numbers(pd.Series([*texts], dtype="str"), decimal)[1]


def means(value: str) -> set[str]:
    """The words that say the same as a value in a plan: for `true`, also 1 and yes."""
    word = as_word(value)
    letter = word.isalpha() and len(word) == 1  # F is as often female as false.
    return next(({*same} for same in (YES, NO) if word in same and not letter), {word})


def as_id(cell: object) -> str | None:
    """As `as_word`, but exact for whole numbers of any length. None if it has been rounded."""
    text = "" if cell is None else fold(cell)
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    return "" if text in MISSING else None if _ROUNDED.fullmatch(text) else text


def as_numbers(cells: "pd.Series[str]", decimal: str | None) -> tuple[Array, Array]:
    """NaN for an empty cell and for one that is no number, and flags for the latter.

    Without a `decimal` mark, a point is taken for one, and only gaps group thousands.
    """
    unread = np.zeros(len(cells), bool)
    if pd.api.types.is_timedelta64_dtype(cells):
        return cells.to_numpy() / np.timedelta64(1, "s"), unread
    if pd.api.types.is_numeric_dtype(cells):
        return cells.to_numpy(np.float64, na_value=np.nan), unread
    if cells.dtype == object:  # A data frame's column may mix numbers with text.
        cells = cells.map(lambda cell: _spell(cell, decimal))
    text = trim_text(cells)
    with suppress(pa.ArrowInvalid):  # Most columns are plain, and need no pattern.
        _cast(text[:100], decimal)  # Arrow goes on to the end before it fails.
        return _cast(text, decimal), unread
    fits, numbers = match_numbers(text, decimal), np.full(len(cells), np.nan)
    bare = pc.replace_substring(text.filter(fits), "−", "-")
    bare = pc.replace_substring_regex(
        bare, r"^\(?([^a-zA-Z]*)[-)]$", r"-\1"
    )  # As accountants write it.
    grouping = _GAP + {".": "|,", ",": r"|\.", None: ""}[decimal]
    numbers[fits] = _cast(pc.replace_substring_regex(bare, grouping, ""), decimal)
    rest = pc.dictionary_encode(text.filter(~fits))
    folded = pa.array([*map(_fold_digits, rest.dictionary.to_pylist())], pa.large_string())
    is_number = match_numbers(folded, decimal)
    values, codes = np.full(len(folded), np.nan), rest.indices.to_numpy()
    if is_number.any():  # With invisible or full-width characters.
        values[is_number] = as_numbers(folded.filter(is_number).to_pandas(), decimal)[0]
    is_missing = np.asarray(pc.is_in(folded, _MISSING_AS_WRITTEN))
    numbers[~fits], unread[~fits] = values[codes], ~(is_number | is_missing)[codes]
    return numbers, unread


def trim_text(cells: "pd.Series[str]") -> "pa.Array":
    text = pa.array(cells.astype("str"), pa.large_string())
    text = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
    return pc.utf8_trim_whitespace(text.fill_null(""))


def match_numbers(text: "pa.Array", decimal: str | None) -> Array:
    return np.asarray(pc.match_substring_regex(text, _SPELLINGS[decimal]), bool)


def _fold_digits(text: str) -> str:
    if (folded := fold(text)).isascii():
        return folded
    return "".join(str(unicodedata.decimal(character, character)) for character in folded)


def _spell(cell: object, decimal: str | None) -> object:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    is_number = isinstance(cell, int | float | np.number | np.bool_)
    return repr(float(cell)).replace(".", decimal or ".") if is_number else cell  # type: ignore[arg-type]


def _cast(text: "pa.Array", decimal: str | None) -> Array:
    if decimal == ",":  # A point then groups thousands, so it must not pass for a number.
        text = pc.replace_substring(pc.replace_substring(text, ".", "_"), ",", ".")
    known = pc.if_else(pc.is_in(text, _MISSING_AS_WRITTEN), None, text)
    return np.asarray(known.cast(pa.float64()))
