from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import fedbus
from fedbus.cli import display
from fedbus.cli.options import Decimal, Delimiter, Encoding
from fedbus.cli.tables import TableOptions
from fedbus.cli.tuning import tune_process
from fedbus.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from fedbus.data.table import Table


def predict(
    model: Annotated[Path, Argument(metavar="DIR/members/NAME", help="A member's model.")],
    file: Annotated[Path, Argument(metavar="FILE", help="The rows to score.")],
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Copy a column through. Repeatable.")
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Add each row's three strongest columns, with their values.")
    ] = False,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
) -> None:
    """Score each row, in order, as CSV on standard output."""
    tune_process()
    import pandas as pd

    from fedbus.data.columns import strangers
    from fedbus.data.files import read_chunks
    from fedbus.data.molecules import unreadable

    detector = fedbus.load(model)
    plan = detector.origin.plan

    def scored(piece: int, table: "Table") -> "pd.DataFrame":
        kept = pd.DataFrame({name: table.cells(name) for name in keep or ()}, table.frame.index)
        added = detector.predictions(table, explain=explain)
        if plan.smiles and (note := unreadable(table, plan.smiles)):
            display.progress(note)
        for note in strangers(table, plan.columns) if piece == 0 else ():
            display.progress(note)
        if len(clashes := kept.columns.intersection(added.columns)):
            raise InputError(
                f"--keep cannot carry {clashes[0]!r}, since the output has that column"
            )
        return kept.join(added)

    chunks = read_chunks(TableOptions(delimiter, decimal, encoding).apply(file))
    display.csv(scored(*each) for each in enumerate(chunks))
