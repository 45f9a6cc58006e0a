"""Fitting a member's model and saving it, with what its own rows say of it. Nothing is sent."""

import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import safetensors.numpy
from pydantic import AwareDatetime

from fedbus.fitting.detector import Detector, Origin, load
from fedbus.fitting.validation import OutOfFold, out_of_fold
from fedbus.methods import method_for
from fedbus.models.metrics import MEASURES, by_threshold, quality
from fedbus.models.predictor import Predictor
from fedbus.runtime.files import commit_folder, read_stored, write_whole
from fedbus.tensors import Array, Tensors, to_bytes
from fedbus.trainer.folder import MemberFolder
from fedbus.trainer.holdings import Holdings
from fedbus_schemas.types import Digest, Epsilon, Value


class Validation(Value):
    """On the member's own rows, out of fold."""

    alone: float | None = None
    federated: float | None = None


class Comparison(Value):
    model: str  # The last one.
    validation: float | None  # Its own, on the rows that it had.
    # On the rows that are new since then, which neither score has seen.
    new_rows: int = 0
    last: float | None = None
    this: float | None = None


class Saved(Value):
    version: Literal[1] = 1
    model: str
    saved: AwareDatetime
    job: str
    rounds: int | None  # That the member answered. None for a refit, which sends nothing.
    job_epsilon: Epsilon
    epsilon: Epsilon  # The most that any row has spent, across jobs.
    data_sha256: Digest
    rows: int
    measure: str
    scores: Validation
    alone_model: str | None  # Only where it scores higher.
    comparison: Comparison | None


@dataclass(frozen=True)
class Source:
    """The file that a model is fitted on, as it was when it was read."""

    holdings: Holdings
    digest: str


def save(
    folder: MemberFolder,
    name: str,
    member: str | None,
    source: Source,
    origin: Origin,
    lesson: Tensors,
    spent: float | None,
    rounds: int | None,
) -> Saved:
    """A new folder, whole or absent. `members/MEMBER` then points to it."""
    rows, final = source.holdings.rows(origin.plan), folder.models / name
    method, task = method_for(origin.plan), origin.plan.task
    held_out, scores, marks = (
        out_of_fold(method, rows, lesson),
        Validation(),
        _marks(source, origin),
    )
    unfinished = final.with_name(f".{name}")
    shutil.rmtree(unfinished, ignore_errors=True)

    def keep(place: Path, predictor: Predictor, own_scores: Array | None) -> None:
        Detector(origin, predictor, lesson).save(place)
        if own_scores is not None and task == "binary":
            thresholds = by_threshold(rows.labels, own_scores).round(4)
            thresholds.to_csv(place / "thresholds.csv", index=False)

    keep(unfinished, method.fit(rows, lesson), held_out.federated if held_out else None)
    worse = False
    if held_out:
        alone, federated = (quality(task, rows.labels, s) for s in vars(held_out).values())
        scores = Validation(alone=alone, federated=federated)
        if worse := round(federated or 0, 3) < round(alone or 0, 3):
            keep(unfinished / "alone", method.fit(rows, lesson, alone=True), held_out.alone)
    saved = Saved(
        model=str(final),
        saved=datetime.now(UTC),
        job=origin.job,
        rounds=rounds,
        job_epsilon=origin.epsilon,
        epsilon=spent,
        data_sha256=source.digest,
        rows=len(rows),
        measure=MEASURES[task],
        scores=scores,
        alone_model=str(final / "alone") if worse else None,
        comparison=_comparison(folder, source, origin, marks, held_out),
    )
    (unfinished / "result.json").write_text(saved.model_dump_json(indent=2), encoding="utf-8")
    write_whole(folder.state / "fitted" / name, to_bytes({"rows": marks}))
    commit_folder(unfinished, final)
    if member:
        folder.make_latest(member, final)
    return saved


def _marks(source: Source, origin: Origin) -> Array:
    """One number for each row, by which a later model knows it: from its id, or its values."""
    if source.holdings.key:
        return source.holdings.hashes(origin.plan)
    features = source.holdings.rows(origin.plan).features
    values = pd.DataFrame(features if features.ndim == 2 else [g.atoms.tobytes() for g in features])
    return pd.util.hash_pandas_object(values, index=False).to_numpy()


def _comparison(
    folder: MemberFolder, source: Source, origin: Origin, marks: Array, held_out: OutOfFold | None
) -> Comparison | None:
    if (last := folder.latest()) is None:
        return None
    validation = None
    try:
        validation = read_stored(Saved, last / "result.json").scores.federated
        detector = load(last)
        then = source.holdings.rows(detector.origin.plan)
        scores = detector.predictor.scores(then.features)
        seen = safetensors.numpy.load((folder.state / "fitted" / last.name).read_bytes())["rows"]
    except (ValueError, FileNotFoundError):  # It cannot score today's table.
        return Comparison(model=last.name, validation=validation)
    new = ~np.isin(marks, seen)
    labels, task = source.holdings.rows(origin.plan).labels, origin.plan.task
    comparable = (
        held_out and then.labels.shape == labels.shape and detector.origin.plan.task == task
    )
    return Comparison(
        model=last.name,
        validation=validation,
        new_rows=int(new.sum()),
        last=quality(task, then.labels[new], scores[new]) if comparable else None,
        this=quality(task, labels[new], held_out.federated[new]) if held_out else None,
    )
