"""Asking for a drill, and waiting for it."""

import secrets
import time
from collections.abc import Mapping
from pathlib import Path

from fedbus.deployment.operating import Console
from fedbus.planning import make_plan
from fedbus.runtime.blobs import digest_of_file
from fedbus.studies.drill import scenario_of
from fedbus_schemas.events import Drill
from fedbus_schemas.views import DrillView


def request_drill(
    console: Console, plan: Path, keys: Mapping[str, str], table: Path, own: Mapping[str, object]
) -> str:
    drill = Drill.model_validate(
        {
            "name": f"drill-{secrets.token_hex(4)}",
            "keys": make_plan(plan, keys).model_dump(mode="json", exclude_unset=True),
            "table": digest_of_file(table),
            "suffix": table.suffix.lower() if table.suffix[1:].isalnum() else "",
            **own,
        }
    )
    scenario_of(drill, table)  # Here, since an error may quote the table, and the log is public.
    console.operator.request_drill(drill, table.read_bytes())
    return drill.name


def result_of(console: Console, name: str) -> DrillView:
    while True:
        for view in console.gateway.view("/drills", list[DrillView]):
            if view.accepted.drill.name == name and view.report:
                return view
        time.sleep(1)
