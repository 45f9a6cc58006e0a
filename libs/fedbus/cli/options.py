from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from fedbus.errors import InputError

Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
PlanKeys = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A plan key: privacy.epsilon=1. Repeatable."),
]
Drop = Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave a column out. Repeatable.")]
By = Annotated[
    str | None,
    Option(
        "--by",
        "--admitted-by",
        metavar="NAME",
        help="Who is acting, for the log.  [default: your login]",
    ),
]
Invite = Option(metavar="INVITATION", envvar="FEDERATED_INVITE", help="From `fedbus admit`.")
Pages = Annotated[Path, Option(metavar="DIR", help="Where the page and figures go.")]
StudySeed = Annotated[int, Option(metavar="N", help="For the split and the noise.")]
Own = Annotated[Path, Option(metavar="DIR", help="Where your key, ledger and models are kept.")]
ServerUrl = Annotated[
    str | None, Option(metavar="URL", help="Another address for the gateway. Implies --via http.")
]
Via = Annotated[
    Literal["kafka", "http"] | None,
    Option(help="How to connect.  [default: kafka, if there is a broker]"),
]
Delimiter = Annotated[
    str | None,
    Option(metavar="CHARACTER", help="Between a CSV's cells, or `tab`.  [default: detected]"),
]
Decimal = Annotated[
    str | None, Option(metavar="MARK", help="The decimal mark, `.` or `,`.  [default: detected]")
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="A CSV's text encoding.  [default: detected]")
]


def parse_label(labels: list[str] | None) -> str | None:
    if labels and len(labels) > 1:
        raise InputError(f"--label is given {len(labels)} times, and a job predicts one column")
    return labels[0] if labels else None


def plan_keys(settings: list[str] | None) -> dict[str, str]:
    return pairs("--set takes KEY=VALUE", settings)


def pairs(usage: str, given: list[str] | None) -> dict[str, str]:
    parts = [text.partition("=") for text in given or ()]
    if bad := [key for key, equals, _ in parts if not equals]:
        raise InputError(f"{usage}, not {bad[0]!r}")
    return {key.strip(): value.strip() for key, _, value in parts}
