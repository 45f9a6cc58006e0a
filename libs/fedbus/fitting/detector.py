"""A member's finished model, and the folder that holds it. Nothing in it is pickled."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
import safetensors.numpy
from pydantic import Field, ValidationError

from fedbus.data.columns import sources, width
from fedbus.data.files import Source, read_table
from fedbus.data.rows import feature_count, features_of, is_readable
from fedbus.data.table import Table
from fedbus.data.tasks import in_own_units
from fedbus.errors import InputError, unreadable
from fedbus.methods import method_for
from fedbus.models.predictor import Predictor
from fedbus.parallel import CORES, spread
from fedbus.tensors import Array, Tensors, to_bytes
from fedbus_schemas.plan import Plan
from fedbus_schemas.types import Digest, Epsilon, JobId, Value

REASONS = 3
_CARD = "model.json"
_LESSON = "lesson.safetensors"
_ROWS_TO_A_THREAD = 4096
_VALUES_AT_ONCE = 1 << 23


class Origin(Value):
    job: JobId
    epsilon: Epsilon  # What that job alone cost each row in it.
    plan: Plan


class _Card(Value):
    version: Literal[1] = 1
    origin: Origin
    files: dict[Annotated[str, Field(pattern=r"^\w+\.\w+$")], Digest]


@dataclass(frozen=True)
class _Encoded:
    table: Table
    features: Array
    readable: Array

    def each(self, work: Callable[[Array], Array], shape: tuple[int, ...]) -> Array:
        """NaN for the rows that cannot be read."""
        found = np.full((len(self.table), *shape), np.nan)
        if self.readable.any():
            rows = self.features if self.readable.all() else self.features[self.readable]
            found[self.readable] = _in_pieces(work, rows)
        return found


@dataclass(frozen=True)
class Detector:
    origin: Origin
    predictor: Predictor
    lesson: Tensors  # Kept, so that the member's own part can be fitted again.

    def predict(self, rows: Source | Table) -> Array:
        """For each row in order: a positive label's probability, the value, or the likeliest
        class's probability. NaN for a molecule that cannot be read."""
        scores = self.outputs(rows)
        return scores if scores.ndim == 1 else np.asarray(scores.max(axis=1))

    def predictions(self, rows: Source | Table, *, explain: bool = False) -> pd.DataFrame:
        """What `fedbus predict` writes: the `score`, and with several classes the `prediction`."""
        return pd.concat([self._predict(encoded, explain) for encoded in self._encode(rows)])

    def _predict(self, encoded: _Encoded, explain: bool) -> pd.DataFrame:
        scores, index = self._outputs(encoded), encoded.table.frame.index
        found = pd.DataFrame({"score": scores if scores.ndim == 1 else scores.max(axis=1)}, index)
        if scores.ndim > 1:
            names = pd.Index(self.origin.plan.classes)[scores.argmax(axis=1)]
            found["prediction"] = names.where(encoded.readable)
        return pd.concat([found, self._reasons(encoded)], axis=1) if explain else found

    def outputs(self, rows: Source | Table) -> Array:
        """With several classes, a column for each, in the plan's order."""
        return np.concatenate([*map(self._outputs, self._encode(rows))])

    def explain(self, rows: Source | Table) -> pd.DataFrame:
        """For each row, the columns that did most to its score, their values and their effects.

        An effect is that column's part in the score's distance from a usual row's.
        """
        return pd.concat([*map(self._reasons, self._encode(rows))])

    def effects(self, rows: Source | Table) -> Array:
        """Every column's, in the plan's order."""
        return np.concatenate([*map(self._effects, self._encode(rows))])

    def save(self, folder: Path) -> None:
        files = self.predictor.files | {_LESSON: to_bytes(self.lesson)}
        digests = {name: sha256(data).hexdigest() for name, data in files.items()}
        card = _Card(origin=self.origin, files=digests)
        folder.mkdir(mode=0o700, parents=True)  # Its own part can give away the member's rows.
        for name, data in (files | {_CARD: card.model_dump_json(indent=2).encode()}).items():
            (folder / name).write_bytes(data)

    def _encode(self, rows: Source | Table) -> Iterator[_Encoded]:
        """In slices, because a text column is encoded as a value for each of its categories."""
        table, plan = read_table(rows, part="test"), self.origin.plan
        size = _VALUES_AT_ONCE // max(1, feature_count(plan))
        for start in range(0, len(table) or 1, size):
            indices = np.arange(start, min(start + size, len(table)))
            piece = table if len(table) <= size else table.take(indices)
            yield _Encoded(piece, features_of(piece, plan), is_readable(piece, plan))

    def _outputs(self, rows: _Encoded) -> Array:
        plan = self.origin.plan
        shape = (len(plan.classes),) if plan.task == "multiclass" else ()
        scores = rows.each(self.predictor.scores, shape)
        return in_own_units(plan, scores) if plan.task == "regression" else scores

    def _effects(self, rows: _Encoded) -> Array:
        plan = self.origin.plan
        if not plan.columns:
            raise InputError("only a model of columns or descriptors can explain its scores")
        effects = rows.each(self.predictor.effects, (width(plan.columns),))
        if plan.task == "regression":
            effects = in_own_units(plan, effects) - in_own_units(plan, np.zeros(1))
        firsts = np.searchsorted(sources(plan.columns), np.arange(len(plan.columns)))
        return np.add.reduceat(effects, firsts, axis=1)

    def _reasons(self, rows: _Encoded) -> pd.DataFrame:
        table, plan = rows.table, self.origin.plan
        effects, names = self._effects(rows), [column.name for column in plan.columns]
        # What lifted a row that stands above the usual, and what lowered one below it.
        strength = effects * np.where(effects.sum(axis=1) < 0, -1, 1)[:, None]
        strongest = np.argsort(-strength, axis=1, kind="stable")[:, :REASONS]
        reasons, every = {}, np.arange(len(table))
        if plan.smiles:
            table = Table(table.name, pd.DataFrame(rows.features, table.frame.index, names))
        cells = pd.concat([table.cells(name) for name in names], ignore_index=True)
        for rank, column in enumerate(strongest.T, 1):
            reasons[f"reason_{rank}"] = pd.Index(names).take(column).array
            reasons[f"value_{rank}"] = cells.take(column * len(table) + every).array
            reasons[f"effect_{rank}"] = pd.array(effects[every, column].round(4) + 0.0, "float64")
        found = pd.DataFrame(reasons, table.frame.index)
        return found.where(found["effect_1"].notna())


def load(folder: str | PathLike[str]) -> Detector:
    """Opens a member's model folder, such as `run/members/exchange-1`."""
    folder = Path(folder)
    try:
        card = _Card.model_validate_json((folder / _CARD).read_bytes())
        files = {name: (folder / name).read_bytes() for name in card.files}
    except OSError as error:
        raise InputError(
            f"{folder} is not a member's model folder, such as run/members/NAME: "
            f"cannot read {error.filename}"
        ) from error
    except ValidationError as error:
        raise InputError(f"{folder / _CARD} {unreadable(error, 'is damaged')}") from error
    for name, data in files.items():
        if sha256(data).hexdigest() != card.files[name]:
            raise InputError(f"{folder / name} has changed since the model was saved")
    lesson = safetensors.numpy.load(files.pop(_LESSON))
    return Detector(card.origin, method_for(card.origin.plan).restore(files, lesson), lesson)


def _in_pieces(work: Callable[[Array], Array], features: Array) -> Array:
    if len(features) <= _ROWS_TO_A_THREAD:
        return work(features)
    pieces = np.array_split(features, CORES * -(-len(features) // (CORES * _ROWS_TO_A_THREAD)))
    return np.concatenate(spread(work, pieces))
