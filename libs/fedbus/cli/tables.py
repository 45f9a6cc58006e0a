"""The table files that a command was given, in the format that its options state."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedbus.data.formats import TableFile


@dataclass(frozen=True)
class TableOptions:
    delimiter: str | None
    decimal: str | None
    encoding: str | None

    def apply(self, path: Path) -> "TableFile":
        from fedbus.data.formats import TableFile

        return TableFile(path, self.delimiter, self.decimal, self.encoding)

    def apply_to_given(self, **paths: Path | None) -> dict[str, Any]:
        return {name: self.apply(path) for name, path in paths.items() if path}
