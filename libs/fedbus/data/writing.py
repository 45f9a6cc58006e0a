"""CSV for people and programs to read. Users' text stays text in a spreadsheet."""

from collections.abc import Iterable
from typing import TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute

# What a spreadsheet would run as a formula. A signed number is only a number.
_FORMULA = r"\s*[=+\-@]"
_NUMBER = r"[-+][\d.,]+([eE][-+]?\d+)?"
_ROWS_AT_ONCE = 50_000


def write_csv(frames: Iterable[pd.DataFrame], file: TextIO) -> None:
    """One table, from its pieces in order."""
    for number, frame in enumerate(frames):
        if number == 0:
            print(*_cells(pd.Series(frame.columns, dtype="str")).to_pylist(), sep=",", file=file)
        for start in range(0, len(frame), _ROWS_AT_ONCE):
            columns = [_cells(cells) for _, cells in frame[start : start + _ROWS_AT_ONCE].items()]
            lines = pyarrow.compute.binary_join_element_wise(*columns, ",")
            print("\n".join(lines.to_pylist()), file=file)


def _cells(cells: "pd.Series[str]") -> "pa.Array":
    # Arrow's own writer would quote all text, or none.
    if not pd.api.types.is_numeric_dtype(cells):
        cells = cells.astype("str")
        cells = cells.mask(cells.str.match(_FORMULA) & ~cells.str.fullmatch(_NUMBER), "'" + cells)
        cells = cells.mask(cells.str.contains('[,"\r\n]'), '"' + cells.str.replace('"', '""') + '"')
    return pa.array(cells).cast(pa.string()).fill_null("")
