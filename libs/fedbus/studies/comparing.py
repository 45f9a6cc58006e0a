"""`study`: every plan on every case, over seeds, each a real job on the embedded bus."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fedbus.attacks import Attack
from fedbus.data.dealing import hold_out, seeded
from fedbus.data.files import name_of, read_table
from fedbus.data.images import has_test_part, is_npz
from fedbus.data.rows import Rows
from fedbus.errors import FedbusError, InputError, choose
from fedbus.methods import Method, method_class, method_for
from fedbus.methods.fedminmax import group_of
from fedbus.models.losses import row_accuracies, row_losses
from fedbus.models.metrics import MEASURES, quality
from fedbus.planning import Environment, make_plan
from fedbus.rounds.measuring import held_out
from fedbus.simulation.job import FinishedJob, Progress, run_job
from fedbus.simulation.scenario import Scenario, read_scenario
from fedbus.studies.design import Case, Design, Keys
from fedbus.studies.scheduling import map_jobs
from fedbus.tensors import Array
from fedbus_schemas.events import Measures
from fedbus_schemas.types import Value


class Run(Value):
    case: str
    plan: str
    seed: int
    measure: str
    curve: tuple[float, ...]  # The shared model on the test rows, after each round.
    worst_group_loss: float | None  # Of the last, by attributes, or with none by class.
    member_accuracies: tuple[float, ...]  # Each one's last model, on its own held-out rows.
    fairness: tuple[Measures, ...]
    picks: dict[str, int]
    attackers: tuple[str, ...]
    late_attacker_picks: float  # Their share, in the last third of the rounds.
    most_probed: int


class Study(Value):
    version: Literal[1] = 1
    title: str
    notes: tuple[str, ...]
    runs: tuple[Run, ...]


@dataclass(frozen=True)
class _Order:
    names: tuple[str, str]  # The case's and the plan's.
    case: Case
    keys: Keys
    honest_only: bool
    data: Path
    seed: int


def study(
    file: str | PathLike[str],
    data: str | PathLike[str] | None = None,
    *,
    quick: bool = False,
    seeds: int | None = None,
    first_seed: int = 0,
    cases: Sequence[str] = (),
    plans: Sequence[str] = (),
    set: Mapping[str, object] | None = None,
    progress: Progress = lambda line: None,
) -> Study:
    """Runs `fedbus study`. The cases' files are in `data`, or else beside the study's."""
    design, folder = Design.read(Path(file), quick=quick), Path(data or Path(file).parent)
    orders = [
        _Order(
            (case, plan),
            choose("case", case, design.cases),
            honest_only=choose("plan", plan, design.plans).honest_only,
            keys=design.keys(case, plan) | {"seed": seed} | dict(set or {}),
            data=folder,
            seed=seed,
        )
        for case in cases or design.cases
        for plan in plans or design.plans
        for seed in range(first_seed, first_seed + (seeds or design.seeds))
    ]
    # A slip should not wait for hours of other runs.
    methods = {method_class(make_plan(None, order.keys)) for order in orders}
    for order in orders:
        named = (*order.case.files, order.case.test, order.case.public, order.case.reference)
        if missing := [name for name in named if name and not (folder / name).exists()]:
            raise InputError(f"{folder} has no {missing[0]}; give the cases' folder as --data")
    runs = []
    for number, run in enumerate(map_jobs(_run, orders, methods), 1):
        progress(f"job {number} of {len(orders)}: {run.case}, {run.plan}: {run.curve[-1]:.3f}")
        runs.append(run)
    return Study(title=design.title, notes=design.notes, runs=tuple(runs))


def _run(order: _Order) -> Run:
    try:
        scenario, case = _scenario(order), order.case
        attack = Attack.parse(case.attack, len(scenario.tables)) if case.attack else None
        if attack and order.honest_only:
            honest = dict(list(scenario.tables.items())[attack.count :])
            scenario, attack = replace(scenario, tables=honest), None
        limits = Environment.read().limits(delta=scenario.plan.privacy.delta)
        job = run_job(scenario, attack, limits, order.seed, with_test_logits=True)
    except FedbusError as error:
        raise type(error)(f"{', '.join(order.names)}: {error}") from None

    assert scenario.test
    test, task, rosters = scenario.test, job.plan.task, job.chronicle.rosters
    late = [name for roster in rosters[2 * len(rosters) // 3 :] for name in roster]
    return Run(
        case=order.names[0],
        plan=order.names[1],
        seed=order.seed,
        measure=MEASURES[task],
        curve=tuple(quality(task, test.labels, logits) or 0.0 for logits in job.test_logits),
        worst_group_loss=_worst_group_loss(task, test, job.test_logits[-1]),
        member_accuracies=_member_accuracies(method_for(job.plan), scenario, job),
        fairness=tuple(job.chronicle.fairness),
        picks=job.chronicle.picks,
        attackers=tuple(job.attackers),
        late_attacker_picks=sum(name in job.attackers for name in late) / len(late),
        most_probed=job.chronicle.most_probed,
    )


def _scenario(order: _Order) -> Scenario:
    case, random = order.case, seeded(order.seed)
    paths = [order.data / name for name in case.files]
    tables = {name_of(path): read_table(path) for path in paths}
    if case.rows:
        tables = {n: hold_out(t, case.rows, "a sample", random)[0] for n, t in tables.items()}
    others: dict[str, Any] = {
        kind: order.data / name
        for kind in ("test", "public", "reference")
        if (name := getattr(case, kind))
    }
    if is_npz(paths[0]) and has_test_part(paths[0]):
        others.setdefault("test", paths[0])
    plan = make_plan(None, order.keys)
    scenario = read_scenario(
        tables, plan, random=random, drop=case.drop, split=case.split, by=case.by, **others
    )
    if scenario.test is None:
        raise InputError("it needs `test` rows, or a `split`")
    return scenario


def _worst_group_loss(task: str, test: Rows, logits: Array) -> float | None:
    if task == "regression" and test.groups is None:
        return None
    losses, groups = row_losses(task, test.labels, logits), group_of(test)
    return max(
        (float(losses[groups == g].mean()) for g in np.unique(groups[groups >= 0])), default=None
    )


def _member_accuracies(method: Method, scenario: Scenario, job: FinishedJob) -> tuple[float, ...]:
    found = []
    for name in (name for name in scenario.tables if name not in job.attackers):
        rows = scenario.rows[name]
        if (held := held_out(job.plan, len(rows))).any():
            scores = method.fit(rows.take(~held), job.lessons[name]).scores(rows.features[held])
            found.append(float(row_accuracies(job.plan.task, rows.labels[held], scores).mean()))
    return tuple(found)
