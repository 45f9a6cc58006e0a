"""`attack poisoning`: every attack against every rule, each a real job on the embedded bus."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from statistics import fmean
from typing import Any, Literal

import numpy as np

from fedbus.attacks import ATTACKS
from fedbus.data.dealing import seeded
from fedbus.data.rows import Rows
from fedbus.errors import InputError, choose
from fedbus.methods import method_class
from fedbus.models.metrics import MEASURES
from fedbus.planning import Environment, make_plan
from fedbus.rules import RULES, intolerance, resolved
from fedbus.simulation.job import Progress
from fedbus.simulation.scenario import Members, Scenario, read_scenario
from fedbus.studies.scheduling import map_jobs
from fedbus.studies.trials import HONEST_ONLY, NO_ATTACK, Cell, Trial, attack_of, run_trial
from fedbus_schemas.types import Value

_HELD_OUT = 5  # Without test rows, every fifth of each member's.


class Poisoning(Value):
    version: Literal[1] = 1
    members: int
    attackers: int
    runs: int
    default_rule: str
    measure: str
    baseline: Cell
    cells: tuple[Cell, ...]
    notes: tuple[str, ...]


def poisoning(
    members: Members,
    label: str | None = None,
    *,
    attackers: int | None = None,
    attacks: Sequence[str] = (),
    rules: Sequence[str] = (),
    runs: int = 1,
    plan: str | PathLike[str] | None = None,
    set: Mapping[str, object] | None = None,
    seed: int = 0,
    progress: Progress = lambda line: None,
    **tables: Any,
) -> Poisoning:
    """Runs `fedbus attack poisoning`. `tables` are `simulate`'s `public`, `test`, `split`..."""
    draft = make_plan(plan, set or {}, label=label)
    method_class(draft)
    scenario = read_scenario(members, draft, random=seeded(seed), **tables)
    return poisoning_of(scenario, attackers, attacks, rules, runs, seed, progress)


def poisoning_of(
    scenario: Scenario,
    attackers: int | None = None,
    attacks: Sequence[str] = (),
    rules: Sequence[str] = (),
    runs: int = 1,
    seed: int = 0,
    progress: Progress = lambda line: None,
) -> Poisoning:
    scenario, draft, size = (
        _with_test_rows(scenario).unvalued(),
        scenario.plan,
        len(scenario.tables),
    )
    count = draft.byzantine or max(1, size // 4) if attackers is None else attackers
    if not 0 < count <= size - draft.quorum or runs < 1:
        raise InputError(
            f"it needs a run or more, an attacker or more, and a quorum of {draft.quorum} honest "
            f"members; it has {runs} runs, and {count} attackers among {size}"
        )
    for attack in attacks:
        attack_of(attack, count, size)
    if not (method_class(scenario.plan).knows_harms() or scenario.plan.probes):
        scenario = replace(scenario, reference=None)
    default = resolved(scenario.plan.rule, has_reference=_can_judge(scenario))
    if not (
        usable := [
            *_usable(
                rules or (["mean"] if draft.secure_aggregation else list(RULES)), scenario, count
            )
        ]
    ):
        raise InputError(scenario.notes[-1].removesuffix("."))
    suited = [name for name, kind in ATTACKS.items() if kind.suits(scenario.plan)]
    pairs = [(HONEST_ONLY, "mean")]
    pairs += [(attack, rule) for attack in (NO_ATTACK, *(attacks or suited)) for rule in usable]

    limits = Environment.read().limits(delta=draft.privacy.delta)
    trials = [Trial(scenario, limits, count, *p, seed + run) for p in pairs for run in range(runs)]
    outcomes = []
    for number, (trial, outcome) in enumerate(
        zip(trials, map_jobs(run_trial, trials, [method_class(draft)]), strict=True), 1
    ):
        progress(f"job {number} of {len(trials)}: {trial.attack}, under {trial.rule}")
        outcomes.append(outcome)
    baseline, *cells = (
        _mean(outcomes[at : at + runs], fmean(cell.score for cell in outcomes[:runs]))
        for at in range(0, len(outcomes), runs)
    )
    return Poisoning(
        members=size,
        attackers=count,
        runs=runs,
        default_rule=default,
        measure=MEASURES[scenario.plan.task],
        baseline=baseline,
        cells=tuple(cells),
        notes=tuple(scenario.notes),
    )


def _usable(rules: Sequence[str], scenario: Scenario, attackers: int) -> Iterator[str]:
    size = min(len(scenario.tables), scenario.plan.roster_size or len(scenario.tables))
    for name in dict.fromkeys(rules):
        rule = resolved(name, has_reference=_can_judge(scenario))
        if choose("rule", rule, RULES).needs_reference and not _can_judge(scenario):
            scenario.notes.append(f"{rule} is left out: it needs --reference.")
        elif rule != "mean" and (problem := intolerance(rule, attackers, size)):
            scenario.notes.append(f"{rule} is left out: {problem}.")
        else:
            yield rule


def _can_judge(scenario: Scenario) -> bool:
    return scenario.reference is not None and method_class(scenario.plan).knows_harms()


def _with_test_rows(scenario: Scenario) -> Scenario:
    """The reference rows will not do, since a rule has seen them."""
    if scenario.test is None:
        hands = scenario.rows.values()
        out = [seeded(0).permutation(len(own)) % _HELD_OUT == 0 for own in hands]
        held = Rows.pooled([own.take(flags) for own, flags in zip(hands, out, strict=True)])
        scenario.notes.append(
            "With no --test, a fifth of each member's rows was held out to score."
        )
        scenario = replace(scenario.keeping([~flags for flags in out]), test=held)
    if scenario.test is None or not np.ptp(scenario.test.labels, axis=0).any():
        raise InputError("the test rows hold one class only, so they cannot show any damage")
    return scenario


def _mean(runs: Sequence[Cell], baseline: float) -> Cell:
    figures = [name for name, value in runs[0] if isinstance(value, float)]
    means = {name: fmean(getattr(run, name) for run in runs) for name in figures}
    return runs[0].model_copy(update=means | {"damage": baseline - means["score"]})
