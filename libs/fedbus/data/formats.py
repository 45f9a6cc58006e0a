"""How a table's file is read. Whatever is not given is detected, and a member then stores it."""

import os
from dataclasses import dataclass
from os import PathLike
from typing import Literal

from fedbus.errors import InputError
from fedbus_schemas.types import Value

Mark = Literal[".", ","]


class TableFormat(Value):
    version: Literal[1] = 1
    suffix: str = ""  # The kind of file that it is for.
    encoding: str | None = None
    delimiter: str | None = None
    decimal: Mark | None = None  # For every column.
    decimals: dict[str, Mark] = {}  # Otherwise, by folded column name.
    fraction_columns: tuple[str, ...] = ()  # Whose cells have confirmed their mark.
    pixel_scale: float | None = None  # What floating-point pixels are multiplied by.

    def inherit(self, stored: "TableFormat | None") -> "TableFormat":
        """What this format leaves open comes from `stored`, as far as it suits the file type."""
        if stored is None:
            return self
        inherited = None if stored.suffix == self.suffix else {"decimal", "fraction_columns"}
        fields = stored.model_dump(include=inherited) | self.model_dump(exclude_defaults=True)
        if self.decimal or (self.delimiter not in (None, stored.delimiter) and not stored.decimal):
            fields |= {"decimals": {}, "fraction_columns": ()}
        return TableFormat.model_validate(fields)


@dataclass(frozen=True)
class TableFile(PathLike[str]):
    """A path that says how its table is written. It can stand wherever a table's path can."""

    path: str | PathLike[str]
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return os.fspath(self.path)

    def get_format(self) -> TableFormat:
        delimiter = "\t" if self.delimiter in ("tab", r"\t") else self.delimiter
        if delimiter is not None and not (
            len(delimiter) == 1 and delimiter.isascii() and delimiter not in '"\r\n \0'
        ):
            raise InputError(f"delimiter must be one ASCII character or 'tab', not {delimiter!r}")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {self.decimal!r}")
        try:
            b" ".decode(self.encoding or "utf-8", "replace")
        except LookupError:
            raise InputError(f"encoding {self.encoding!r} is unknown") from None
        fields = {"encoding": self.encoding, "delimiter": delimiter, "decimal": self.decimal}
        return TableFormat.model_validate(fields)
