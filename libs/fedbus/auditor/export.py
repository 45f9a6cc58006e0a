"""A log as files: `audit.jsonl`, which ends in a seal, and its public key, `audit.pub`."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from fedbus.auditor.checker import log_key
from fedbus.rules import RULES
from fedbus.runtime.signing import Signed
from fedbus_schemas import events

if TYPE_CHECKING:
    import pandas as pd


def write_log(
    folder: Path, charter: events.Charter, entries: Iterable[events.LogEntry], seal: events.LogSeal
) -> None:
    with (folder / "audit.jsonl").open("w", encoding="utf-8") as file:
        for entry in entries:
            print(entry.model_dump_json(), file=file)
        print(seal.model_dump_json(), file=file)
    (folder / "audit.pub").write_text(f"{log_key(charter)}\n")


def as_table(decisions: Iterable[Signed]) -> Iterator["pd.DataFrame"]:
    """A row for each, in pieces. `data` holds the whole decision as JSON."""
    import pandas as pd

    numbered = enumerate(decisions)
    while rows := [_row(index, signed) for index, signed in islice(numbered, 5000)]:
        yield pd.DataFrame(rows, dtype="str")


def _row(index: int, signed: Signed) -> dict[str, object]:
    message, data = signed.message, signed.message.data
    member = data.get("member")
    findings = signed.event.findings if isinstance(signed.event, events.UpdateJudged) else ()
    return {
        "index": index,
        "time": message.time.isoformat(),
        "source": message.source,
        "type": message.type,
        "job": signed.event.scope,
        "round": data.get("round", ""),
        "member": member["pseudonym"] if isinstance(member, dict) else member,
        "outcome": data.get("outcome"),
        "reason": data.get("reason") or "; ".join(finding.reason for finding in findings),
        "by": data.get("by"),
        "data": json.dumps(data, ensure_ascii=False),
    }


def blobs_named(event: events.Event) -> Iterator[str]:
    """What replay reads for this decision. A verdict's evidence then names its update."""
    match event:
        case events.JobAdmitted():
            yield event.basis
            if event.reference_rows and (
                RULES[event.plan.rule].needs_reference or event.plan.probes
            ):
                yield event.reference_rows
        case events.UpdateJudged() if event.commitment:
            yield event.commitment
        case events.RoundClosed():
            yield from filter(None, (event.model, event.direction, event.memory, event.transcript))
