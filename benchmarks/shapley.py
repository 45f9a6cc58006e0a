"""Shapley values on a fraud case: batches beside single models, and sampled beside a long run.

usage: scripts/run --dev python benchmarks/shapley.py [--data ../shared]
"""

import argparse
import time
from pathlib import Path

import numpy as np

from fedbus.data.rows import Rows
from fedbus.methods import method_for
from fedbus.methods.method import Turn
from fedbus.models.losses import row_losses
from fedbus.planning import make_plan
from fedbus.privacy.noise import NoiseSource
from fedbus.rounds.answer import release_update
from fedbus.rounds.terms import terms_for
from fedbus.simulation.scenario import read_scenario
from fedbus_fairness.shapley import sampled_enough, shapley
from fedbus_fairness.valuing import round_game
from fedbus_schemas.plan import Contributions

METHODS = {"teacher": {}, "soft-labels": {"privacy.unit": "off"}, "elm": {}, "fedavg": {}}
RANDOM = np.random.default_rng(0)


def games(case, name, members):
    """The third round's game, or the last's: in batches, and one coalition's model at a time."""
    scenario = read_scenario(
        sorted(case.glob("exchange-*.csv")),
        make_plan(None, {"method": name} | METHODS[name]),
        random=RANDOM,
        public=case / "public.csv",
        reference=case / "reference.csv",
    )
    method, rows = method_for(scenario.plan), Rows.pooled([*scenario.rows.values()])
    hands = [rows.take(hand) for hand in np.array_split(np.arange(len(rows)), members)]
    basis, noise = method.prepare(scenario.given), NoiseSource("benchmark")
    following, learners = (
        method.start(basis, [*map(len, hands)]),
        [method.learner(basis, h) for h in hands],
    )

    def mean(some):
        return {name: np.mean([update[name] for update in some], axis=0) for name in some[0]}

    for step in range(min(3, scenario.plan.rounds)):
        model, updates = following, []
        for number, (learner, hand) in enumerate(zip(learners, hands, strict=True)):
            turn, terms = (
                Turn(step, len(hand), noise, f"{step}/{number}"),
                terms_for(method, "train", model),
            )
            updates.append(
                release_update(terms, learner(model, turn), len(hand), noise, turn.release)
            )
        following = method.apply(basis, model, mean(updates), step)
    examiner, labels = method.examiner(basis, scenario.reference), scenario.reference.labels

    def loss(model):
        return row_losses("binary", labels, examiner.logits(model)).mean()

    def in_turn(coalitions):
        means = (mean([updates[at] for at in np.flatnonzero(flags)]) for flags in coalitions)
        return loss(model) - np.array([loss(method.apply(basis, model, m, step)) for m in means])

    return lambda flags: round_game(examiner, "binary", labels, model, updates, step)(
        flags
    ), in_turn


def timed(game, members, budget, estimate=shapley):
    start = time.perf_counter()
    return *estimate(game, members, budget, RANDOM), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared"))
    case = parser.parse_args().data / "cases/fraud-0"
    print("| Method | Ten, batched | Ten, in turn | Lead | Fifty | Off by | Its error bar |")
    for name in METHODS:
        batched, in_turn = games(case, name, 10)
        fast, slow = (
            min(timed(game, 10, None)[2] for _ in range(2)) for game in (batched, in_turn)
        )
        game, _ = games(case, name, 50)
        (values, errors, seconds), truth = (
            timed(game, 50, Contributions().samples * 50, sampled_enough),
            timed(game, 50, 8000 * 50)[0],
        )
        off, stated = (np.linalg.norm(v) / np.linalg.norm(truth) for v in (values - truth, errors))
        exact = f"{fast:.3f} s | {slow:.2f} s | {slow / fast:.1f}×"
        print(f"| `{name}` | {exact} | {seconds:.2f} s | {off:.1%} | {stated:.1%} |")


if __name__ == "__main__":
    main()
