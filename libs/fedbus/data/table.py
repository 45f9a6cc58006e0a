"""A table whose columns are found by name, and whose cells are read as numbers or words."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fedbus.data.cells import FLAGS, as_id, as_numbers, as_words, fold
from fedbus.data.decimals import choose_mark, classify_cells, find_shown_marks
from fedbus.data.formats import Mark, TableFormat
from fedbus.errors import InputError, listed
from fedbus.tensors import Array

_DECIMAL_HELP = "save the file with one decimal mark and no grouping, or give --decimal"
_AMBIGUOUS = f"whose mark may be decimal or group thousands; {_DECIMAL_HELP}"


@dataclass(frozen=True)
class Table:
    name: str
    frame: pd.DataFrame  # A file's rows are indexed by their line in it.
    format: TableFormat = field(default_factory=TableFormat)
    earlier_marks: frozenset[Mark] = frozenset()  # That the file showed above these rows.
    whole: "Table | None" = None  # What these rows were taken from. It chooses the decimal marks.
    # A member's table never raises for a cell, or the operator could ask about rows for free.
    # A bad cell is then missing, and is described here.
    problems: dict[str, None] | None = None

    def __len__(self) -> int:
        return len(self.frame)

    @cached_property
    def _positions(self) -> dict[str, int]:
        names = [fold(name) for name in self.frame.columns]
        if twice := [name for name, count in Counter(names).items() if name and count > 1]:
            raise InputError(f"{self.name} has more than one column named {listed(twice)}")
        return {name: position for position, name in enumerate(names) if name}

    def has(self, column: str) -> bool:
        return fold(column) in self._positions

    def require(self, columns: Iterable[str]) -> None:
        if missing := [column for column in columns if not self.has(column)]:
            raise InputError(
                f"{self.name} has no column {listed(missing, 5)}; "
                f"it has {listed(self.frame.columns, 8)}"
            )

    def cells(self, column: str) -> "pd.Series[str]":
        self.require([column])
        return self.frame.iloc[:, self._positions[fold(column)]]

    def take(self, rows: Array, name: str | None = None) -> "Table":
        frame, whole = self.frame.iloc[rows], self if self.whole is None else self.whole
        return replace(self, name=name or self.name, frame=frame, whole=whole)

    def words(self, column: str) -> Array:
        codes, words = self.coded_words(column)
        every: Array = words[codes]
        return every

    def coded_words(self, column: str, literals: Collection[str] = ()) -> tuple[Array, Array]:
        """Each cell's place among a few words, where work on every cell would be slow.

        `literals` are the spellings that must not be taken for an empty cell.
        """
        codes, distinct = pd.factorize(self.cells(column))
        words = as_words(pd.Series(distinct), self._get_decimal(column))
        for index in np.flatnonzero(words == "").tolist() if literals else ():
            words[index] = fold(distinct[index]) if fold(distinct[index]) in literals else ""
        return codes, np.array([*words, ""], object)

    def numbers(self, column: str) -> Array:
        numbers, unread = self.numbers_or_not(column)
        remedy = "; correct it, or leave it empty" if self.problems is None else ""
        self.refuse(column, unread, f"which cannot be read as a number{remedy}")
        return numbers

    def numbers_or_not(self, column: str) -> tuple[Array, Array]:
        """Also flags the cells that are no number. A column of yes and no gives 1 and 0."""
        cells, decimal = self.cells(column), self._get_decimal(column)
        numbers, unread = as_numbers(cells, decimal or ".")
        if decimal is None and (ambiguous := classify_cells(cells)[1]).any():
            self.refuse(column, ambiguous, _AMBIGUOUS)
            numbers = np.where(ambiguous, np.nan, numbers)
        if unread.any():
            codes, words = self.coded_words(column)
            if self.problems is not None or set(words) <= {"", *FLAGS}:
                flags = np.array([FLAGS.get(word, np.nan) for word in words])[codes]
                return np.where(unread, flags, numbers), unread & np.isnan(flags)
        return numbers, unread

    def settle_format(self) -> TableFormat:
        """With the mark of each column. It raises where one more row could still change that."""
        decimals = {}
        for column in self._positions:
            if decimal := self._get_decimal(column):
                decimals[column] = decimal
                continue
            plain, ambiguous = classify_cells(self.cells(column))
            rarer = min(plain.values(), key=lambda flags: flags.sum() or math.inf)
            if plain["."].any() and plain[","].any() and not ambiguous.any():
                self.refuse(column, rarer, f"unlike its other numbers; {_DECIMAL_HELP}")
            elif rarer.any():
                self.refuse(column, rarer, f"so its other numbers are ambiguous; {_DECIMAL_HELP}")
            self.refuse(column, ambiguous, _AMBIGUOUS)
        return self.format.model_copy(update={"decimals": self.format.decimals | decimals})

    @cached_property
    def shown_marks(self) -> frozenset[Mark]:
        usual = frozenset[Mark](filter(None, [self._get_usual_mark()]))
        return find_shown_marks(self.frame, self.earlier_marks | usual, by_grouping=not usual)

    @cached_property
    def _decimals(self) -> dict[str, Mark | None]:
        return dict(self.format.decimals)

    def _get_decimal(self, column: str) -> Mark | None:
        if self.whole is not None:
            return self.whole._get_decimal(column)
        if self.format.decimal or pd.api.types.is_numeric_dtype(self.cells(column)):
            return self.format.decimal or "."
        if (key := fold(column)) not in self._decimals:
            usual = self._get_usual_mark()
            self._decimals[key] = choose_mark(self.cells(column), self.shown_marks, usual)
        return self._decimals[key]

    def _get_usual_mark(self) -> Mark | None:
        return "." if self.format.delimiter in (None, ",") else None

    def ids(self, *columns: str) -> "tuple[list[Array], pd.Series[str]]":
        """Each cell's place among the columns' identifiers, and those with a spelling of each."""
        codes, spellings = [], []
        for column in columns:
            own, written = pd.factorize(self.cells(column), use_na_sentinel=False)
            ids = np.array([*map(as_id, written.tolist())], dtype=object)
            self.refuse(column, (ids == "")[own], "but every row needs an identifier")
            rounded = "which has lost digits, as in a spreadsheet; export it as text"
            self.refuse(column, pd.isna(ids)[own], rounded)
            codes.append(own.astype(np.int32))
            spellings.append(pd.Series(written.astype("str").str.strip(), ids))
        every = pd.concat(spellings).sort_values()  # So that the rows' order does not choose one.
        distinct = every[~every.index.duplicated()].sort_index()
        places = (distinct.index.get_indexer(own.index).astype(np.int32) for own in spellings)
        return [place[own] for place, own in zip(places, codes, strict=True)], distinct

    def refuse(self, column: str, bad: Array, problem: str) -> None:
        """Raises, naming the first of the bad rows. A member's table only notes them."""
        if not bad.any():
            return
        error = self.bad_cell(column, int(bad.argmax()), problem)
        if self.problems is None:
            raise error
        self.problems[f"{error}. Such cells count as empty: there are {bad.sum():,}."] = None

    def place(self, row: int | np.integer) -> str:
        return f"{self.frame.index.name or 'row'} {self.frame.index[int(row)]}"

    def bad_cell(self, column: str, row: int | np.integer, problem: str) -> InputError:
        cell = self.cells(column).iloc[int(row)]
        shown = (
            f"{cell:.15g}".replace("nan", "") if isinstance(cell, float) else str(cell).strip()[:60]
        )
        return InputError(
            f"{self.name}, {self.place(row)}: column {column!r} holds {shown!r}, {problem}"
        )
