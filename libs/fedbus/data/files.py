"""The one reader of users' tables, whatever they were saved as."""

import codecs
import gzip
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from io import BufferedReader, FileIO, TextIOWrapper
from itertools import filterfalse
from os import PathLike
from pathlib import Path

import pandas as pd
import pyarrow as pa

from fedbus.data.cells import fold
from fedbus.data.decimals import find_shown_marks
from fedbus.data.formats import Mark, TableFile, TableFormat
from fedbus.data.images import Part, read_images
from fedbus.data.limits import check_memory
from fedbus.data.parquet import parquet_chunks
from fedbus.data.table import Table
from fedbus.data.text import HEAD_LINES, text_chunks
from fedbus.data.workbooks import read_workbook
from fedbus.errors import InputError

Source = str | PathLike[str] | pd.DataFrame

_SAMPLE_BYTES = 4 << 20
_BYTES_TO_JUDGE_BY = 64 << 20
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_BINARY_SUFFIXES = (".npz", ".parquet", ".pq", ".xlsx", ".xlsm")
_MIXED_ENCODINGS = "is not text in one encoding; save it as CSV in UTF-8, or give --encoding"
_TOTALS = {"total", "totals", "grand total"}


def read_table(
    source: Source | Table,
    name: str = "the data frame",
    narrow: Callable[[Table], Table] = lambda table: table,
    part: Part = "train",
    stored: TableFormat | None = None,
) -> Table:
    """`narrow` drops columns from each piece of a file, so that they never take up memory.

    `stored` is how the source was read before. Each part holds unless the source states it.
    """
    if isinstance(source, Table):
        return narrow(source)
    if isinstance(source, pd.DataFrame):
        return narrow(
            Table(name, source, stored if stored and not stored.suffix else TableFormat())
        )
    chunks, held = [], 0
    for whole, progress in _chunks(source, part, stored):
        chunks.append(chunk := narrow(whole))
        held += int(chunk.frame.memory_usage().sum())
        # Judged by its start, so that a file which is too large is refused at once.
        check_memory(chunk.name, held / progress if held > _BYTES_TO_JUDGE_BY else held)
    table = replace(chunks[0], frame=pd.concat([chunk.frame for chunk in chunks]))
    _refuse_totals(table)
    return table


def read_chunks(path: str | PathLike[str], part: Part = "test") -> Iterator[Table]:
    """`part` chooses among the images of an .npz file that has both."""
    return (chunk for chunk, _ in _chunks(path, part, None))


def name_of(path: Path) -> str:
    """Without the endings that say how it was saved."""
    return (path.with_suffix("") if path.suffix.lower() == ".gz" else path).stem


def _chunks(
    source: str | PathLike[str], part: Part, stored: TableFormat | None
) -> Iterator[tuple[Table, float]]:
    """Each with the share of the file that has then been read."""
    path = Path(source)
    suffix = path.suffix.lower() if path.suffix.lower() in _BINARY_SUFFIXES else ".csv"
    stated = source.get_format() if isinstance(source, TableFile) else TableFormat()
    stated = stated.model_copy(update={"suffix": suffix})
    format = stated.inherit(stored)
    if suffix != ".csv":  # Only text has a delimiter, which says what decimal mark is usual.
        format = format.model_copy(update={"delimiter": None})
    marks = frozenset[Mark]()
    for table, progress in _read_file(path, part, format, stated):
        yield replace(table, earlier_marks=marks), progress
        marks = marks or find_shown_marks(table.frame[:HEAD_LINES], marks, by_grouping=False)


def _read_file(
    path: Path, part: Part, format: TableFormat, stated: TableFormat
) -> Iterator[tuple[Table, float]]:
    try:
        match path.suffix.lower():
            case ".npz":
                yield read_images(path, part, format), 1
            case ".parquet" | ".pq":
                yield from parquet_chunks(path, format)
            case ".xlsx" | ".xlsm":
                yield read_workbook(path, format), 1
            case ".xls" | ".xlsb" | ".ods" | ".numbers" | ".zip":
                raise InputError(f"cannot read {path}; save its table as CSV, .xlsx or Parquet")
            case _:
                yield from _text(path, format, stated)
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        raise InputError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from error


def _refuse_totals(table: Table) -> None:
    """A spreadsheet's last row may sum the others, and would be trained on as one of them."""
    if not table.frame.size or fold((first := table.frame.iloc[:, 0]).iloc[-1]) not in _TOTALS:
        return
    if (first == first.iloc[-1]).sum() == 1:  # Otherwise it is one of the column's own words.
        place = table.place(len(table) - 1)
        raise InputError(f"{table.name}, {place}, seems to hold totals; delete that row")


def _text(path: Path, format: TableFormat, stated: TableFormat) -> Iterator[tuple[Table, float]]:
    is_encoding_stored = format.encoding != stated.encoding
    is_delimiter_stored = format.delimiter != stated.delimiter
    with FileIO(path) as saved:
        size = path.stat().st_size if saved.seekable() else 0  # A pipe has none.
        packed = path.suffix.lower() == ".gz"
        file = BufferedReader(gzip.GzipFile(fileobj=saved) if packed else saved, _SAMPLE_BYTES)
        encoding = format.encoding or _detect_encoding(path, file.peek())
        format = format.model_copy(update={"encoding": encoding})
        if is_encoding_stored:
            _check_stored_encoding(path, file.peek(), encoding)
        try:
            # Under a stored encoding, a bad byte spoils its own cell and nothing else.
            with TextIOWrapper(
                file, encoding, "replace" if is_encoding_stored else "strict"
            ) as text:
                for chunk in text_chunks(str(path), text, format, is_stored=is_delimiter_stored):
                    yield chunk, saved.tell() / size if size else 1
        except UnicodeError as error:
            raise InputError(f"{path} {_MIXED_ENCODINGS}") from error


def _detect_encoding(path: Path, sample: bytes) -> str:
    import chardet

    encoding = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)
    name = codecs.lookup(encoding["encoding"] or "utf-8").name
    # One line of Windows-1252 must not change how all the lines of UTF-8 are read.
    if name == "cp1252" and any(_flag_utf8_lines(sample)):
        raise InputError(f"{path} {_MIXED_ENCODINGS}")
    return "utf-8-sig" if name in ("ascii", "utf-8") else name


def _check_stored_encoding(path: Path, sample: bytes, encoding: str) -> None:
    """Most lines must disagree with it, so that one row cannot cause the refusal."""
    name = codecs.lookup(encoding).name
    flags = [] if name.startswith(("utf-16", "utf-32")) else _flag_utf8_lines(sample)
    if flags.count(not name.startswith("utf-8")) > max(len(flags) / 2, 1):
        raise InputError(
            f"the stored format has the encoding {encoding}, but {path} has another; "
            "give --encoding"
        )


def _flag_utf8_lines(sample: bytes) -> list[bool]:
    """For each line that is not ASCII, whether it is valid UTF-8."""
    lines = filterfalse(bytes.isascii, sample.splitlines())
    return [line.decode(errors="ignore").encode() == line for line in lines]
