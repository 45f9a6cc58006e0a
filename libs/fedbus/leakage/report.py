"""Membership attacks as a table, in words, and as plots."""

from collections.abc import Iterator, Mapping

from fedbus import charts, pages
from fedbus.leakage.membership import Level, Membership
from fedbus.leakage.rates import FEWEST_FALSE_POSITIVES, RATES
from fedbus_schemas.leakage import Exposure, Interval

CAPTION = "How well each attack tells the rows that were trained on, with 95% intervals"
HEADER = ["attack", "AUC", *(f"found at {rate} false" for rate in RATES)]


def cells(attacks: Mapping[str, Exposure]) -> list[list[str]]:
    return [
        [name, _shown(found.auc, ".3f"), *(_shown(rate, ".2%") for rate in found.found_at.values())]
        for name, found in attacks.items()
    ]


def summary(study: Membership) -> list[list[str]]:
    rows = [["privacy", study.measure, *HEADER]]
    for level in study.levels:
        own = [_name(level), "–" if level.utility is None else f"{level.utility:.3f}"]
        for at, row in enumerate(cells(level.attacks)):
            rows.append([*(["", ""] if at else own), *row])
    return rows


def findings(study: Membership) -> pages.Sections:
    lines = [*map(_verdict, study.levels)]
    for name, rate in RATES.items():
        if (outside := study.levels[0].outside) < (needed := FEWEST_FALSE_POSITIVES / rate):
            lines.append(
                f"A rate at {name} needs {needed:,.0f} withheld rows, and has {outside:,}."
            )
    limits = (
        f"They read only the published model's outputs, with {study.shadows} shadows. An attack "
        "that fails shows no more than that: only ε bounds every attack."
    )
    return {"Findings": lines, "Notes": [*study.notes, limits]}


def html_report(study: Membership) -> str:
    plots = pages.gallery("Plots", _plots(study))
    table = pages.table(CAPTION, summary(study))
    return pages.page(f"What does {study.method} give away?", findings(study), after=[table, plots])


def _plots(study: Membership) -> Iterator[pages.Html]:
    scored = [level for level in study.levels if level.utility is not None]
    if len(scored) > 1:
        points = {
            _name(level): (
                [max(a.auc.estimate for a in level.attacks.values())],
                [level.utility or 0.0],
            )
            for level in scored
        }
        yield charts.lines(
            "Utility against leakage", points, "the best attack's AUC", study.measure
        )
    for level in study.levels:
        chance = [1 / level.outside, 1]
        curves = level.curves | {"guessing": (chance, chance)}
        axes = "false-positive rate", "true-positive rate"
        yield charts.lines(f"ROC, {_name(level)}", curves, *axes, log=True)


def _verdict(level: Level) -> str:
    name, best = max(level.attacks.items(), key=lambda pair: pair[1].auc.low)
    if best.auc.low <= 0.5:
        return f"{_name(level)}: no attack does clearly better than guessing."
    return (
        f"{_name(level)}: {name} does better than guessing, with an AUC of {best.auc.estimate:.3f}."
    )


def _name(level: Level) -> str:
    return "privacy off" if level.epsilon is None else f"ε = {level.epsilon:.3g}"


def _shown(found: Interval | None, form: str) -> str:
    return (
        "too few rows"
        if found is None
        else f"{found.estimate:{form}} ({found.low:{form}} to {found.high:{form}})"
    )
