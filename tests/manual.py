"""The commands and other code that the README and docs/ show."""

import re
import shlex

from local_stack import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def shell_lines(page):
    return "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()


def fedbus_commands(page):
    """Each as its arguments, with the [optional] ones, and the file that takes its output."""
    for line in shell_lines(page):
        if found := re.search(r"(?:^|[\s/])fedbus (.*)", line.partition(" #")[0]):
            command, *rest = re.split(r" (2?>|[&|])|; ", re.sub(r"\[|\](\.\.\.)?", "", found[1]))
            yield shlex.split(command), rest[1].split()[0] if rest[:1] == [">"] else None
