"""The plan's columns: learned from the public rows alone, and applied to everyone's by name."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from fedbus.data.cells import are_numbers, as_words, fold
from fedbus.data.limits import MAX_WIDTH, check_columns, check_memory
from fedbus.data.table import Table
from fedbus.errors import InputError, listed
from fedbus.tensors import Array
from fedbus_schemas.plan import MAX_COLUMNS, Column

MAX_CATEGORIES = 32
VERSION_COLUMN = "feature_version"  # In a table from `fedbus features`.
_MOST = 0.9  # Of a column's filled cells, which then decide its type.
_DIGITS_AND_MARKS = re.compile(r"(?!\d+(\.\d+){2,}$)[-+(]?[\d., ]+[-)]?")  # Not 10.0.0.1.
_WITH_UNIT = re.compile(r"[-+]?[$€£¥] ?[-\d., ]+|[-+\d., ]+[%$€£¥]")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"([a-z]+,? )?(\d{4}([-/.])\d\d?\3\d\d?|\d\d?([-/.])(\d\d?|[^\W\d]{3})\4(\d{4}|\d\d)"
    rf"|(\d\d?(st|nd|rd|th|\.)? {_MONTH}|{_MONTH} \d\d?(st|nd|rd|th)?),? \d{{4}})($|[ t,])"
)
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|unnamed: 0(\.\d+)?")
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*|#")
_ID_WORDS = {"id", "index", "idx", "row", "rowid", "rownum", "unnamed", "key", "serial", "#"}
_FEWEST_IDS = 15
_LARGEST = float(np.finfo(np.float32).max)  # XGBoost takes no more.
_VALUES_AT_ONCE = 16

_DATES = "it holds dates, which new rows will not share; use an age or a duration"
_COUNTER = "it is a row number or an identifier, which can give the label away"


def infer_columns(public: Table, leave_out: Collection[str]) -> tuple[list[Column], dict[str, str]]:
    """The columns to train on, and why each of the others is left out."""
    check_columns(public.name, len(public.frame.columns))
    unwanted = {fold(name) for name in leave_out}
    if public.has(VERSION_COLUMN):
        unwanted |= {VERSION_COLUMN, "account"}
    # By name, so that the order of a file's columns changes nothing.
    names = sorted((str(name).strip() for name in public.frame.columns if fold(name)), key=fold)
    found = {name: _column(public, name) for name in names if fold(name) not in unwanted}
    columns = [column for column in found.values() if isinstance(column, Column)]
    unused = {name: why for name, why in found.items() if isinstance(why, str)}
    nameless = public.frame.loc[:, [not fold(name) for name in public.frame.columns]]
    if (nameless != "").to_numpy().any():
        unused[""] = "it has no name, as with a row number"
    if not columns:
        raise InputError(f"{public.name} has no column that a model could use")
    if width(columns) > MAX_WIDTH:
        raise InputError(
            f"{public.name} has {width(columns):,} numeric columns and categories, and the limit "
            f"is {MAX_WIDTH:,}; drop some text columns"
        )
    return columns, unused


def feature_version(public: Table) -> int | None:
    if not public.has(VERSION_COLUMN):
        return None
    versions = public.numbers(VERSION_COLUMN)
    public.refuse(VERSION_COLUMN, ~(versions >= 1) | (versions > 1e6), "which is no version")
    return int(versions[0])


def encode(
    table: Table, columns: Sequence[Column], version: int | None = None, chosen: Array | None = None
) -> Array:
    """Numbers as they are, with NaN where empty, and text as one 0 or 1 for each category."""
    table.require(column.name for column in columns)
    match_version(table, version)
    count = len(table) if chosen is None else int(chosen.sum())
    check_memory(table.name, 8 * count * width(columns))
    encoded, parts, start = np.empty((count, width(columns))), list[Array](), 0
    for place, column in enumerate(columns, 1):
        parts += [part if chosen is None else part[chosen] for part in _values(table, column)]
        # A few at a time: one by one is slow in a matrix of rows, and all at once is a second copy.
        if len(parts) >= _VALUES_AT_ONCE or place == len(columns):
            encoded[:, start : start + len(parts)] = np.stack(parts).T
            parts, start = [], start + len(parts)
    return encoded


def match_version(table: Table, version: int | None) -> Array:
    """Flags the rows whose features are of the version that the plan pins."""
    if not (version and table.has(VERSION_COLUMN)):
        return np.ones(len(table), bool)
    matches: Array = table.numbers(VERSION_COLUMN) == version
    problem = f"but the plan pins version {version}; run `fedbus features` from that release"
    table.refuse(VERSION_COLUMN, ~matches, problem)
    return matches


def strangers(table: Table, columns: Sequence[Column]) -> Iterator[str]:
    """A sentence for each text column that seems to spell its categories another way."""
    for column in columns:
        if column.categories is None:
            continue
        counts = _counted(table, column.name)
        filled, known = counts.total(), sum(counts.pop(word, 0) for word in _categories(column))
        # With as many as it may have, the plan itself leaves the rarer ones out.
        if counts and (not known or (known < filled / 2 and width([column]) < MAX_CATEGORIES)):
            yield (
                f"In {table.name}, column {column.name!r} mostly holds values that the model does "
                f"not know, such as {counts.most_common(1)[0][0][:60]!r}; it knows "
                f"{listed(column.categories, 5)}."
            )


def width(columns: Sequence[Column]) -> int:
    return sum(1 if column.categories is None else len(column.categories) for column in columns)


def sources(columns: Sequence[Column]) -> Array:
    """For each encoded value, the position of the column that it came from."""
    return np.repeat(np.arange(len(columns)), [width([column]) for column in columns])


def _values(table: Table, column: Column) -> list[Array]:
    if column.categories is None:
        return [table.numbers(column.name).clip(-_LARGEST, _LARGEST)]
    codes, words = table.coded_words(column.name)
    return [((words == category) & (words != ""))[codes] for category in _categories(column)]


@lru_cache(MAX_COLUMNS)
def _categories(column: Column) -> tuple[str, ...]:
    categories = pd.Series(column.categories or (), dtype="str")
    return tuple(as_words(categories, None))  # A plan is edited.


def _counted(table: Table, column: str) -> Counter[str]:
    return Counter(filter(None, table.words(column)))


def _column(public: Table, name: str) -> Column | str:
    """Or why there is none."""
    if _PANDAS_INDEX.fullmatch(fold(name)):
        return _COUNTER
    numbers, unread = public.numbers_or_not(name)
    if unread.any() and (text := _text_column(name, _counted(public, name))):
        return text
    known = numbers[~np.isnan(numbers)]
    if not (len(known) or unread.any()):
        return "it is empty in the public rows"
    if len(known) and (known >= 0).all() and (known == known.round()).all():
        if _are_days(known):
            return _DATES
        if _counts_rows(public, name, numbers):
            return _COUNTER
    return Column(name=name)


def _text_column(name: str, counts: Counter[str]) -> Column | str | None:
    """None if it is numeric after all."""

    def mostly(test: Callable[[str], object]) -> bool:
        return sum(count for word, count in counts.items() if test(word)) >= _MOST * counts.total()

    if mostly(_DATE.match):
        return _DATES
    # A number that cannot be read, such as 1,2,3, must be an error later, not a category.
    is_number = dict(zip(counts, are_numbers(counts), strict=True))
    if mostly(lambda word: is_number[word] or _DIGITS_AND_MARKS.fullmatch(word)):
        return None
    if len(counts) > MAX_CATEGORIES and mostly(_WITH_UNIT.fullmatch):
        return f"its numbers carry a unit, as in {next(iter(counts))!r}; save them without it"
    if len(counts) > max(MAX_CATEGORIES, counts.total() / 2):
        return "its text seldom repeats, as with an identifier"
    common = sorted(counts, key=lambda word: (-counts[word], word))[:MAX_CATEGORIES]
    return Column(name=name, categories=tuple(sorted(common)))


def _are_days(whole: Array) -> bool:
    """Such as 20260131."""
    if whole.min() < 1900_00_00 or whole.max() > 2100_00_00:
        return False
    text = whole.astype(int).astype(str)
    return bool(pd.to_datetime(text, format="%Y%m%d", errors="coerce").notna().all())


def _counts_rows(public: Table, name: str, whole: Array) -> bool:
    """They seldom repeat, and are named as an id is, or only ever rise."""
    if pd.Series(whole).nunique() <= max(len(public) / 2, _FEWEST_IDS):
        return False
    if _ID_WORDS & {word.casefold() for word in _WORDS.findall(name)[-2:]}:
        return True
    return bool((np.diff(whole[np.argsort(public.frame.index, kind="stable")]) > 0).all())
