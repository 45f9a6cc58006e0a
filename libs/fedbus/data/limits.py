"""How large a table may be."""

from fedbus.errors import InputError
from fedbus_schemas.plan import MAX_COLUMNS

GIB = 1 << 30
MAX_MEMORY = 16 * GIB  # For a table's cells, and again for its rows as numbers.
MAX_WORKBOOK = GIB  # Unpacked.
MAX_LINE = 1_000_000
MAX_WIDTH = 8000  # A feature map takes its square in memory, and its cube in time.


def check_columns(name: str, count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(f"{name} has {count:,} columns, and the limit is {MAX_COLUMNS:,}")


def check_memory(name: str, size: float) -> None:
    if size > MAX_MEMORY:
        raise InputError(
            f"{name} would take about {size / GIB:,.0f} GiB of memory, and the limit is "
            f"{MAX_MEMORY // GIB}; use fewer of its rows or columns"
        )
