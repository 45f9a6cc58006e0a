"""A job's plots, the same in the console and in every report."""

from collections.abc import Callable, Iterator, Sequence

from fedbus import charts
from fedbus.pages import Html
from fedbus_schemas.events import DrillFindings
from fedbus_schemas.views import Point

MEANINGS = {
    "f_j": "how evenly local accuracy follows contribution",
    "f_g": "how alike error rates are across groups",
    "f_r": "how evenly the shared model's accuracy follows contribution",
    "f_o": "mean local accuracy",
    "F_T": "the mean of the four",
}


def job_plots(points: Sequence[Point], measure: str) -> Iterator[Html]:
    """Only those that it has figures for."""

    def line(figure: Callable[[Point], float | None]) -> charts.Line:
        known = {point.step: value for point in points if (value := figure(point)) is not None}
        return [*known], [*known.values()]

    def measured(name: str) -> charts.Line:
        return line(lambda point: getattr(point.fairness, name, None))

    fairness = {name: measured(name) for name in MEANINGS}
    plots = {
        ("The shared model on the reference rows", measure): {"": line(lambda p: p.score)},
        ("Privacy spent, over all jobs", "ε of the most used rows"): {
            "": line(lambda p: p.epsilon)
        },
        ("Fairness", "1 is fair"): {name: found for name, found in fairness.items() if found[0]},
    }
    for (title, unit), series in plots.items():
        if any(xs for xs, _ in series.values()):
            yield charts.lines(title, series, "training round", unit, shares=title == "Fairness")


def drill_plot(name: str, found: DrillFindings) -> Html:
    gains = [exposure.auc.estimate - 0.5 for exposure in found.membership.values()]
    return charts.bars(f"Leakage in {name}", [*found.membership], {"": gains}, "AUC above guessing")
