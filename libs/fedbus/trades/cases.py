"""From investigators' cases to labels. Only a closed case says anything about an account."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from fedbus.data.cells import as_word
from fedbus.data.files import Source, read_table
from fedbus.data.table import Table
from fedbus.errors import listed
from fedbus.tensors import Array
from fedbus.trades import headers

CONFIRMED = ("confirmed", "substantiated", "wash", "wash trading", "fraud", "1", "true", "yes")
CLEARED = ("cleared", "dismissed", "false positive", "honest", "legitimate", "0", "false", "no")
UNDECIDED = ("", "open", "new", "pending", "in progress", "under review", "inconclusive")
CLOSED = ("closed", "resolved", "done")

# Of an account's several cases the greatest counts: it is not cleared while one is still open.
_CLEARED, _UNDECIDED, _CONFIRMED = 0.0, 0.5, 1.0


def read_labels(
    source: Source, mapped: Mapping[str, str], confirmed: Collection[str], cleared: Collection[str]
) -> "pd.Series[float]":
    """By account's identifier: 1, 0, or NaN where its cases leave it undecided."""
    table = read_table(source, "the cases")
    status = headers.find(table, "status", mapped)
    outcome = headers.find(table, "outcome", mapped) or status
    outcome = outcome or headers.require(table, "outcome", mapped)
    meanings = {
        _plain(as_word(word)): meaning
        for words, meaning in [
            (UNDECIDED, _UNDECIDED),
            (CLEARED, _CLEARED),
            (CONFIRMED, _CONFIRMED),
            (cleared, _CLEARED),
            (confirmed, _CONFIRMED),
        ]
        for word in words
    }
    hint = "say what it means with --confirmed WORD or --cleared WORD"
    findings = _looked_up(table, outcome, meanings, f"which is no known outcome; {hint}")
    if status not in (None, outcome):
        states = meanings | dict.fromkeys(CLOSED, _CLEARED)
        problem = f"which is none of {listed([*CLOSED, *UNDECIDED[1:]])}"
        findings[_looked_up(table, str(status), states, problem) == _UNDECIDED] = _UNDECIDED

    (places,), accounts = table.ids(headers.require(table, "account", mapped))
    labels = pd.Series(findings).groupby(places).max().set_axis(accounts.index)
    return labels.mask(labels == _UNDECIDED)


def _looked_up(table: Table, column: str, meanings: Mapping[str, float], problem: str) -> Array:
    codes, words = table.coded_words(column)
    found: Array = np.array([meanings.get(_plain(word), np.nan) for word in words])[codes]
    table.refuse(column, np.isnan(found), problem)
    return found


def _plain(word: str) -> str:
    return re.sub(r"(?<=\w)[\s_-]+", " ", word)
