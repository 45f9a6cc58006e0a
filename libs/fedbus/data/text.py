"""Tables in text, with any delimiter. Cells stay text until a column is asked for."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from fedbus.data.cells import fold
from fedbus.data.formats import TableFormat
from fedbus.data.limits import MAX_LINE, check_columns
from fedbus.data.table import Table
from fedbus.errors import InputError
from fedbus.tensors import Array

Record = tuple[int, list[str]]  # A line number, and the cells that start there.

HEAD_LINES = 200
_BLOCK_CHARACTERS = 8 << 20
_DELIMITERS = ";,\t|"  # In a tie the semicolon wins, since its files have commas in numbers.
_QUOTED = r'"(?:[^"]++|"")*+"'


def text_chunks(
    name: str, file: TextIO, format: TableFormat, *, is_stored: bool = False
) -> Iterator[Table]:
    head_text = "".join(islice(_bounded_lines(name, file), HEAD_LINES))
    lines = re.sub(_QUOTED, "x", head_text).split("\n")
    score = partial(_count_agreeing_lines, lines)
    detected = max(_DELIMITERS, key=score) if any(map(score, _DELIMITERS)) else ","
    delimiter = format.delimiter or detected
    if (
        is_stored
        and score(detected) > score(delimiter)
        and any(detected in line and delimiter not in line for line in lines)
    ):
        raise InputError(
            f"the stored format has the delimiter {delimiter!r}, but {name} seems to have "
            f"{detected!r}; give --delimiter"
        )
    reader = _Reader(name, file, delimiter)
    frames = reader.read_block(head_text)
    while sum(map(len, frames)) < 2 and (text := reader.read_text(MAX_LINE)) is not None:
        frames += reader.read_block(text)  # The head ended inside a quoted cell.
    head = sorted(
        record for f in frames for record in zip(f.index, f.to_numpy().tolist(), strict=True)
    )
    start = header_position(head)
    if start + 1 >= len(head):
        raise InputError(f"{name} has no rows")
    header_line, header = head[start][0], [cell.strip() for cell in head[start][1]]
    check_columns(name, width := len(header))
    format = format.model_copy(update={"delimiter": delimiter})
    # pandas pays for each column of each block, so a wide table takes larger blocks.
    texts = iter(lambda: reader.read_text(_BLOCK_CHARACTERS * (1 + width // 128)), None)
    blocks = (reader.read_block(text, width) for text in texts)
    first = [frame[frame.index > header_line] for frame in frames] + next(blocks, [])
    for block in chain([first], blocks):
        if fitted := [_fit_width(name, frame, width) for frame in block if len(frame)]:
            frame = pd.concat(fitted).sort_index().set_axis(header, axis=1)
            yield Table(name, frame.rename_axis("line"), format)


class _Reader:
    """A file's records as rows of text, each under the number of the line that it starts on."""

    def __init__(self, name: str, file: TextIO, delimiter: str) -> None:
        self._name, self._file, self._delimiter = name, file, delimiter
        self._line, self._unparsed = 1, ""
        mark = re.escape(delimiter)
        field = rf'(?: *+{_QUOTED}|(?! *")[^{mark}\n]*+)'
        # Arrow accepts a quote that is never closed, which would swallow the rows below it.
        self._complete = re.compile(rf'(?:[^"\n]*+\n|(?:{field}{mark})*+{field}\n)*+')
        self._padded_quote = re.compile(rf"(?<![^{mark}\n]) *+({_QUOTED})")

    def read_text(self, size: int) -> str | None:
        """Whole lines, or None at the end of the file."""
        text = self._file.read(size) + next(_bounded_lines(self._name, self._file), "")
        if self._unparsed and (not text or len(self._unparsed) > MAX_LINE):
            raise InputError(
                f"{self._name}, line {self._line}, is not valid CSV: a quote is not closed at the "
                "end of its cell"
            )
        return text or None

    def read_block(self, text: str, width: int = 1) -> list[pd.DataFrame]:
        """The complete records that are not blank, in one frame for each number of cells."""
        text = self._unparsed + text.removesuffix("\n") + "\n"
        match = self._complete.match(text) if '"' in text else None
        end = match.end() if match else len(text)
        text, self._unparsed = text[:end], text[end:]
        first_line, line_count = self._line, text.count("\n")
        self._line += line_count
        if not text.strip():
            return []
        text = self._padded_quote.sub(r"\1", text) if ' "' in text else text
        frame, others = self._parse(text, width)
        spans = np.ones(len(frame) + len(others), int)  # Of each record, in lines.
        positions = np.delete(np.arange(len(spans)), [row.number - 1 for row in others])
        by_width = defaultdict[int, list[Any]](list)
        for row in others:
            spans[row.number - 1] += row.text.count("\n")
            by_width[row.actual_columns].append(row)
        if spans.sum() < line_count:
            spans[positions] += sum(cells.str.count("\n").to_numpy() for _, cells in frame.items())
        lines = first_line + spans.cumsum() - spans
        frames = [frame.set_axis(lines[positions])]
        for count, rows in by_width.items():
            check_columns(self._name, count)
            frame, _ = self._parse("".join(f"{row.text}\n" for row in rows), count)
            frames.append(frame.set_axis(lines[[row.number - 1 for row in rows]]))
        return [frame[_find_filled(frame)] for frame in frames]

    def _parse(self, text: str, width: int) -> tuple[pd.DataFrame, list[Any]]:
        """The records of `width` cells, and Arrow's description of each other one."""
        types, others = {str(column): pa.large_string() for column in range(width)}, list[Any]()
        data = text.encode()
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            # In one piece, or a wide table's columns would be in very many short ones.
            pyarrow.csv.ReadOptions(
                column_names=list(types), block_size=len(data) + 1, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=lambda row: others.append(row) or "skip",  # type: ignore[func-returns-value]
            ),
            pyarrow.csv.ConvertOptions(column_types=types),
        )
        return table.to_pandas(), others


