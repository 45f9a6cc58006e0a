"""One offline HTML page of headed paragraphs. Everything in it is escaped here."""

from collections.abc import Iterable, Sequence
from html import escape

Sections = dict[str, list[str]]

STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 56rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
div { overflow-x: auto; margin: 1.5rem 0; print-color-adjust: exact }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
tr { break-inside: avoid }
caption { text-align: left; padding-bottom: .5rem; font-weight: 600 }
th, td { padding: .3rem .6rem; text-align: right; border-bottom: 1px solid #8884 }
th:first-child, td:first-child { text-align: left; min-width: 7rem }
h2 { font-size: 1.1rem; margin: 1.5rem 0 .25rem; break-after: avoid }
section { display: grid; gap: 1rem;
  grid-template-columns: repeat(auto-fill, minmax(min(20rem, 100%), 1fr)) }
figure { margin: 0; break-inside: avoid }
figcaption { font-weight: 600; font-size: .9rem }
@media print { :root { color-scheme: light; font-size: 11pt } div { overflow: visible } }
svg { width: 100%; height: auto }
p { margin: .4rem 0 }
"""


class Html(str):
    """Markup that is safe as it stands."""


def table(
    caption: str, rows: Sequence[Sequence[str]], heat: Sequence[Sequence[float]] | None = None
) -> Html:
    """The first row is the header. `heat` shades each cell below it, from 0 for none to 1."""

    def cell(text: str, level: float) -> str:
        shade = f' style="background: rgb(232 80 30 / {0.8 * min(1, level):.2f})"'
        return f"<td{shade if level > 0 else ''}>{escape(text)}</td>"

    header = "".join(f"<th>{escape(text)}</th>" for text in rows[0])
    levels = heat or [[0.0] * len(row) for row in rows[1:]]
    body = "".join(
        f"<tr>{''.join(map(cell, row, own))}</tr>\n"
        for row, own in zip(rows[1:], levels, strict=True)
    )
    return Html(
        f"<div><table>\n<caption>{escape(caption)}</caption>\n<thead><tr>{header}</tr></thead>\n"
        f"<tbody>{body}</tbody>\n</table></div>\n"
    )


def gallery(heading: str, figures: Iterable[Html]) -> Html:
    drawn = "".join(figures)
    return Html(drawn and f"<h2>{escape(heading)}</h2>\n<section>{drawn}</section>\n")


def page(
    title: str, sections: Sections, *, before: Sequence[Html] = (), after: Sequence[Html] = ()
) -> str:
    text = (
        f"<h2>{escape(heading)}</h2>\n" + "".join(f"<p>{escape(line)}</p>\n" for line in lines)
        for heading, lines in sections.items()
    )
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<link rel="icon" href="data:,">
<style>{STYLE}</style>
<h1>{escape(title)}</h1>
{"".join([*before, *text, *after])}</html>
"""
