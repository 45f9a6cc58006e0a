from json import dumps
from typing import Annotated

from typer import Option, Typer

import fedbus
from fedbus.cli.options import Json

app = Typer(help="Work out what noise costs.", no_args_is_help=True)


@app.command()
def epsilon(
    noise_multiplier: Annotated[
        float, Option(metavar="Z", help="The noise's deviation over the sensitivity.")
    ],
    rounds: Annotated[int, Option(metavar="T", help="How many releases.")],
    delta: Annotated[float, Option(metavar="D", help="The chance that ε does not hold.")] = 1e-5,
    sample_rate: Annotated[
        float, Option(metavar="Q", help="The chance that a row is in a round's sample.")
    ] = 1.0,
    json: Json = False,
) -> None:
    """Print the ε of that many Gaussian releases."""
    spent = fedbus.epsilon(noise_multiplier, rounds, delta, sample_rate)
    print(dumps({"epsilon": spent, "delta": delta}) if json else f"{spent:.8g}")
