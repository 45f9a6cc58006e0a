"""Judging one member's answer. Every check runs, and every finding is kept."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Literal

import numpy as np

from fedbus.errors import listed
from fedbus.privacy.noise import TAIL
from fedbus.rounds.bounds import most_rows, norm_bound
from fedbus.rounds.compression import unpack
from fedbus.tensors import Array, TensorFile, cosine, in_blocks, norm
from fedbus_schemas.events import Check, Finding, History, RoundOpened, Terms, UpdateSubmitted


@dataclass
class Judgement:
    findings: list[Finding] = field(default_factory=list)
    n_samples: int = 0
    norm: float | None = None
    cosine: float | None = None

    @property
    def outcome(self) -> Literal["included", "refused"]:
        return "refused" if any(f.action == "refused" for f in self.findings) else "included"

    def refuse(self, check: Check, reason: str) -> None:
        self.findings.append(Finding(check=check, action="refused", reason=reason))

    def clamp(self, check: Check, reason: str) -> None:
        self.findings.append(Finding(check=check, action="clamped", reason=reason))


def check(
    opening: RoundOpened,
    update: UpdateSubmitted,
    *,
    tensors: Path | None,
    direction: TensorFile | None,
    history: History,
    growth_factor: float,
) -> Judgement:
    """Reasons are public, so none of them quotes a figure drawn from the tensors."""
    judgement = Judgement()
    if update.declined is not None:
        judgement.refuse("declined", f"the member declined: {update.declined}")
        return judgement
    if update.base_model != opening.base_model:
        judgement.refuse("base-model", "it builds on another model than the round's")
    _check_count(judgement, opening, update, history, growth_factor)
    if opening.kind != "count":
        _check_tensors(judgement, opening.terms, tensors, direction)
    return judgement


def remembered(history: History, terms: Terms, judgement: Judgement) -> History:
    """The member's history after this judgement."""
    if any(finding.check == "growth" for finding in judgement.findings):
        return History(largest=history.largest, barred=True)
    if judgement.outcome == "refused":
        return history
    return History(largest=max(history.largest or 0, most_rows(terms, judgement.n_samples)))


def _check_count(
    judgement: Judgement,
    opening: RoundOpened,
    update: UpdateSubmitted,
    history: History,
    growth_factor: float,
) -> None:
    seat, claim = opening.roster[update.member], update.n_samples
    if claim <= 0:
        judgement.refuse("samples", f"it claims {claim} samples")
    count = max(0, min(claim, seat.max_n_samples))
    if claim > count:
        judgement.clamp("ceiling", f"it claims {claim} samples, over its ceiling of {count}")

    largest = history.largest or math.inf
    if history.barred:
        judgement.refuse("growth", "its count once grew too fast, and it awaits admission again")
    elif count > growth_factor * largest + TAIL * opening.terms.count_noise:
        judgement.refuse(
            "growth",
            f"{count} samples is over {growth_factor:g} times the {largest:.0f} that it can have "
            "had before; it is excluded until the operator admits it again",
        )

    if seat.n_samples is not None and count > seat.n_samples:
        count = seat.n_samples
        judgement.clamp("samples", f"it claims {claim} samples, but counted {count} for this job")
    judgement.n_samples = count


def _check_tensors(
    judgement: Judgement, terms: Terms, path: Path | None, direction: TensorFile | None
) -> None:
    if path is None:
        return judgement.refuse("shape", "its tensors are missing, altered or far too large")
    try:
        tensors = TensorFile(path)
    except ValueError:
        return judgement.refuse("shape", "its tensors are not in safetensors form")
    if terms.word:
        return _check_words(judgement, terms, tensors)
    blocks: Iterable[Array] = tensors.blocks()
    shapes = tensors.shapes
    if terms.compression != "none":
        try:
            blocks, shapes = in_blocks(unpack(terms, tensors.mapped())), terms.shapes
        except ValueError as problem:
            return judgement.refuse("shape", str(problem))
    elif shapes.keys() != terms.shapes.keys():
        return judgement.refuse("shape", f"its tensors must be named {listed(terms.shapes)}")
    elif not tensors.floating:
        return judgement.refuse("shape", "its tensors must be float32 or float64")
    for name, shape in terms.shapes.items():
        if (found := shapes[name]) != shape:
            judgement.refuse("shape", f"tensor {name!r} has shape {found[:8]}, not {shape}")

    comparable = direction if direction and direction.shapes == shapes else None
    length, other_length, dot = _measure(blocks, comparable)
    if not math.isfinite(length + dot):
        return judgement.refuse("finiteness", "it holds a NaN or an infinity")
    judgement.norm, judgement.cosine = length, cosine(dot, length, other_length)
    if judgement.n_samples and length > (bound := norm_bound(terms, judgement.n_samples)):
        judgement.clamp("norm", f"it is longer than any honest update, and is cut to {bound:.3g}")
    floor = terms.min_cosine
    if floor is not None and judgement.cosine is not None and judgement.cosine < floor:
        judgement.refuse("cosine", f"its cosine with the last aggregate is below {floor:g}")
    return None


def _check_words(judgement: Judgement, terms: Terms, tensors: TensorFile) -> None:
    """Under a mask, or a seal, there is nothing to judge but the form."""
    with suppress(ValueError):
        if tensors.shapes == terms.shapes and all(
            t.dtype == terms.word for t in tensors.mapped().values()
        ):
            judgement.norm = 0.0
            return
    judgement.refuse("shape", f"it must be {terms.word}, shaped {terms.shapes}")


def _measure(blocks: Iterable[Array], direction: TensorFile | None) -> tuple[float, float, float]:
    """Both lengths and their dot product, in one pass."""
    length = other_length = dot = 0.0
    with np.errstate(over="ignore", invalid="ignore"):
        for block, other in zip_longest(blocks, direction.blocks() if direction else ()):
            length = math.hypot(length, norm(block))
            if other is not None:
                other_length, dot = (
                    math.hypot(other_length, norm(other)),
                    dot + float(block @ other),
                )
    return length, other_length, dot
