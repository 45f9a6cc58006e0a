"""A result in words and a table, for the terminal and for `report.html`."""

from collections.abc import Iterator
from math import nan
from pathlib import Path

from fedbus import charts, pages
from fedbus.auditor.verify import verify_log
from fedbus.errors import CheckFailed
from fedbus.fitting.scoring import Scores
from fedbus.methods import method_class, method_for
from fedbus.plots import MEANINGS, job_plots
from fedbus.privacy.meaning import PICTURE, in_words
from fedbus.runtime.files import read_stored
from fedbus.simulation.result import Incident, Result


def caption(result: Result) -> str:
    measure = result.measure.capitalize()
    return f"{measure} on {result.scored_on} (higher is better; 1 is perfect)"


def score_table(result: Result) -> list[list[str]]:
    """A header, a row for each member, and the mean."""
    more = _more_columns(result)
    rows = [["member", "rows", "alone", "federated", "pooled", "ε spent", *more]]
    for name, member in result.members.items():
        shown = f"{name} ({member.attack})" if member.attack else name
        spent = "unbounded" if member.epsilon is None else f"{member.epsilon:.2f}"
        own = [column[name] for column in more.values()]
        rows.append([shown, str(member.rows), *_figures(member.scores), spent, *own])
    cheating = any(member.attack for member in result.members.values())
    mean = ["mean of the honest" if cheating else "mean", "", *_figures(result.mean), ""]
    return [*rows, mean + [""] * len(more)]


def findings(result: Result) -> dict[str, list[str]]:
    """What a reader asks of the table, under headings."""
    sections = {
        "Joining": [*_gain(result)],
        "Privacy": [_privacy(result), *filter(None, [result.warning])],
        "Fairness": [*_fairness(result)],
        "Excluded": [*map(_sentence, result.excluded)] or ["Nobody."],
        f"Dropped by the rule, {result.plan.rule}": [*map(_sentence, result.dropped)],
        "Clamped": [*map(_sentence, result.clamped)],
        "Alerts": [*map(_sentence, result.alerts)],
        "Notes": [*result.notes],
        "Log": [f"The log verifies: {result.log_entries} entries, root {result.log_root[:16]}."],
    }
    return {heading: lines for heading, lines in sections.items() if lines}


def html_report(result: Result, log_failure: str | None = None) -> str:
    """It opens with what a head of compliance asks."""
    said, plan = findings(result), result.plan
    cost = said["Privacy"]
    if result.epsilon is not None:
        exact = method_for(plan).schedule.exact
        cost += [PICTURE, in_words(result.epsilon, plan.privacy.delta, "this job", exact=exact)]
    left_out = [*map(_sentence, (*result.excluded, *result.dropped))]
    sections = {
        "Did joining help?": said.get("Joining") or ["These rows cannot show it."],
        "What did it cost in privacy?": cost,
        "Who was excluded, and why?": left_out or ["Nobody."],
        "Does the log verify?": [f"No: {log_failure}."] if log_failure else said["Log"],
    } | {
        heading: said[heading]
        for heading in ("Alerts", "Clamped", "Fairness", "Notes")
        if heading in said
    }
    scores = pages.table(caption(result), score_table(result))
    return pages.page(
        "fedbus simulation", sections, after=[scores, pages.gallery("Plots", _plots(result))]
    )


def rewrite_report(folder: Path) -> Path:
    """Raises CheckFailed, once the report says so too, if the log does not verify."""
    result = read_stored(Result, folder / "result.json")
    failure = None
    try:
        if verify_log(folder / "audit.jsonl", folder / "audit.pub").root != result.log_root:
            failure = "it is not the log of this result"
    except CheckFailed as problem:
        failure = str(problem)
    (path := folder / "report.html").write_text(html_report(result, failure), encoding="utf-8")
    if failure:
        raise CheckFailed(f"{path} is written, but says that the log fails: {failure}")
    return path


def _plots(result: Result) -> Iterator[pages.Html]:
    names = list(result.members)
    scores = {
        kind: [
            nan if (s := getattr(m.scores, kind)) is None else s for m in result.members.values()
        ]
        for kind in ("alone", "federated")
        if getattr(result.mean, kind) is not None
    }
    if scores:
        yield charts.bars("Each member's model", names, scores, result.measure)
    yield from job_plots(result.points, result.measure)
    if result.contributions:
        totals = {"": [result.contributions[name] for name in names]}
        yield charts.bars("Contributions", names, totals, "Shapley value")


def _more_columns(result: Result) -> dict[str, dict[str, str]]:
    columns = {
        "picks": {name: str(n) for name, n in result.picks.items() if result.plan.roster_size},
        "contribution": {name: f"{value:+.4f}" for name, value in result.contributions.items()},
    }
    return {heading: column for heading, column in columns.items() if column}


def _fairness(result: Result) -> Iterator[str]:
    for last in result.fairness[-1:]:
        for name, meaning in MEANINGS.items():
            figure = getattr(last, name)
            said = f"none, as {last.unavailable[name]}" if figure is None else f"{figure:.3f}"
            yield f"{name}, {meaning}: {said}."


def _figures(scores: Scores) -> list[str]:
    return ["–" if score is None else f"{score:.3f}" for _, score in scores]


def _gain(result: Result) -> Iterator[str]:
    honest = [member for member in result.members.values() if not member.attack]
    for where, scores in {
        result.scored_on: [member.scores for member in honest],
        "the reference rows": [m.reference_scores for m in honest if m.reference_scores],
    }.items():
        gains = [s.federated - s.alone for s in scores if s.federated and s.alone]
        if gains:
            yield (
                f"{sum(gain > 0 for gain in gains)} of {len(gains)} members score higher on "
                f"{where}; the mean change is {sum(gains) / len(gains):+.3f}."
            )
    if not method_class(result.plan).fits_locally:
        yield "A network is not trained again alone or pooled, and is scored only on --test rows."
    elif result.scored_on != "test rows":
        yield "A member's own rows hold only what it knows; --test or --reference shows more."


def _privacy(result: Result) -> str:
    privacy = result.plan.privacy
    if result.epsilon is None:
        own = result.plan.elm
        disguised = own.hidden_noise or own.label_noise or own.decoys
        note = " The ELM's noise and decoys are not privacy." if disguised else ""
        return f"Off: nothing limits what the updates reveal about a row.{note}"
    against = "trusts the operator" if privacy.trusts_operator else "holds against the operator too"
    if result.plan.secure_aggregation and result.plan.secure.shared_noise:
        against += f", even with {result.plan.secure.colluders} of the pinned members on its side"
    return (
        f"No row spent more than ε = {result.epsilon:.3g} (δ = {privacy.delta:g}) over "
        f"{result.rounds} rounds of {result.plan.method}. This {against}."
    )


def _sentence(incident: Incident) -> str:
    rounds = ", ".join(map(str, incident.rounds))
    when = f" (round{'s' * (len(incident.rounds) > 1)} {rounds})" if rounds else ""
    return f"{incident.member}{when}: {incident.reason}."
