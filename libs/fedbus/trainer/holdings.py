"""The member's table: its labelled rows, and who is who among them."""

import logging
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from cryptography.hazmat.primitives import hashes, hmac

from fedbus.data.cells import fold
from fedbus.data.columns import VERSION_COLUMN
from fedbus.data.images import image_shape
from fedbus.data.rows import Rows, columns_read, is_labelled, labelled_rows, misfits
from fedbus.data.table import Table
from fedbus.errors import InputError, listed
from fedbus.fitting.giveaways import giveaways
from fedbus.methods import method_class
from fedbus.tensors import Array
from fedbus_schemas.plan import Plan
from fedbus_schemas.types import Value

if TYPE_CHECKING:
    from fedbus.networks.workload import TorchTask


log = logging.getLogger(__name__)


class IdKey(Value):
    """Ids are kept only as hashes under this key, which never leaves the member."""

    column: str
    secret: str

    @classmethod
    def new(cls, column: str) -> "IdKey":
        return cls(column=column, secret=secrets.token_hex(32))

    @property
    def book(self) -> str:
        """A public name for it, by which the accountant notices a ledger that was lost."""
        return self.hashes([""]).tobytes().hex()  # No row has that id.

    def hashes(self, ids: list[str]) -> Array:
        """64 bits each. Were two to collide, a new row would only be charged as an old one."""
        keyed = hmac.HMAC(bytes.fromhex(self.secret), hashes.SHA256())

        def hashed(id: str) -> bytes:
            (copy := keyed.copy()).update(id.encode())
            return copy.finalize()[:8]

        return np.frombuffer(b"".join(map(hashed, ids)), "<u8")


@dataclass
class Holdings:
    table: Table
    label: str | None = None  # The member's own name for the plan's label column.
    key: IdKey | None = None
    _rows: dict[Plan, Rows] = field(default_factory=dict)
    _hashes: Array | None = None

    def objection(self, plan: Plan) -> str | None:
        """From the header alone, and the images' shape."""
        if plan.network.model == "custom":
            return "it has a table, and the plan is for members with a network of their own"
        used = [self.label or plan.label, *columns_read(plan)]
        pinned = [VERSION_COLUMN] if plan.feature_version else []
        if missing := [name for name in used + pinned if not self.table.has(name)]:
            return f"its table has no column {listed(missing, 5)}"
        if plan.image and image_shape(self.table) != plan.image:
            return f"its table does not hold images of shape {plan.image}"
        if self.key and fold(self.key.column) in map(fold, used):
            return "the plan would train on its id column"
        return None

    def rows(self, plan: Plan) -> Rows:
        if plan not in self._rows:
            method_class(plan).require_installed()  # Better now than after the first charge.
            self._rows = {plan: labelled_rows(self.table, self._own(plan))}
        return self._rows[plan]

    def doubts(self, plan: Plan) -> Iterator[str]:
        """What the member should look at in its table. None of it may leave."""
        rows = self.rows(plan)
        yield from list(self.table.problems or ())
        for name in (self.label or plan.label, *columns_read(plan)):
            cells = self.table.cells(name)
            if cells.dtype == "str" and cells.str.contains("\N{REPLACEMENT CHARACTER}").any():
                encoding = self.table.format.encoding
                yield f"Column {name!r} holds text that is not {encoding}; give --encoding."
        if not len(rows):
            yield f"No row of {self.table.name} has a label that the plan knows, so none is used."
        yield from giveaways([rows], plan)
        yield from misfits(self.table, self._own(plan))

    def log_doubts(self, job: str, plan: Plan) -> None:
        """Through the log, so that a caller without a `progress` function is told too."""
        for doubt in self.doubts(plan):
            log.warning("%s: %s", job, doubt)

    def log_unknown_ids(self, known_hashes: Array) -> None:
        """A table of new customers looks the same as one whose ids were reformatted."""
        if self.key and len(known_hashes) and not np.isin(self._hash_ids(), known_hashes).any():
            log.warning(
                "No id in column %r of %s was in an earlier job, so every row starts a fresh "
                "budget. If the ids were only reformatted, stop and restore their old spelling.",
                self.key.column,
                self.table.name,
            )

    def hashes(self, plan: Plan) -> Array:
        """Of the ids of `rows(plan)`."""
        labelled: Array = self._hash_ids()[is_labelled(self.table, self._own(plan))]
        return labelled

    def _hash_ids(self) -> Array:
        assert self.key
        if self._hashes is None:
            self._hashes = self.key.hashes(unique_ids(self.table, self.key.column))
        return self._hashes

    def _own(self, plan: Plan) -> Plan:
        return plan.model_copy(update={"label": self.label or plan.label})


class OwnNetwork(Holdings):
    """In place of a table, a network and loader of the member's own."""

    def __init__(self, task: "TorchTask") -> None:
        super().__init__(Table("the loader", pd.DataFrame()))
        self.task = task
        self._objections: dict[Plan, str | None] = {}

    def objection(self, plan: Plan) -> str | None:
        from fedbus.networks.trial import try_network

        if plan not in self._objections:
            self._objections[plan] = self.task.objection(plan) or try_network(self.task, plan)
        return self._objections[plan]

    def rows(self, plan: Plan) -> Rows:
        return self.task.rows(plan)

    def doubts(self, plan: Plan) -> Iterator[str]:
        return iter(())


def unique_ids(table: Table, column: str) -> list[str]:
    (places,), ids = replace(table, problems=None).ids(column)  # No plan can provoke this.
    if len(ids) < len(table):
        repeated = np.flatnonzero(places == np.argmax(np.bincount(places) > 1))
        raise InputError(
            f"{table.bad_cell(column, repeated[1], f'as does {table.place(repeated[0])}')}; "
            "one customer would count twice, so give each id one row"
        )
    every: list[str] = ids.index[places].tolist()
    return every
