"""The four fairness measures and their mean (Dilley et al. 2024), each a figure or a reason."""

from collections.abc import Mapping
from statistics import fmean

import numpy as np

from fedbus_schemas.events import Measures, Reading
from fedbus_schemas.plan import Plan

NAMES = ("f_j", "f_g", "f_r", "f_o", "F_T")
_TOO_FEW = "no member has enough rows for it to stand above the noise"


def unmeasured(step: int, reason: str) -> Measures:
    return Measures(step=step, unavailable=dict.fromkeys(NAMES, reason))


def measured(
    plan: Plan, step: int, readings: Mapping[str, Reading], totals: Mapping[str, float]
) -> Measures:
    """`totals` are the running contributions, and empty where there are none."""

    def known(name: str) -> dict[str, float]:
        figures = {member: getattr(reading, name) for member, reading in readings.items()}
        return {member: figure for member, figure in figures.items() if figure is not None}

    local, gaps = known("local_accuracy"), known("odds_gap")
    found: dict[str, float | str] = {
        "f_j": _evenness(local, totals),
        "f_g": 1 - fmean(gaps.values()) if gaps else _no_gaps(plan),
        "f_r": _evenness(known("accuracy"), totals),
        "f_o": fmean(local.values()) if local else "no member has held-out rows",
    }
    if plan.privacy.unit != "off":
        found["f_j"] = found["f_o"] = "it needs members' local models, which a private job hides"
    missing = [name for name, figure in found.items() if isinstance(figure, str)]
    found["F_T"] = (
        f"it needs {', '.join(missing)}" if missing else fmean(map(float, found.values()))
    )
    reasons = {name: figure for name, figure in found.items() if isinstance(figure, str)}
    figures = {name: figure for name, figure in found.items() if name not in reasons}
    return Measures.model_validate(figures | {"step": step, "unavailable": reasons})


def jain(values: list[float]) -> float:
    shares = np.array(values) / (max(values) or 1)
    return float(shares.sum() ** 2 / (len(shares) * (shares @ shares))) if shares.any() else 1.0


def _evenness(accuracies: Mapping[str, float], totals: Mapping[str, float]) -> float | str:
    if not totals:
        return "it needs contributions, and so the operator's reference rows"
    if len(accuracies) < 2:
        return _TOO_FEW
    # A negative ratio would make nonsense of the index, so those members are named instead.
    ratios = [x / totals[member] for member, x in accuracies.items() if totals.get(member, 0) > 0]
    return jain(ratios) if len(ratios) > 1 else "fewer than two members' contributions are above 0"


def _no_gaps(plan: Plan) -> str:
    if not plan.fairness.attributes:
        return "the plan names no fairness.attributes"
    if plan.task != "binary":
        return "equalised odds needs a yes/no label"
    return _TOO_FEW if plan.privacy.unit != "off" else "no member has rows on both sides of one"
