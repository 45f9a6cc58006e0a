"""An Excel workbook's one table. Its cells become the text that a CSV of it would hold."""

from datetime import timedelta
from functools import partial
from itertools import chain, islice
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import pandas as pd
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from fedbus.data.formats import TableFormat
from fedbus.data.limits import MAX_WORKBOOK, check_columns
from fedbus.data.table import Table
from fedbus.data.text import HEAD_LINES, header_position
from fedbus.errors import InputError, listed

_ROWS_AT_ONCE = 2000


def read_workbook(path: Path, format: TableFormat) -> Table:
    sheet = _sheet(path)
    check_columns(str(path), sheet.width)
    to_text = partial(_text, decimal=format.decimal or ".")
    every = enumerate(([*map(to_text, cells)] for cells in sheet.iter_rows()), 1)
    rows = ((line, cells) for line, cells in every if any(map(str.strip, cells)))
    head = [*islice(rows, HEAD_LINES)]
    start = header_position(head)
    if start + 1 >= len(head):
        raise InputError(f"{path} has no rows")
    header, body = [cell.strip() for cell in head[start][1]], chain(head[start + 1 :], rows)
    frames = []
    while some := dict(islice(body, _ROWS_AT_ONCE)):
        frames.append(pd.DataFrame([*some.values()], [*some], header, dtype="str"))
    return Table(str(path), pd.concat(frames), format)


def _sheet(path: Path) -> CalamineSheet:
    try:
        with ZipFile(path) as packed:
            if sum(part.file_size for part in packed.infolist()) > MAX_WORKBOOK:
                raise InputError(f"{path} unpacks to over 1 GiB; save it as CSV or Parquet")
        book = CalamineWorkbook.from_path(path)
    except (BadZipFile, CalamineError) as error:
        raise InputError(f"{path} is not an .xlsx workbook, or has a password") from error
    shown = (s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible)
    try:
        every = (book.get_sheet_by_name(name, load_merged_cells=False) for name in shown)
        sheets = [sheet for sheet in every if sheet.height > 1]
    except CalamineError as error:  # As when one stray cell lies very far from the table.
        raise InputError(f"cannot read {path} ({error}); save its table as CSV") from error
    if not (tables := [sheet for sheet in sheets if sheet.width > 1] or sheets):
        raise InputError(f"{path} has no rows")
    if len(tables) > 1:
        names = listed(sheet.name for sheet in tables)
        raise InputError(f"{path} has a table on each of {names}; delete or hide all but one")
    return tables[0]


def _text(cell: object, decimal: str) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if not isinstance(cell, float):
        return str(cell)
    # Excel keeps fifteen digits. A longer integer is written so that it shows as rounded.
    specification = "" if not cell.is_integer() else ".0f" if abs(cell) < 1e15 else ".14e"
    return f"{cell:{specification}}".replace(".", decimal)
