"""`demo`: eight exchanges with synthetic trades, one of which cheats."""

from os import PathLike
from pathlib import Path

from fedbus.simulation.job import Progress
from fedbus.simulation.result import Result
from fedbus.simulation.run import simulate
from fedbus.trades.exchanges import exchange, public_rows

EXCHANGES = 8


def demo(
    out: str | PathLike[str] = "demo",
    *,
    attack: str | None = "label-flip:1",
    seed: int | None = None,
    progress: Progress = lambda line: None,
) -> Result:
    """Runs `fedbus demo`, and leaves its tables in `out/synthetic` to try other commands on."""
    progress(f"generating synthetic trades at {EXCHANGES} exchanges, and features for each account")
    members = {
        f"exchange-{n}": exchange(n, seed=seed or 0).table() for n in range(1, EXCHANGES + 1)
    }
    others = {"public": public_rows(), "test": exchange(0, accounts=2000, seed=seed or 0).table()}
    result = simulate(
        members,
        public=others["public"],
        test=others["test"],
        attack=attack,
        revoke_suspects=True,
        seed=seed,
        out=out,
        notes=["These exchanges and their trades are synthetic."],
        progress=progress,
    )
    folder = Path(out, "synthetic")
    folder.mkdir(exist_ok=True)
    for name, table in (members | others).items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return result
