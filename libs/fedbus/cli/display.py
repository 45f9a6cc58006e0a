"""What commands print. Names from outside stay text."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd
    from pydantic import BaseModel


def progress(line: str) -> None:
    print(plain(line), file=sys.stderr)


def plain(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def epsilon(value: float | None) -> str:
    return "unbounded" if value is None else f"{value:.2f}"


def table(rows: Sequence[Sequence[str]]) -> None:
    """The first row is the header."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    (first, *others), *body = rows
    columns = Column(first), *(Column(name, justify="right") for name in others)
    drawn = Table(*columns, box=box.SIMPLE_HEAD, collapse_padding=len(others) > 6)
    for row in body:
        drawn.add_row(*map(plain, row))
    # Wider than any table, since a figure that is cut short would mislead.
    Console(markup=False, emoji=False, highlight=False, width=1000).print(drawn)


def sections(findings: Mapping[str, Sequence[str]]) -> None:
    for heading, lines in findings.items():
        print(f"{heading}:", "\n  ".join(map(plain, lines)))


def save_and_show(
    found: "BaseModel",
    stem: Path,
    *,
    page: str,
    tables: Mapping[str, Sequence[Sequence[str]]],
    findings: Mapping[str, Sequence[str]],
    json: bool,
) -> None:
    """How a study ends. Each table comes under its caption."""
    _keep_earlier_study(stem)
    stem.with_suffix(".json").write_text(figures := found.model_dump_json(), encoding="utf-8")
    stem.with_suffix(".html").write_text(page, encoding="utf-8")
    if json:
        print(figures)
        return
    print()
    for caption, rows in tables.items():
        print(caption)
        table(rows)
    sections(findings)
    print(f"Saved: the plots as {stem.with_suffix('.html')}")


def _keep_earlier_study(stem: Path) -> None:
    """It may have taken hours, so it is renamed to the first free STEM-N."""
    suffixes = ".json", ".html"
    stems = (stem.with_name(f"{stem.name}-{number}") for number in count(1))
    free = next(s for s in stems if not any(s.with_suffix(x).exists() for x in suffixes))
    for suffix in suffixes:
        if stem.with_suffix(suffix).exists():
            progress(f"the earlier {stem.name}{suffix} is kept as {free.name}{suffix}")
            stem.with_suffix(suffix).rename(free.with_suffix(suffix))


def csv(frames: "Iterable[pd.DataFrame]") -> None:
    from fedbus.data.writing import write_csv

    try:
        write_csv(frames, sys.stdout)
        sys.stdout.flush()
    except BrokenPipeError:  # Whoever reads, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
