"""Drills, one at a time. Each runs in a subprocess, so it cannot stall or crash the service."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from fedbus.runtime.blobs import MissingBlob
from fedbus.runtime.service import Context, Events, Rejection
from fedbus_attack_evaluation.tables import Waiting, queue
from fedbus_schemas.events import Drill, DrillAccepted, DrillFindings, DrillReported, RequestDrill

MAX_SECONDS = 3600
MAX_WAITING = 10
_POLL_SECONDS = 1
_INHERITED = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "TMPDIR", "LANG", "CUDA_VISIBLE_DEVICES")


class _Run:
    def __init__(self, drill: Drill, table: Path) -> None:
        self._folder, self._started = Path(tempfile.mkdtemp(prefix="drill-")), time.monotonic()
        (self._folder / "drill.json").write_text(drill.model_dump_json(), encoding="utf-8")
        shutil.copy(table, self._folder / f"table{drill.suffix}")
        self._process = subprocess.Popen(
            [sys.executable, "-m", "fedbus.studies.drill", self._folder],
            stdin=subprocess.PIPE,  # It ends when this closes, as when the service is killed.
            env={name: os.environ[name] for name in _INHERITED if name in os.environ},
            start_new_session=True,
        )

    def outcome(self) -> DrillFindings | str | None:
        """None while it runs."""
        late = time.monotonic() - self._started > MAX_SECONDS
        if self._process.poll() is None and not late:
            return None
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        try:
            return DrillFindings.model_validate_json((self._folder / "findings.json").read_bytes())
        except (OSError, ValueError):
            # The cause may quote the table, so it goes to the service's own log.
            return (
                f"it took over {MAX_SECONDS} s" if late else "it failed; the service's log says why"
            )
        finally:
            shutil.rmtree(self._folder)


# Not stored: after a restart the drill at the head of the queue simply starts again.
_runs: dict[str, _Run] = {}


def accept(ctx: Context, request: RequestDrill) -> Events:
    waiting = queue.under(ctx.sql)
    if len(waiting) >= MAX_WAITING or (request.drill.name,) in waiting:
        raise Rejection(f"that drill, or {MAX_WAITING} others, are already waiting")
    queue.put(ctx.sql, request.drill.name, value=Waiting(drill=request.drill, since=ctx.now))
    ctx.set_deadline("drills", ctx.now)
    yield DrillAccepted(drill=request.drill, by=request.by)


def tend(ctx: Context, subject: str) -> Events:
    if not (waiting := queue.under(ctx.sql).values()):
        return
    ctx.set_deadline(subject, ctx.now + _POLL_SECONDS)
    drill = min(waiting, key=lambda each: (each.drill.name not in _runs, each.since)).drill
    try:
        if drill.name not in _runs:
            _runs[drill.name] = _Run(drill, ctx.blobs.path(drill.table))
        outcome = _runs[drill.name].outcome()
    except MissingBlob:
        outcome = "its table is not stored"
    if outcome is None:
        return
    _runs.pop(drill.name, None)
    queue.put(ctx.sql, drill.name, value=None)
    if isinstance(outcome, str):
        yield DrillReported(drill=drill, findings=None, failure=outcome)
    else:
        yield DrillReported(drill=drill, findings=outcome)
