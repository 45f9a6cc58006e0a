"""A Parquet file's table. A pandas index in it is a column like any other."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa

from fedbus.data.formats import TableFormat
from fedbus.data.limits import check_columns
from fedbus.data.table import Table
from fedbus.errors import InputError

_ROWS_AT_ONCE = 16_384
# Or one empty cell would turn long identifiers into floats, which round them.
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def parquet_chunks(path: Path, format: TableFormat) -> Iterator[tuple[Table, float]]:
    """Each with the share of the rows that has then been read."""
    from pyarrow.parquet import ParquetFile

    with path.open("rb") as file:
        saved = ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
        rows, names = saved.metadata.num_rows, saved.schema_arrow.names
        if not (rows and names):
            raise InputError(f"{path} has no rows")
        check_columns(str(path), len(names))
        done = 0
        for batch in saved.iter_batches(_ROWS_AT_ONCE):
            plain = pa.table([*map(_plain, batch.columns)], names)
            frame = plain.to_pandas(types_mapper=_NULLABLE.get)
            frame.index += done + 1
            done += len(frame)
            yield Table(str(path), frame, format), done / rows


def _plain(cells: "pa.Array") -> "pa.Array":
    """As text, where pandas would make a Python object of each cell."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_decimal(cells.type):
        return cells.cast(pa.string())
    if cells.type in (pa.binary(), pa.large_binary()) or pa.types.is_nested(cells.type):
        return pa.array([_text(cell) for cell in cells.to_pylist()], pa.string())
    return cells


def _text(cell: object) -> str:
    if isinstance(cell, bytes):  # As Hive and Impala save text.
        return cell.decode(errors="backslashreplace")
    return "" if cell is None else str(cell)
