"""A study as one table, and as plots for each case."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import nan
from statistics import fmean, pstdev

from fedbus import charts, pages
from fedbus.plots import MEANINGS
from fedbus.studies.comparing import Run, Study

CAPTION = (
    "Means over the seeds. The score is the shared model's on the test rows. Members' accuracy is "
    "on their own held-out rows. Fairness and attackers' picks are over the last third"
)


def _mean(figures: Iterable[float | None]) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return fmean(known) if known else None


def _late(name: str) -> Callable[[Run], float | None]:
    return lambda run: _mean(getattr(m, name) for m in run.fairness[2 * len(run.fairness) // 3 :])


_FIGURES: dict[str, Callable[[Run], float | None]] = {
    "score": lambda run: run.curve[-1],
    "members' mean": lambda run: _mean(run.member_accuracies),
    "spread": lambda run: pstdev(run.member_accuracies) if run.member_accuracies else None,
    "worst group's loss": lambda run: run.worst_group_loss if run.fairness else None,
    **{name: _late(name) for name in MEANINGS},
    "attackers' picks": lambda run: run.late_attacker_picks if run.attackers else None,
}


def summary(study: Study) -> list[list[str]]:
    """A header, and a row for each plan on each case."""
    shown = {n: f for n, f in _FIGURES.items() if any(f(run) is not None for run in study.runs)}
    rows = [["case", "plan", *shown]]
    for case, plans in _grouped(study).items():
        for plan, runs in plans.items():
            means = (_mean(map(figure, runs)) for figure in shown.values())
            rows.append([case, plan, *("–" if m is None else f"{m:.3f}" for m in means)])
    return rows


def notes(study: Study) -> pages.Sections:
    lasts = (run.fairness[-1] for run in study.runs if run.fairness)
    gaps = {f"{name}: {why}." for last in lasts for name, why in last.unavailable.items()}
    sections = {"Notes": [*study.notes], "Where a measure has no figure": sorted(gaps)}
    return {heading: lines for heading, lines in sections.items() if lines}


def html_report(study: Study) -> str:
    plots = [pages.gallery(case, _plots(plans)) for case, plans in _grouped(study).items()]
    table = pages.table(CAPTION, summary(study))
    return pages.page(study.title, notes(study), before=[table], after=plots)


def _grouped(study: Study) -> dict[str, dict[str, list[Run]]]:
    groups: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in study.runs:
        groups[run.case][run.plan].append(run)
    return groups


def _plots(plans: dict[str, list[Run]]) -> Iterator[pages.Html]:
    measure = next(iter(plans.values()))[0].measure
    curves = {
        plan: _line([dict(enumerate(r.curve, 1)) for r in runs]) for plan, runs in plans.items()
    }
    yield charts.lines(f"Test {measure} by plan", curves, "round", measure)
    heights = {
        plan: [nan if (m := _mean(map(_late(name), runs))) is None else m for name in MEANINGS]
        for plan, runs in plans.items()
        if runs[0].fairness
    }
    if heights:
        yield charts.bars("Fairness by plan", [*MEANINGS], heights, "1 is fair")
    for plan, runs in plans.items():
        if runs[0].fairness:
            series = {
                name: _line([{m.step: getattr(m, name) for m in run.fairness} for run in runs])
                for name in MEANINGS
            }
            yield charts.lines(
                f"Fairness over rounds: {plan}", series, "round", "1 is fair", shares=True
            )
        if (first := runs[0]).attackers:
            sides = {
                side: [
                    n if (m in first.attackers) is cheats else nan for m, n in first.picks.items()
                ]
                for side, cheats in {"honest": False, "attacker": True}.items()
            }
            title = f"Picks for each member: {plan}, seed {first.seed}"
            yield charts.bars(title, [*first.picks], sides, "picks", side_by_side=False)


def _line(runs: Sequence[dict[int, float]]) -> charts.Line:
    means = {step: _mean(run.get(step) for run in runs) for step in sorted(runs[0])}
    known = {step: mean for step, mean in means.items() if mean is not None}
    return [*known], [*known.values()]
