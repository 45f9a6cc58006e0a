"""A drill, as attack evaluation starts it: python -m fedbus.studies.drill FOLDER."""

import os
import signal
import sys
import threading
from pathlib import Path

from fedbus.attacks import ATTACKS
from fedbus.data.dealing import seeded
from fedbus.data.files import read_table
from fedbus.methods import method_for
from fedbus.planning import make_plan
from fedbus.simulation.scenario import Scenario, read_scenario
from fedbus.studies.membership import Trial, attack_level, audit_scenario
from fedbus.studies.poisoning import poisoning_of
from fedbus.studies.trials import NO_ATTACK, attack_of
from fedbus_schemas.events import Drill, DrillFindings

_USUAL = ("label-flip", "hide", "sign-flip")
_RUNS = 3
_TRIALS = 400


def scenario_of(drill: Drill, table: Path) -> Scenario:
    """Raises InputError for a table or an attack that will not do."""
    for attack in drill.attacks:
        attack_of(attack, 1, drill.members)
    tables = {"table": read_table(table)}
    plan = make_plan(None, drill.keys)
    return read_scenario(tables, plan, random=seeded(0), split=drill.members, by=drill.dealt)


def run(drill: Drill, table: Path) -> DrillFindings:
    scenario = scenario_of(drill, table)
    plan = scenario.plan
    attacks = drill.attacks or [name for name in _USUAL if ATTACKS[name].suits(plan)]
    poisoned = poisoning_of(scenario, attacks=attacks, rules=[plan.rule])
    exposed = attack_level(scenario, Trial(drill.shadows, _RUNS), lambda line: None)
    # With noise on each step every trial trains, which would take hours.
    quick = plan.privacy.member_adds_noise and not method_for(plan).schedule.sampling
    return DrillFindings(
        plan=plan,
        rows=sum(map(len, scenario.rows.values())),
        measure=poisoned.measure,
        score=poisoned.baseline.score,
        damage={cell.attack: cell.damage for cell in poisoned.cells if cell.attack != NO_ATTACK},
        membership=exposed.attacks,
        canary=audit_scenario(scenario, _TRIALS) if quick else None,
    )


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    os.nice(10)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    folder = Path(sys.argv[1])
    asked = Drill.model_validate_json((folder / "drill.json").read_bytes())
    found = run(asked, folder / f"table{asked.suffix}")
    (folder / "findings.json").write_text(found.model_dump_json(), encoding="utf-8")
