"""`attack membership` and `attack canary` on simulated members."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from statistics import fmean
from typing import Any

import numpy as np

from fedbus.data.dealing import seeded
from fedbus.data.rows import Rows
from fedbus.errors import InputError
from fedbus.leakage.canary import audit
from fedbus.leakage.membership import Level, Membership, attack, level
from fedbus.leakage.shadows import halves, train_shadows
from fedbus.methods import method_class, method_for
from fedbus.models.metrics import MEASURES, quality
from fedbus.planning import Environment, make_plan
from fedbus.privacy.gaussian import bounded
from fedbus.privacy.noise import NoiseSource
from fedbus.rounds.measuring import held_out
from fedbus.rules import RULES
from fedbus.simulation.job import FinishedJob, Progress, run_job
from fedbus.simulation.scenario import Members, Scenario, read_scenario
from fedbus_schemas.leakage import CanaryBound

SWEEP = (None, 8.0, 3.0, 1.0)
WITHHELD = 0.25


@dataclass(frozen=True)
class Trial:
    shadows: int = 64
    runs: int = 5
    seed: int = 0


def membership(
    members: Members,
    label: str | None = None,
    *,
    epsilons: Sequence[float | None] = (),
    shadows: int = Trial.shadows,
    runs: int = Trial.runs,
    plan: str | PathLike[str] | None = None,
    set: Mapping[str, object] | None = None,
    seed: int = 0,
    progress: Progress = lambda line: None,
    **tables: Any,
) -> Membership:
    """Runs `fedbus attack membership`. None among `epsilons` is privacy off.

    Without them it sweeps, unless the plan states its privacy. `tables` are as for `simulate`.
    """
    if shadows < 4 or runs < 1:
        raise InputError(f"it needs 4 shadows or more, and a run, not {shadows} and {runs}")
    keys = dict(set or {})
    stated = make_plan(plan, keys).privacy
    own = bool(
        stated.epsilon or stated.round_epsilon or stated.noise_multiplier or stated.unit == "off"
    )
    changes = (
        [{}] if own and not epsilons else [_privacy(stated.unit, e) for e in epsilons or SWEEP]
    )
    levels, notes = [], []
    for change in changes:
        # Read again for each, since a method's defaults depend on its privacy.
        method_class(draft := make_plan(plan, keys | change, label=label))
        scenario = read_scenario(members, draft, random=seeded(seed), **tables)
        try:
            levels.append(attack_level(scenario, Trial(shadows, runs, seed), progress))
        except InputError as refusal:
            if len(changes) == 1:
                raise
            notes.append(f"ε = {draft.privacy.epsilon} is left out, as {refusal}.")
    if not levels:
        raise InputError(notes[0].removesuffix("."))
    withheld = f"In each of {runs} jobs, each member withheld a random {WITHHELD:.0%} of its rows."
    return Membership(
        method=scenario.plan.method,
        measure=MEASURES[scenario.plan.task],
        shadows=shadows,
        levels=tuple(levels),
        notes=(withheld, *notes, *scenario.notes),
    )


def attack_level(scenario: Scenario, trial: Trial, progress: Progress) -> Level:
    """The targets are real jobs, and only what those published is attacked."""
    hands, random = list(scenario.rows.values()), seeded(trial.seed, 1)
    limits = Environment.read().limits(delta=scenario.plan.privacy.delta)
    jobs, truths, scores = [], [], []
    for run in range(trial.runs):
        kept = [random.permutation(len(hand)) >= int(WITHHELD * len(hand)) for hand in hands]
        own = scenario.keeping(kept).unvalued()
        jobs.append(job := run_job(own, None, limits, trial.seed + run))
        for flags in kept:  # Rows that a member holds out to evaluate on are not trained on.
            flags[flags] = ~held_out(job.plan, int(flags.sum()))
        truths.append(np.concatenate(kept))
        scores += _scores(own, job)
        progress(f"job {run + 1} of {trial.runs} has published its model")

    method, basis, rows = method_for(job.plan), job.basis, Rows.pooled(hands)
    progress(f"training {trial.shadows} shadows")
    masks, truth = (
        halves(trial.shadows, len(rows), float(np.mean(truths)), random),
        np.array(truths),
    )
    reference = scenario.reference if RULES[job.plan.rule].needs_reference else None
    models = train_shadows(method, basis, hands, masks, f"shadows/{trial.seed}", reference)
    rankings, _ = attack(method, basis, rows, (models, masks), ([job.model for job in jobs], truth))
    epsilon = bounded(method.schedule.epsilon(job.plan.privacy.delta))
    return level(rankings, truth, epsilon, fmean(scores) if scores else None)


def canary(
    members: Members,
    label: str | None = None,
    *,
    trials: int = 1000,
    confidence: float = 0.95,
    plan: str | PathLike[str] | None = None,
    set: Mapping[str, object] | None = None,
    seed: int | None = None,
    **tables: Any,
) -> CanaryBound:
    """Runs `fedbus attack canary`. Without a seed the noise is what a real trainer would draw."""
    method_class(draft := make_plan(plan, set or {}, label=label))
    scenario = read_scenario(members, draft, random=seeded(seed or 0), **tables)
    return audit_scenario(scenario, trials, confidence, seed)


def audit_scenario(
    scenario: Scenario, trials: int, confidence: float = 0.95, seed: int | None = None
) -> CanaryBound:
    if trials < 20 or not 0.5 <= confidence < 1:
        raise InputError("it needs 20 trials or more, and a confidence from 0.5 to below 1")
    method, hands = method_for(scenario.plan), list(scenario.rows.values())
    if scenario.plan.privacy.trusts_operator:
        raise InputError("under privacy.noise_at=aggregator a trainer adds no noise to audit")
    basis = method.prepare(scenario.given)
    model, noise = (
        method.start(basis, [*map(len, hands)]),
        NoiseSource(None if seed is None else f"{seed}"),
    )
    return audit(method, basis, model, Rows.pooled(hands), trials, confidence, noise)


def _privacy(unit: str, epsilon: float | None) -> dict[str, object]:
    if epsilon is None:
        return {"privacy.unit": "off", "privacy.epsilon": None}
    return {"privacy.unit": "record" if unit == "off" else unit, "privacy.epsilon": epsilon}


def _scores(scenario: Scenario, job: FinishedJob) -> list[float]:
    if (test := scenario.test) is None:
        return []
    method = method_for(job.plan)
    names = list(scenario.rows)[: None if method.fits_locally or method.personal else 1]
    models = (method.fit(scenario.rows[name], job.lessons[name]) for name in names)
    return [quality(job.plan.task, test.labels, m.scores(test.features)) or 0.0 for m in models]
