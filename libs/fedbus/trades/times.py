"""Times, however they are spelled, as microseconds since 1970 in UTC."""

import re
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute

from fedbus.data.cells import are_numbers
from fedbus.data.table import Table
from fedbus.errors import InputError
from fedbus.tensors import Array

_MICROSECONDS = {"excel": 86_400e6, "s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_EXCEL_1970 = 25_569
_EXCEL_DAYS = (36_526, 55_000)  # The years 2000 to 2050.
# A date that looks like a number.
_COMPACT = r"\s*(19|20)\d\d[01]\d[0-3]\d(\d{4}|\d{6}|\d{9}|\d{12})?\s*"
_ZONED = r"\d:?\d\d[:.\d]*( [AP]M)? ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)$"
_EITHER_WAY = re.compile(r"^\d\d?([-/])\d\d?\1")
_PARTS = [
    (r"\d\d?:\d\d", "%H:%M"),
    (r"(?<=%M):\d\d", ":%S"),
    (r"(?<=%S)([.,])\d+", r"\1%f"),
    (r"[AP]M\b", "%p"),
    (r"(%[MSfp] ?)(Z|[-+]\d\d:?\d\d)$", r"\1%z"),
    (r"^\d{4}([-/.]?)\d\d?\1\d\d?", r"%Y\1%m\1%d"),
    (r"^\d\d?\.\d\d?\.", "%d.%m."),  # Between points the day always comes first.
    (r"^(MON|TUE|WED|THU|FRI|SAT|SUN)\b", "%a"),
    (r"\b(JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)\b", "%b"),
    (r"\b(JANU|FEBRU|MARC|APRI|JUNE|JULY|AUGU|SEPTE|OCTO|NOVE|DECE)[A-Z]*", "%B"),
    (r"\b\d\d?(?=[- ]%[bB])|(?<=%[bB] )\d\d?\b", "%d"),
    (r"\b\d{4}\b", "%Y"),
    (r"\b\d\d\b", "%y"),
]
_KNOWN = r"%\w|T(?=%)|UTC$|GMT$"
_MOST_SPELLINGS = 8
_SLICE = 250_000
_HELP = "give --time-format: s, ms, us, ns, excel, or a pattern such as '%d/%m/%Y %H:%M:%S'"


def read_times(table: Table, column: str, format: str | None, zone: str | None) -> Array:
    """`zone` is that of the times which name none."""
    cells = table.cells(column)
    if format in _MICROSECONDS or (format is None and _are_numbers(cells)):
        return _from_numbers(table, column, format, zone)
    text = cells.astype("str").fillna("").str.strip().str.upper()
    clock = _parsed(text, format) if format else _guessed(table, column, text)
    table.refuse(column, np.isnat(clock), f"which is no time; {_HELP}")
    zoned = pyarrow.compute.match_substring_regex(pa.array(text), _ZONED)
    return _in_utc(table, column, clock, ~zoned.to_numpy(zero_copy_only=False), zone)


def _are_numbers(cells: "pd.Series[str]") -> bool:
    head = cells.iloc[:100].astype("str")
    numeric = any(are_numbers(head.iloc[:1], decimal).all() for decimal in ".,")
    return numeric and not head.str.fullmatch(_COMPACT).all()


def _from_numbers(table: Table, column: str, unit: str | None, zone: str | None) -> Array:
    numbers = table.numbers(column)
    table.refuse(column, ~np.isfinite(numbers), "but every trade needs a time")
    if unit is None:
        if _EXCEL_DAYS[0] <= numbers.min() and numbers.max() <= _EXCEL_DAYS[1]:
            raise table.bad_cell(column, 0, f"which may be seconds or a spreadsheet's day; {_HELP}")
        # Since 1973, each unit's numbers have had a size of their own.
        sizes = np.searchsorted([1e11, 1e14, 1e17], np.abs(numbers), side="right")
        numbers = numbers * np.array([_MICROSECONDS[u] for u in ("s", "ms", "us", "ns")])[sizes]
    elif unit == "excel":  # Its days hold no more than milliseconds.
        numbers = ((numbers - _EXCEL_1970) * _MICROSECONDS[unit]).round(-3)
    else:
        numbers = numbers * _MICROSECONDS[unit]
    table.refuse(column, np.abs(numbers) > 2.5e17, f"which is no time; {_HELP}")
    clock = numbers.round().astype(np.int64).view("datetime64[us]")
    return _in_utc(table, column, clock, np.full(len(clock), unit == "excel"), zone)


def _guessed(table: Table, column: str, text: "pd.Series[str]") -> Array:
    """One order of day and month must fit the whole column."""
    clock, hinges = _parsed_by_example(text, day_first=False)
    if not hinges:
        return clock
    other, _ = _parsed_by_example(text, day_first=True)
    if (unread := np.isnat(clock).sum()) != (other_unread := np.isnat(other).sum()):
        return clock if unread < other_unread else other
    if not unread:
        table.refuse(column, clock != other, f"whose day and month could be swapped; {_HELP}")
    return clock


def _parsed_by_example(text: "pd.Series[str]", *, day_first: bool) -> tuple[Array, bool]:
    """Also says whether the result hinges on `day_first`."""
    clock, hinges = np.full(len(text), "NaT", "datetime64[us]"), False
    for _ in range(_MOST_SPELLINGS):
        if not (unread := np.isnat(clock)).any():
            break
        example = text.iloc[int(unread.argmax())]
        pattern, hinges = _pattern(example, day_first), hinges or bool(_EITHER_WAY.match(example))
        clock[unread] = _parsed(text if unread.all() else text[unread], pattern)
        if np.isnat(clock[unread.argmax()]):
            break
    return clock, hinges


def _pattern(example: str, day_first: bool) -> str:
    """pandas has a guesser, but it knows neither two-digit years nor 12:30 AM."""
    if re.fullmatch(_COMPACT, example):
        return "%Y%m%d%H%M%S%f"[: len(example) - 2]
    if re.fullmatch(r"\d{4}-\d\d-\d\d([ T][\d:.]+ ?(Z|[-+][\d:]+)?)?", example):
        return "ISO8601"  # Which pandas reads far faster than any pattern.
    order = ("%d", "%m") if day_first else ("%m", "%d")
    pattern = _EITHER_WAY.sub(r"\1".join(order) + r"\1", example)
    for part, directive in _PARTS:
        pattern = re.sub(part, directive, pattern, count=1)
    # A word that is left over may be a zone, and such names as CST are ambiguous.
    if "%d" not in pattern or "%" in example or re.search(r"\w", re.sub(_KNOWN, "", pattern)):
        return "ISO8601"  # Which does not fit it either.
    return pattern.replace("%H", "%I") if "%p" in pattern else pattern


def _parsed(text: "pd.Series[str]", pattern: str) -> Array:
    """NaT where a cell does not fit. Times without a zone are read as if in UTC."""
    try:
        slices = [
            pd.to_datetime(text.iloc[at : at + _SLICE], format=pattern, utc=True, errors="coerce")
            .dt.tz_localize(None)
            .dt.round("us")
            .to_numpy("datetime64[us]")
            for at in range(0, len(text), _SLICE)
        ]
    except (ValueError, re.error) as error:
        raise InputError(f"{pattern!r} is no time format ({error}); {_HELP}") from None
    return np.concatenate(slices)


def _in_utc(table: Table, column: str, clock: Array, local: Array, zone: str | None) -> Array:
    if zone is None:
        if not local.all():
            table.refuse(column, local, "which unlike other rows has no zone; give --timezone")
        return clock.view(np.int64)
    try:
        moved = pd.DatetimeIndex(clock[local]).tz_localize(ZoneInfo(zone), "NaT", "NaT")
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"{zone!r} is no time zone; write it as Europe/Berlin") from None
    clock[local] = moved.tz_convert(None).to_numpy()
    problem = f"which clocks in {zone} skipped or showed twice; export times with their offsets"
    table.refuse(column, np.isnat(clock), problem)
    return clock.view(np.int64)
