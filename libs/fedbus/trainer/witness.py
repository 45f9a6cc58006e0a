"""The member as a witness of the log: a receipt for each update, and the last checkpoint it saw."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import model_validator

from fedbus.auditor.checker import log_key
from fedbus.auditor.files import opened, read_text
from fedbus.auditor.proving import checked_consistency, checked_inclusion
from fedbus.errors import CheckFailed
from fedbus.merkle.notes import cosign
from fedbus.remote.gateway import Gateway
from fedbus.runtime.files import read_stored, write_whole
from fedbus.runtime.settings import DAY
from fedbus.runtime.signing import Rejection, authorise
from fedbus_schemas.events import UpdateJudged
from fedbus_schemas.proofs import Consistency, Inclusion
from fedbus_schemas.types import Value
from fedbus_schemas.views import Receipts

GRACE_SECONDS = 30.0  # For the verdict on an update that came just after its round closed.
AlarmCode = Literal["fork", "missing"]


class Witnessed(Value):
    version: Literal[2] = 2
    entries: int = 0
    receipts: int = 0
    # Each update without a receipt, as JOB/ROUND, and since when it has been waited for.
    waiting: dict[str, float] = {}
    closed: dict[str, float] = {}  # Of those, the ones whose rounds the log has closed.
    alarms: tuple[str, ...] = ()
    # One for each alarm. A fork alarm is permanent; the others clear at the next good check.
    alarm_codes: tuple[AlarmCode, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: Any) -> Any:
        """Version 1 had no codes, and each of its fork alarms held the word "forked"."""
        if not (isinstance(stored, dict) and stored.get("version") == 1):
            return stored
        codes = ["fork" if "forked" in text else "missing" for text in stored.get("alarms", ())]
        return stored | {"version": 2, "alarm_codes": codes}

    def list_alarms(self) -> dict[str, AlarmCode]:
        return dict(zip(self.alarms, self.alarm_codes, strict=True))

    def replace_alarms(self, alarms: Mapping[str, AlarmCode]) -> "Witnessed":
        return self.model_copy(update={"alarms": (*alarms,), "alarm_codes": (*alarms.values(),)})

    @property
    def summary(self) -> str:
        waiting = f", and {len(self.waiting)} more are not in it yet" if self.waiting else ""
        held = f"{self.receipts} of your updates{waiting}"
        return f"The log of {self.entries} entries has not forked, and is proved to hold {held}."


@dataclass
class Witness:
    """It keeps `checkpoint`, `receipts/JOB/ROUND.json` and `witness.json` in `state`."""

    gateway: Gateway
    state: Path
    member: str

    def check(self, sent: Sequence[tuple[str, int]], others: Sequence[str] = ()) -> Witnessed:
        """`sent` are jobs and rounds that it answered, and `others` checkpoints that peers saw."""
        before = witnessed(self.state)
        forks = {text: code for text, code in before.list_alarms().items() if code == "fork"}
        try:
            note, size = self._head(others)
        except _Fork as fork:
            found = before.replace_alarms(before.list_alarms() | {str(fork): "fork"})
        else:
            found = self._receipts(sent, before, note, size)
            found = found.replace_alarms({**forks, **found.list_alarms()})
        write_whole(self.state / "witness.json", found.model_dump_json().encode())
        return found

    def _head(self, others: Sequence[str]) -> tuple[str, int]:
        """One new checkpoint, which must extend its own last and each of the others."""
        key, path = log_key(self.gateway.charter), self.state / "checkpoint"
        note = self.gateway.view("/log/head", str)
        size, own = (
            opened(note, key, "the log's head").size,
            [read_text(path)] if path.exists() else [],
        )
        for earlier in (*own, *others):
            old = opened(earlier, key, "the given file").size
            path_up = (
                self.gateway.view("/log/consistency", tuple[str, ...], old=old, size=size)
                if old <= size
                else ()
            )
            proof = Consistency(earlier=earlier, hashes=path_up, checkpoint=note)
            try:
                checked_consistency(proof, key)
            except CheckFailed as failure:
                write_whole(self.state / "fork.json", proof.model_dump_json().encode())
                raise _Fork(str(failure)) from None
        cosigned = cosign(note, self.member, self.gateway.key, int(time.time()))
        write_whole(path, cosigned.encode())
        self.gateway.cosign(cosigned)
        return note, size

    def _receipts(
        self, sent: Sequence[tuple[str, int]], before: Witnessed, note: str, size: int
    ) -> Witnessed:
        lacking: dict[str, set[int]] = defaultdict(set)
        for job, round in sent:
            if not self._path(job, round).exists():
                lacking[job].add(round)
        now, waiting, closed = time.time(), {}, {}
        for job, rounds in lacking.items():
            last_closed = self._collect(job, rounds, note, size)
            for round in rounds:
                name = f"{job}/{round}"
                waiting[name] = before.waiting.get(name, now)
                if round <= last_closed:
                    closed[name] = before.closed.get(name, now)
        missing = [
            f"its update for round {name} was acknowledged, but is missing from the log"
            for name, since in sorted(waiting.items())
            if now - closed.get(name, now) > GRACE_SECONDS or now - since > DAY
        ]
        receipts = len(sent) - len(waiting)
        found = Witnessed(entries=size, receipts=receipts, waiting=waiting, closed=closed)
        return found.replace_alarms(dict.fromkeys(missing, "missing"))

    def _collect(self, job: str, rounds: set[int], note: str, size: int) -> int:
        """Takes from `rounds` each that it gets a receipt for. Returns the last that is closed."""
        start = min(rounds)
        while True:
            page = self.gateway.view("/log/receipts", Receipts, job=job, round=start, size=size)
            for proof in (each.model_copy(update={"checkpoint": note}) for each in page.proofs):
                if (round := self._receipt_for(job, proof)) is not None and round in rounds:
                    write_whole(self._path(job, round), proof.model_dump_json().encode())
                    rounds.remove(round)
            if not (later := [r for r in rounds if page.more and r >= page.more > start]):
                return page.last_closed
            start = min(later)

    def _receipt_for(self, job: str, proof: Inclusion) -> int | None:
        """The round, if it proves a verdict on an update of this member's in that job."""
        charter = self.gateway.charter
        try:
            authorise(signed := checked_inclusion(proof, log_key(charter)), charter)
        except (CheckFailed, Rejection):
            return None
        if not isinstance(verdict := signed.event, UpdateJudged) or verdict.outcome == "absent":
            return None
        return verdict.round if (verdict.job, verdict.member) == (job, self.member) else None

    def _path(self, job: str, round: int) -> Path:
        return self.state / "receipts" / job / f"{round}.json"


class _Fork(Exception):
    pass


def witnessed(state: Path) -> Witnessed:
    path = state / "witness.json"
    return read_stored(Witnessed, path) if path.exists() else Witnessed()