def _find_filled(frame: pd.DataFrame) -> Array:
    blank = np.ones(len(frame), bool)
    for _, cells in frame.items():
        blank[blank] = (cells if blank.all() else cells[blank]).str.strip() == ""
        if not blank.any():
            break
    return ~blank


def _fit_width(name: str, frame: pd.DataFrame, width: int) -> pd.DataFrame:
    """Empty cells past the header's are dropped."""
    count = len(frame.columns)
    if (bad := _find_filled(frame.iloc[:, width:]) | (count < width)).any():
        line = frame.index[int(bad.argmax())]
        raise InputError(f"{name}, line {line}: {count} cells, but the header has {width}")
    return frame.iloc[:, :width]


def _bounded_lines(name: str, file: TextIO) -> Iterator[str]:
    while line := file.readline(MAX_LINE + 1):
        if len(line) > MAX_LINE:
            raise InputError(f"{name} has a line of over {MAX_LINE:,} characters, the limit")
        yield line


def _count_agreeing_lines(lines: Sequence[str], delimiter: str) -> int:
    """How many of the lines it cuts into one and the same number of cells."""
    variants = lines, [line.rstrip(delimiter) for line in lines]  # Empty last cells may be extra.
    counts = (Counter(filter(None, (line.count(delimiter) for line in own))) for own in variants)
    return max((count for own in counts for count in own.values()), default=0)


def header_position(head: Sequence[Record]) -> int:
    """Titles and notes above a table name few of its columns; the header names most."""
    if not head:
        return 0
    used = Counter(len("".join("x" if c.strip() else " " for c in r).rstrip()) for _, r in head)
    width = used.most_common(1)[0][0]
    names = (len({fold(cell) for cell in cells} - {""}) for _, cells in head)
    return next((row for row, count in enumerate(names) if count > width / 2), 0)
