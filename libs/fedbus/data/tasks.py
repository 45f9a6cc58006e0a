"""What a plan predicts, and its labels as a model sees them.

Binary labels are 0 or 1, and multiclass ones a row with one 1. Regression targets are moved and
scaled so that the plan's bounds are ±2.5, which leaves them about as wide as a standard normal.
"""

from collections.abc import Sequence

import numpy as np

from fedbus.data.cells import FLAGS, NO, YES, are_numbers, as_word, fold, means
from fedbus.data.table import Table
from fedbus.errors import InputError, listed
from fedbus.tensors import Array
from fedbus_schemas.plan import Plan

BOUND = 2.5
ANY_LABEL = "*"
_MAX_TARGET = 1e18  # The trees square their targets in float32.


def outputs(plan: Plan) -> int:
    return len(plan.classes) if plan.task == "multiclass" else 1


def read_labels(table: Table, plan: Plan) -> tuple[Array, Array]:
    """Every row's label, and flags for the rows that have one. The others' mean nothing."""
    if plan.task == "regression":
        values = table.numbers(plan.label)
        table.refuse(plan.label, np.abs(values) > _MAX_TARGET, f"which is over {_MAX_TARGET:g}")
        centre, unit = _scale(plan)
        targets = ((values - centre) / unit).clip(-_MAX_TARGET, _MAX_TARGET)
        return np.nan_to_num(targets), np.abs(values) <= _MAX_TARGET
    codes, words = _read_words(table, plan)
    if plan.task == "multiclass":
        classes = np.array([as_word(name) or fold(name) for name in plan.classes], object)
        labels, known = words[:, None] == classes, np.isin(words, classes)
        problem = f"which is none of the plan's `classes`: {listed(plan.classes, 12)}"
        table.refuse(plan.label, ((words != "") & ~known)[codes], problem)
    else:
        labels, known = _read_binary(table, plan, codes, words)
    return np.asarray(labels, np.float64)[codes], known[codes]


def list_other_labels(table: Table, plan: Plan) -> list[str]:
    """The label's words that are neither empty nor positive, nor negative under the plan."""
    words = _read_words(table, plan)[1]
    others = words[~(_match(words, plan.positive or YES) | _match_negative(words, plan))]
    return sorted({word.removesuffix(".") for word in others if word})


def lacks_negative(plan: Plan) -> bool:
    """Whether it does not say which labels mean no."""
    return plan.task == "binary" and not (plan.negative or _list_opposite_flags(plan))


def _read_words(table: Table, plan: Plan) -> tuple[Array, Array]:
    """A label that the plan lists is never an empty cell, even if it is spelled NA."""
    listed_labels = *plan.classes, *plan.positive, *plan.negative
    return table.coded_words(plan.label, literals={*map(fold, listed_labels)})


def _read_binary(table: Table, plan: Plan, codes: Array, words: Array) -> tuple[Array, Array]:
    """Which of the label's words mean yes, and which mean either yes or no."""
    positive, negative = _match(words, plan.positive or YES), _match_negative(words, plan)
    others = (words != "") & ~positive & ~negative
    if not plan.positive:
        problem = (
            "but labels must be 0/1, true/false or yes/no, unless the plan key `positive` names "
            "the values that mean yes, or `task` is multiclass or regression"
        )
        table.refuse(plan.label, others[codes] & (not plan.negative), problem)
    # A member that writes 0 and 1 where the plan has words would otherwise have no positives.
    elif np.isin(words, ["", *FLAGS]).all() and not positive.any():
        problem = (
            f"but the plan's `positive` is {listed(plan.positive)}, which leaves one class only; "
            "spell them alike, or add this to `positive`"
        )
        is_yes = np.isin(words, YES) & ~are_numbers(plan.positive).any()
        table.refuse(plan.label, is_yes[codes], problem)
    if lacks_negative(plan) and table.problems is None:
        negative = others
        if len(candidates := list_other_labels(table, plan)) > 1:
            raise InputError(f"{table.name}: {describe_unclear_negative(plan, candidates)}")
    return positive, positive | negative


def describe_unclear_negative(plan: Plan, candidates: Sequence[str]) -> str:
    return (
        f"column {plan.label!r} holds {listed(candidates, 8)} besides the positive "
        f"{listed(plan.positive, 8)}; name those that mean no in the plan key `negative`, and the "
        'rest are left out, or set negative=["*"] for all of them'
    )


def _match_negative(words: Array, plan: Plan) -> Array:
    if ANY_LABEL in plan.negative:
        # Where the plan's positive is a word, a member's 1 or true may be its own way to say it.
        unclear = () if are_numbers(plan.positive).any() or _list_opposite_flags(plan) else ["true"]
        return np.asarray((words != "") & ~_match(words, [*(plan.positive or YES), *unclear]))
    return _match(words, plan.negative or _list_opposite_flags(plan))


def _list_opposite_flags(plan: Plan) -> tuple[str, ...]:
    """For `positive=true`, the spellings of false, and the reverse."""
    positive = {word for value in plan.positive or ["true"] for word in means(value)}
    return NO if positive == {*YES} else YES if positive == {*NO} else ()


def _match(words: Array, values: Sequence[str]) -> Array:
    named = {word.removesuffix(".") for value in values for word in means(value)} - {""}
    named |= {fold(value) for value in values if not as_word(value)} - {""}
    return np.array([word.removesuffix(".") in named for word in words])


def in_own_units(plan: Plan, targets: Array) -> Array:
    centre, unit = _scale(plan)
    return np.asarray(targets * unit + centre)


def _scale(plan: Plan) -> tuple[float, float]:
    low, high = plan.bounds or (-BOUND, BOUND)
    return (low + high) / 2, (high - low) / (2 * BOUND)
