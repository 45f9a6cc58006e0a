"""Tables of figures, written into the manual where it has a place for each."""

import argparse
import re
import tempfile
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def size(count):
    unit, name = next(u for u in ((1e9, "GB"), (1e6, "MB"), (1e3, "KB")) if count >= u[0])
    return f"{count / unit:.3g} {name}"


def report(page, tables, description):
    """Measures the tables that the command line names, or all. Each yields its header first."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("tables", nargs="*", help=f"of {', '.join(tables)}")
    for name in parser.parse_args().tables or tables:
        lines = []
        for row in tables[name]():
            cells = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row]
            print(line := f"| {' | '.join(cells)} |", flush=True)
            lines += [line] if lines else [line, "|---" * len(cells) + "|"]
        path, place = ROOT / "docs" / page, rf"(?<=<!-- {name} -->\n\n)(\|.*\n)+"
        path.write_text(re.sub(place, "\n".join([*lines, ""]), path.read_text()))
