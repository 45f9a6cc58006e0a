"""One attack against one rule, as a real job, and what came of it."""

from dataclasses import dataclass, replace
from statistics import fmean

from fedbus.attacks import ATTACKS, Attack
from fedbus.errors import CheckFailed
from fedbus.methods import method_for
from fedbus.models.metrics import quality
from fedbus.planning import revised
from fedbus.simulation.job import coalition_in, run_job
from fedbus.simulation.scenario import Scenario
from fedbus_schemas.events import Limits
from fedbus_schemas.types import Value

NO_ATTACK, HONEST_ONLY = "no attack", "honest only"
_FLAGGED = 0.5


class Cell(Value):
    """One attack against one rule. Each figure is a mean over the runs."""

    attack: str
    rule: str
    score: float  # The honest members' mean, by the task's measure.
    damage: float  # What they lose against the same job without the attackers, under the mean.
    attackers_named: float  # In an alert, as a share of the attackers.
    honest_named: float
    attackers_dropped: float  # By the rule or refused, as a share of their updates.
    honest_dropped: float
    backdoor_success: float  # The share of flagged fraud that the trigger lets through.


@dataclass(frozen=True)
class Trial:
    scenario: Scenario
    limits: Limits
    attackers: int
    attack: str  # NAME, NAME:STRENGTH, NO_ATTACK or HONEST_ONLY.
    rule: str
    seed: int


def run_trial(trial: Trial) -> Cell:
    """Its `damage` is left at 0."""
    scenario, names = trial.scenario, list(trial.scenario.tables)
    honest, attack = names[trial.attackers :], None
    # Rules that take a number of attackers are told the truth, as an operator at best could.
    told = trial.attackers if trial.rule != "mean" and trial.attack != HONEST_ONLY else None
    scenario = replace(scenario, plan=revised(scenario.plan, rule=trial.rule, byzantine=told))
    if trial.attack == HONEST_ONLY:
        scenario = replace(scenario, tables={name: scenario.tables[name] for name in honest})
    elif trial.attack != NO_ATTACK:
        attack = attack_of(trial.attack, trial.attackers, len(names))
    try:
        job = run_job(scenario, attack, trial.limits, trial.seed)
    except CheckFailed as failure:
        raise CheckFailed(f"{trial.attack}, under {trial.rule}: {failure}") from None

    test = scenario.test
    assert test
    method, trigger, scores, slipped = method_for(job.plan), None, [], []
    if ATTACKS["backdoor"].suits(job.plan):
        trigger = coalition_in(scenario, attack, trial.seed).trigger
    for model in (method.fit(scenario.rows[name], job.lessons[name]) for name in honest):
        found = model.scores(test.features)
        scores.append(quality(job.plan.task, test.labels, found) or 0.0)
        if trigger and (flagged := (test.labels == 1) & (found >= _FLAGGED)).any():
            slipped.append(fmean(model.scores(trigger.on(test.features[flagged])) < _FLAGGED))

    chronicle, innocent = job.chronicle, [n for n in scenario.tables if n not in job.attackers]
    picks = chronicle.picks
    named = {alert.member for alert in chronicle.incidents("alert")}
    left_out = [*chronicle.incidents("dropped"), *chronicle.incidents("refused")]

    def dropped(some: list[str]) -> float:
        rounds = {(i.member, round) for i in left_out if i.member in some for round in i.rounds}
        return len(rounds) / max(1, sum(picks[name] for name in some))

    return Cell(
        attack=trial.attack,
        rule=trial.rule,
        score=fmean(scores),
        damage=0.0,
        attackers_named=len(named.intersection(job.attackers)) / max(1, trial.attackers),
        honest_named=len(named.intersection(innocent)) / len(innocent),
        attackers_dropped=dropped(job.attackers),
        honest_dropped=dropped(innocent),
        backdoor_success=fmean(slipped or [0.0]),
    )


def attack_of(text: str, count: int, members: int) -> Attack:
    name, _, strength = text.partition(":")
    return Attack.parse(f"{name}:{count}:{strength}", members)
