"""Charts as inline SVG, in the page's own text colour. Names in them stay text."""

from collections.abc import Callable, Mapping, Sequence
from html import escape
from io import StringIO
from threading import Lock
from typing import TYPE_CHECKING, Any

from fedbus.pages import Html

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Line = tuple[Sequence[float], Sequence[float]]

# Okabe and Ito's, which the colour-blind can tell apart. Each shows on light and on dark.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#888888")
_INK = "#010203"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "fedbus",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "grid.alpha": 0.15,
    **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor", "grid.color"], _INK),
    **dict.fromkeys(["xtick.color", "ytick.color"], _INK),
}
_drawing = Lock()  # matplotlib's settings are global.


def lines(
    title: str,
    series: Mapping[str, Line],
    x: str,
    y: str,
    *,
    log: bool = False,
    shares: bool = False,
) -> Html:
    def draw(axes: "Axes") -> None:
        for number, (xs, ys) in enumerate(series.values()):
            style = "-" if number < len(COLOURS) else "--"
            axes.plot(
                xs, ys, style, color=_colour(number), marker="o" if len(xs) < 12 else "", ms=4
            )
        if shares:
            axes.set_ylim(0, 1.03)
        if log:
            axes.set(xscale="log", yscale="log")
        for axis in (axes.xaxis, axes.yaxis) if log else ():
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
        if all(isinstance(value, int) for xs, _ in series.values() for value in xs):
            axes.locator_params("x", integer=True, min_n_ticks=1)
        axes.set(xlabel=x, ylabel=y)
        _legend(axes, [*axes.lines], [*series])

    return _chart(title, draw)


def bars(
    title: str,
    names: Sequence[str],
    series: Mapping[str, Sequence[float]],
    y: str,
    *,
    side_by_side: bool = True,
) -> Html:
    """NaN draws no bar."""

    def draw(axes: "Axes") -> None:
        width, drawn = 0.8 / (len(series) if side_by_side else 1), []
        for number, values in enumerate(series.values()):
            shift = (number - (len(series) - 1) / 2) * width * side_by_side
            places = [at + shift for at in range(len(names))]
            drawn.append(axes.bar(places, values, width, color=_colour(number)))
        ticks = range(0, len(names), -(-len(names) // 12) or 1)
        labels = [names[at][:24] for at in ticks]
        slant: dict[str, Any] = (
            {"rotation": 30, "ha": "right"}
            if len(labels) * max(map(len, labels), default=0) > 48
            else {}
        )
        axes.set_xticks(ticks, labels, **slant)
        axes.set(ylabel=y, axisbelow=True)
        _legend(axes, drawn, [*series])

    return _chart(title, draw)


def _colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def _legend(axes: "Axes", handles: list[Any], names: list[str]) -> None:
    if any(names):
        labels = [name[:24] for name in names]
        axes.legend(handles, labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, fontsize=9)


def _chart(title: str, draw: Callable[["Axes"], None]) -> Html:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with _drawing, rc_context(_STYLE):
        figure, text = Figure((4.8, 3.2), layout="constrained"), StringIO()
        draw(axes := figure.subplots())
        axes.grid(axis="y")
        nothing = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(text, format="svg", transparent=True, metadata=nothing)
    svg = text.getvalue().partition("<svg")[2].replace(_INK, "currentColor")
    return Html(
        f"<figure><figcaption>{escape(title)}</figcaption>\n"
        f'<svg role="img" aria-label="{escape(title)}"{svg}</figure>\n'
    )
