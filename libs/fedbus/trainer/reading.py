"""Reading a member's table in one way for good, so that no row changes how another is read."""

from dataclasses import replace
from pathlib import Path

from fedbus.data.decimals import find_prevailing_mark
from fedbus.data.files import Source, read_table
from fedbus.data.formats import TableFormat
from fedbus.data.table import Table
from fedbus.errors import InputError
from fedbus.runtime.files import read_stored, write_whole

_FILE_NAME = "table-format.json"


def read_member_table(source: Source, state_directory: Path) -> Table:
    """In the stored format. What that leaves open is settled now, before anything is sent."""
    path = state_directory / _FILE_NAME
    stored = read_stored(TableFormat, path) if path.exists() else None
    table = read_table(source, stored=stored)
    format = table.settle_format()
    fields = {"fraction_columns": _check_decimal_marks(table, format)}
    return replace(table, format=format.model_copy(update=fields))


def _check_decimal_marks(table: Table, format: TableFormat) -> tuple[str, ...]:
    """Refuses an export in another locale, and returns the columns that have shown their mark."""
    columns = set(format.fraction_columns)
    for column in filter(table.has, format.decimals if format.suffix else ()):
        mark, prevailing = format.decimals[column], find_prevailing_mark(table.cells(column))
        if prevailing == mark:
            columns.add(column)
        elif prevailing and column in columns:
            raise InputError(
                f"the stored format has the decimal mark {mark!r}, but column {column!r} of "
                f"{table.name} has {prevailing!r}; give --decimal"
            )
    return tuple(sorted(columns))


def store_format(table: Table, state_directory: Path, *, durable: bool) -> None:
    write_whole(
        state_directory / _FILE_NAME, table.format.model_dump_json().encode(), durable=durable
    )


def tolerate_bad_cells(table: Table) -> Table:
    """The operator chooses the plan, and must not learn from a failure what the rows hold."""
    return replace(table, problems={})
