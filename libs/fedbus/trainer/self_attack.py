"""`attack membership`, for a member: what did a job publish about its rows? Nothing is sent."""

from os import PathLike
from pathlib import Path

import numpy as np

from fedbus.data.dealing import seeded
from fedbus.data.files import Source, read_table
from fedbus.data.rows import Rows, kinds_of
from fedbus.errors import InputError
from fedbus.fitting.detector import load
from fedbus.leakage.membership import Membership, attack, level
from fedbus.leakage.rates import Ranking
from fedbus.leakage.shadows import halves, train_shadows
from fedbus.methods import Method, method_for
from fedbus.models.losses import as_scores
from fedbus.models.metrics import MEASURES
from fedbus.rounds.measuring import held_out
from fedbus.rules import RULES
from fedbus.trainer.folder import MemberFolder
from fedbus.trainer.holdings import Holdings
from fedbus.trainer.published import Published
from fedbus.trainer.reading import read_member_table, tolerate_bad_cells

_MOST_STAND_INS = 20


def attack_own(
    out: str | PathLike[str],
    data: Source,
    withheld: Source,
    *,
    model: str | PathLike[str] | None = None,
    label: str | None = None,
    shadows: int = 64,
) -> Membership:
    """`data` is the table that it joined with, and `withheld` a random part that it left out."""
    folder = MemberFolder(Path(out))
    if (last := model or folder.latest()) is None:
        raise InputError(f"{out} holds no model yet; give the folder that you joined with")
    if shadows < 4:
        raise InputError(f"it needs 4 shadows or more, not {shadows}")
    origin = load(last).origin
    plan, published = origin.plan, Published.read(folder.state, origin.job)
    if RULES[plan.rule].needs_reference:  # Only the operator has those rows.
        plan = plan.model_copy(update={"rule": "screened"})
    tables = tolerate_bad_cells(read_member_table(data, folder.state)), read_table(withheld)
    own, others = (Holdings(table, label).rows(plan) for table in tables)
    rows, method, random = Rows.pooled([own, others]), method_for(plan), seeded(0)
    truth = np.r_[~held_out(plan, len(own)), np.zeros(len(others), bool)][None]

    stand_ins = _stand_ins(method, published, len(own), random)
    masks = halves(shadows, len(rows), float(truth.mean()), random)
    everyone = np.c_[masks, np.ones((shadows, sum(map(len, stand_ins))), bool)]
    models = train_shadows(method, published.basis, [rows, *stand_ins], everyone, "own")
    rankings, blind = attack(
        method, published.basis, rows, (models, masks), ([published.model], truth)
    )

    notes = [f"This attacks job {origin.job}. Nothing was sent, and it cost no ε."]
    if not stand_ins:
        notes.append("The shadows had no public rows to stand in for the other members' rows.")
    # Shadows may be as sure of one class as of another, so the labels are compared too.
    by_label = Ranking(kinds_of(rows.labels)[None].astype(float), truth)
    aucs = [ranking.exposure().auc for ranking in (blind, by_label)]
    if apart := [auc.estimate for auc in aucs if not auc.low <= 0.5 <= auc.high]:
        clearest = max(max(apart), 1 - min(apart))
        notes.append(
            "The withheld rows may be unlike the others: without looking at the model they are "
            f"told apart with an AUC of {clearest:.3f}. Unless they were drawn at random, "
            "these figures measure that, and not leakage."
        )
    return Membership(
        method=plan.method,
        measure=MEASURES[plan.task],
        shadows=shadows,
        levels=(level(rankings, truth, origin.epsilon, None),),
        notes=tuple(notes),
    )


def _stand_ins(
    method: Method, published: Published, rows: int, random: np.random.Generator
) -> list[Rows]:
    """For the other members: public rows, with labels drawn from the published model."""
    public, task = published.basis.get("public"), method.plan.task
    if public is None or not 0 < published.weight < 1:
        return []
    blank = Rows(
        public, np.zeros((len(public), *[len(method.plan.classes)] * (task == "multiclass")))
    )
    logits = method.examiner(published.basis, blank).logits(published.model)
    count = min(_MOST_STAND_INS, max(1, round(1 / published.weight) - 1))
    hands = []
    for places in random.integers(
        len(public), size=(count, int(rows * (1 / published.weight - 1) / count) + 1)
    ):
        labels = as_scores(task, logits[places])
        if task == "binary":
            labels = 1.0 * (random.random(len(places)) < labels)
        elif task == "multiclass":
            labels = np.eye(labels.shape[1])[
                (labels + random.gumbel(size=labels.shape)).argmax(axis=1)
            ]
        groups = np.full((len(places), len(method.plan.fairness.attributes)), -1)
        hands.append(Rows(public[places], labels, groups=groups if groups.size else None))
    return hands
