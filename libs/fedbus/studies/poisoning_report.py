"""A poisoning study as tables, for the terminal and as heat maps in one page."""

from collections.abc import Callable
from dataclasses import dataclass

from fedbus import pages
from fedbus.studies.poisoning import Poisoning
from fedbus.studies.trials import NO_ATTACK, Cell

_RUINOUS = 0.1  # Damage from here on gets the deepest shade.


@dataclass(frozen=True)
class Figure:
    caption: str
    text: Callable[[Cell], str]
    heat: Callable[[Cell], float]  # From 0 for good to 1 for bad.
    attacked_only: bool = False


def _share(caption: str, field: str, *, of_attackers: bool) -> Figure:
    def heat(cell: Cell) -> float:
        share: float = getattr(cell, field)
        return 0.5 * (1 - share) if of_attackers else share

    return Figure(caption, lambda cell: f"{getattr(cell, field):.0%}", heat, of_attackers)


DAMAGE = Figure(
    "Damage: the score that honest members lose, against a job of the honest alone",
    lambda cell: f"{round(cell.damage, 3) + 0.0:.3f}",
    lambda cell: cell.damage / _RUINOUS,
)
FIGURES = [
    DAMAGE,
    _share("Attackers named in an alert", "attackers_named", of_attackers=True),
    _share("Honest members wrongly named in an alert", "honest_named", of_attackers=False),
    _share("Attackers' updates that were left out", "attackers_dropped", of_attackers=True),
    _share("Honest updates that were left out", "honest_dropped", of_attackers=False),
]


def grid(study: Poisoning, figure: Figure) -> tuple[list[list[str]], list[list[float]]]:
    """A header and a row for each attack, and the heat of each figure in them."""
    rules = list(dict.fromkeys(cell.rule for cell in study.cells))
    rows = [study.cells[at : at + len(rules)] for at in range(0, len(study.cells), len(rules))]
    rows = [row for row in rows if row[0].attack != NO_ATTACK or not figure.attacked_only]
    header = ["attack", *(f"{rule} *" if rule == study.default_rule else rule for rule in rules)]
    texts = [[row[0].attack, *map(figure.text, row)] for row in rows]
    return [header, *texts], [[0.0, *map(figure.heat, row)] for row in rows]


def summaries(study: Poisoning) -> dict[str, list[list[str]]]:
    """The tables for a terminal, under their captions."""
    tables = {DAMAGE.caption: grid(study, DAMAGE)[0]}
    if len(own := _own_rule(study)) > 1:
        tables[f"Under {study.default_rule}"] = own
    return tables


def _own_rule(study: Poisoning) -> list[list[str]]:
    """Every figure, for the plan's own rule."""
    header = ["attack", "damage", "attackers named", "honest named", "attackers out", "honest out"]
    cells = [cell for cell in study.cells if cell.rule == study.default_rule]
    rows = [
        [
            c.attack,
            *("" if f.attacked_only and c.attack == NO_ATTACK else f.text(c) for f in FIGURES),
        ]
        for c in cells
    ]
    return [header, *rows]


def findings(study: Poisoning) -> pages.Sections:
    honest, attacked = (
        study.members - study.attackers,
        [c for c in study.cells if c.attack != NO_ATTACK],
    )
    lines = [
        f"The first {study.attackers} of {study.members} members cheat. The other {honest} reach "
        f"{study.baseline.score:.3f} {study.measure} in a job of their own. Each figure is from "
        + (f"{study.runs} runs." if study.runs > 1 else "one run, so 0.01 either way is chance.")
    ]
    if own := [cell for cell in attacked if cell.rule == study.default_rule]:
        worst = max(own, key=lambda cell: cell.damage)
        lines.append(
            f"Under the plan's rule (*), {study.default_rule}, the worst attack is {worst.attack}, "
            f"which leaves them {worst.score:.3f}."
        )
    if doors := [f"{c.rule} {c.backdoor_success:.0%}" for c in attacked if "backdoor" in c.attack]:
        lines.append(
            f"The backdoor's trigger gets this share of flagged fraud through: {', '.join(doors)}. "
            f"With no attacker it gets {study.baseline.backdoor_success:.0%}."
        )
    return {"Findings": lines} | ({"Notes": [*study.notes]} if study.notes else {})


def html_report(study: Poisoning) -> str:
    maps = (pages.table(figure.caption, *grid(study, figure)) for figure in FIGURES)
    return pages.page("What if members cheat?", findings(study), after=[*maps])
