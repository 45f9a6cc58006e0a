"""A member's `report.html`, from its own files. Others appear by pseudonym, as in the log."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import pandas as pd

from fedbus import charts, pages
from fedbus.errors import InputError
from fedbus.fitting.detector import load
from fedbus.methods import method_for
from fedbus.plots import job_plots
from fedbus.privacy.gaussian import or_infinite
from fedbus.privacy.meaning import PICTURE, in_words
from fedbus.remote.gateway import Gateway
from fedbus.runtime.files import read_stored, write_whole
from fedbus.trainer.folder import MemberFolder
from fedbus.trainer.saving import Saved
from fedbus.trainer.witness import witnessed
from fedbus_schemas.plan import Plan
from fedbus_schemas.types import Value
from fedbus_schemas.views import JobView, Point


class Account(Value):
    """A job as the gateway told it from the log."""

    version: Literal[1] = 1
    job: JobView
    points: list[Point]


def keep_account(gateway: Gateway, folder: MemberFolder, job: str) -> None:
    for view in gateway.view("/jobs", list[JobView]):
        if view.admitted.job == job:
            account = Account(job=view, points=gateway.view(f"/jobs/{job}/points", list[Point]))
            write_whole(folder.state / "accounts" / job, account.model_dump_json().encode())


def write_report(folder: MemberFolder) -> Path:
    """On its latest model."""
    if (model := folder.latest()) is None:
        raise InputError(f"{folder.path} holds no model yet")
    saved, plan = read_stored(Saved, model / "result.json"), load(model).origin.plan
    invitation, log = folder.invitation(), witnessed(folder.state)
    kept = folder.state / "accounts" / saved.job
    account = read_stored(Account, kept) if kept.exists() else None
    sections = {
        "Did joining help?": [*_gain(saved, account, invitation.member)],
        "What did it cost in privacy?": [*_cost(saved, plan)],
        "Who was excluded, and why?": [*_excluded(account, invitation.member)],
        "Does the log verify?": [f"No: {alarm}." for alarm in log.alarms]
        or [
            log.summary if log.entries else "It has not been checked; run `fedbus audit receipts`."
        ],
    }
    plots = [*job_plots(account.points if account else [], saved.measure)]
    if (model / "thresholds.csv").exists():
        found = pd.read_csv(model / "thresholds.csv")
        curves = {
            n: (found["threshold"].tolist(), found[n].tolist()) for n in ("precision", "recall")
        }
        plots.insert(0, charts.lines("Your model on your own rows", curves, "threshold", "share"))
    text = pages.page(
        f"{invitation.name} in {saved.job}", sections, after=[pages.gallery("Plots", plots)]
    )
    write_whole(path := folder.path / "report.html", text.encode())
    return path


def verdict(saved: Saved) -> str:
    alone, federated = saved.scores.alone, saved.scores.federated
    if alone is None or federated is None:
        return (
            "Your rows cannot show whether joining helped: too few, of one class, or a network's."
        )
    word = "helped" if round(federated, 3) > round(alone, 3) else "made no difference"
    return (
        f"Joining {'did worse' if saved.alone_model else word} on your own rows: "
        f"{saved.measure} {federated:.3f}, against {alone:.3f} alone, by cross-validation. "
        "Kinds of fraud that you have not met do not show in this."
    )


def _gain(saved: Saved, account: Account | None, member: str) -> Iterator[str]:
    yield verdict(saved)
    if account and member in (totals := account.job.contributions):
        place = sorted(totals.values(), reverse=True).index(totals[member]) + 1
        rank = f"number {place} of {len(totals)}"
        yield f"Your contribution, as a Shapley value, is {totals[member]:+.4f}: {rank}."


def _cost(saved: Saved, plan: Plan) -> Iterator[str]:
    yield PICTURE
    exact = method_for(plan).schedule.exact
    for scope, spent in {"this job": saved.job_epsilon, "all of your jobs": saved.epsilon}.items():
        yield in_words(or_infinite(spent), plan.privacy.delta, scope, exact=exact)
    if plan.privacy.trusts_operator:
        yield "You added no noise yourself, so none of this holds against the operator."


def _excluded(account: Account | None, member: str) -> Iterator[str]:
    if account is None:
        yield "The gateway could not be asked."
        return
    job = account.job
    lines = [
        (m, f"was left out of {e.rounds} rounds, last because {e.reason}")
        for m, e in job.excluded.items()
    ]
    lines += [(m, f"drew an alert: {alert.reason}") for m, alert in job.suspects.items()]
    lines += [(m, f"declined: {reason}") for m, reason in job.declined.items()]
    for who, what in sorted(lines, key=lambda line: line[0] != member):
        yield f"{'Your trainer' if who == member else f'Member {who[:12]}'} {what}."
    if not lines:
        yield "Nobody."
