from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import fedbus
from fedbus.cli import display
from fedbus.cli.options import Decimal, Delimiter, Encoding, pairs
from fedbus.cli.tables import TableOptions
from fedbus.errors import InputError


def features(
    trades: Annotated[
        Path, Argument(metavar="TRADES", help="CSV with time, buyer, seller, asset, price, size.")
    ],
    cases: Annotated[
        Path | None, Option(metavar="FILE", help="CSV with account and outcome. Adds `label`.")
    ] = None,
    column: Annotated[
        list[str] | None,
        Option(metavar="OURS=YOURS", help="Your name for a column: size=lots. Repeatable."),
    ] = None,
    time_format: Annotated[
        str | None, Option(metavar="FORMAT", help="s, ms, us, ns, excel or a strptime pattern.")
    ] = None,
    timezone: Annotated[
        str | None, Option(metavar="ZONE", help="Of times that name none: Europe/Berlin.")
    ] = None,
    confirmed: Annotated[
        list[str] | None, Option(metavar="WORD", help="An outcome that means wash trading.")
    ] = None,
    cleared: Annotated[
        list[str] | None, Option(metavar="WORD", help="An outcome that means honest.")
    ] = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
) -> None:
    """Turn trades into one row for each account, as CSV on standard output."""
    tables = TableOptions(delimiter, decimal, encoding)
    table = fedbus.features(
        tables.apply(trades),
        **tables.apply_to_given(cases=cases),
        columns=pairs("--column takes OURS=YOURS", column),
        time_format=time_format,
        timezone=timezone,
        confirmed=confirmed or (),
        cleared=cleared or (),
        progress=display.progress,
    )
    display.csv([table])


def generate(
    out: Annotated[Path, Argument(metavar="DIR", help="A new folder.")],
    exchanges: Annotated[int, Option(metavar="N", min=1, max=100)] = 3,
    months: Annotated[int, Option(metavar="N", min=1, max=99)] = 1,
    accounts: Annotated[
        int, Option(metavar="N", min=20, max=99_999, help="New ones at each exchange, each month.")
    ] = 1000,
    seed: Annotated[int, Option(metavar="N", min=0)] = 0,
) -> None:
    """Write synthetic trades and cases, to try the other commands on."""
    from fedbus.trades.exchanges import exchange

    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty; choose another folder")
    for number in range(1, exchanges + 1):
        books = exchange(number, months=months, accounts=accounts, seed=seed)
        (folder := out / f"exchange-{number}").mkdir(parents=True)
        books.trades.to_csv(folder / "trades.csv", index=False)
        books.cases.to_csv(folder / "cases.csv", index=False)
    print(f"Wrote synthetic trades.csv and cases.csv for {exchanges} exchanges under {out}.")
