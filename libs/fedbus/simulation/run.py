"""`simulate`: one job from files to saved models, through the real services."""

from collections.abc import Collection, Mapping, Sequence
from os import PathLike
from pathlib import Path

from fedbus.attacks import Attack
from fedbus.auditor.verify import verify_log
from fedbus.data.dealing import seeded
from fedbus.data.files import Source
from fedbus.fitting.detector import Detector, Origin
from fedbus.fitting.scoring import Contenders, Scores, cross_validated
from fedbus.methods import method_class, method_for
from fedbus.models.metrics import MEASURES
from fedbus.planning import Environment, make_plan
from fedbus.simulation.job import JOB, FinishedJob, Progress, run_job
from fedbus.simulation.output import staged
from fedbus.simulation.report import html_report
from fedbus.simulation.result import MemberResult, Result
from fedbus.simulation.scenario import Members, Scenario, read_scenario
from fedbus_schemas.views import Point

SEEDED = "The noise was seeded and can be recomputed, so this run's ε protects nothing."


def simulate(
    members: Members,
    label: str | None = None,
    *,
    public: Source | None = None,
    reference: Source | None = None,
    test: Source | None = None,
    drop: Collection[str] = (),
    split: int | None = None,
    by: str | None = None,
    plan: str | PathLike[str] | None = None,
    set: Mapping[str, object] | None = None,
    attack: str | None = None,
    revoke_suspects: bool = False,
    allow_drowned: bool = False,
    seed: int | None = None,
    out: str | PathLike[str] = "run",
    notes: Sequence[str] = (),
    progress: Progress = lambda line: None,
) -> Result:
    """Runs `fedbus simulate`. Members are files or data frames: one, a list, or a dict by name."""
    draft = make_plan(plan, set or {}, label=label)
    method_class(draft)  # An unknown name should not wait for the files to be read.
    scenario = read_scenario(
        members,
        draft,
        public=public,
        test=test,
        reference=reference,
        drop=drop,
        split=split,
        by=by,
        random=seeded(draft.seed if seed is None else seed),
    )
    scenario.notes.extend(notes)
    parsed = Attack.parse(attack, len(scenario.tables)) if attack else None
    limits = Environment.read().limits(
        delta=draft.privacy.delta, refuse_drowned_plans=not allow_drowned
    )
    with staged(Path(out)) as folder:
        if Path(out, "result.json").exists():
            progress(f"if it succeeds, this run replaces the earlier one in {out}")
        job = run_job(
            scenario,
            parsed,
            limits,
            seed,
            revoke_suspects=revoke_suspects,
            export_to=folder,
            progress=progress,
        )
        if job.chronicle.stall:
            scenario.notes.append(f"The job stopped early: {job.chronicle.stall}.")
        attacks = dict.fromkeys(job.attackers, parsed.name) if parsed else {}
        progress("fitting each member's own model, with and without what the job published")
        result = _conclude(scenario, attacks, job, seed is not None, folder)
        (folder / "result.json").write_text(result.model_dump_json(indent=2), encoding="utf-8")
        (folder / "report.html").write_text(html_report(result), encoding="utf-8")
    return result


def _conclude(
    scenario: Scenario,
    attacks: Mapping[str, str],
    job: FinishedJob,
    repeatable: bool,
    folder: Path,
) -> Result:
    method, chronicle = method_for(job.plan), job.chronicle
    contenders = Contenders.fit(method, scenario.rows, job.lessons)
    for name, models in contenders.models.items():
        origin = Origin(job=JOB, epsilon=chronicle.spent[name], plan=job.plan)
        Detector(origin, models["federated"], job.lessons[name]).save(folder / "members" / name)
    if scenario.test is None:
        scores = cross_validated(method, scenario.rows, job.lessons)
    else:
        scores = contenders.scores_on(scenario.test)
    on_reference = {} if scenario.reference is None else contenders.scores_on(scenario.reference)

    log = verify_log(folder / "audit.jsonl", folder / "audit.pub")
    private = scenario.plan.privacy.unit != "off"
    return Result(
        job=JOB,
        epsilon=max(spent or 0.0 for spent in chronicle.spent.values()) if private else None,
        seeded=repeatable,
        warning=SEEDED if repeatable and private else None,
        rounds=chronicle.rounds,
        picks=chronicle.picks,
        contributions=dict.fromkeys(scenario.rows, 0.0) | chronicle.contributions
        if chronicle.contributions
        else {},
        valuations=tuple(chronicle.valuations),
        fairness=tuple(chronicle.fairness),
        points=tuple(Point.model_validate(p | {"step": s}) for s, p in chronicle.points.items()),
        unavailable=_unavailable(job),
        scored_on="test rows" if scenario.test else "each member's own rows, by cross-validation",
        measure=MEASURES[job.plan.task],
        mean=Scores.mean(score for name, score in scores.items() if name not in attacks),
        members={
            name: MemberResult(
                pseudonym=job.pseudonyms[name],
                rows=len(rows),
                attack=attacks.get(name),
                epsilon=chronicle.spent[name],
                reputation=chronicle.reputations[name],
                scores=scores[name],
                reference_scores=on_reference.get(name),
            )
            for name, rows in scenario.rows.items()
        },
        excluded=chronicle.incidents("refused"),
        dropped=chronicle.incidents("dropped"),
        clamped=chronicle.incidents("clamped"),
        alerts=chronicle.incidents("alert"),
        log_entries=log.entries,
        log_root=log.root,
        notes=tuple(scenario.notes),
        plan=job.plan,
    )


def _unavailable(job: FinishedJob) -> dict[str, str]:
    reasons = {}
    if not job.chronicle.contributions:
        needs = "--reference" if job.plan.contributions.rows else "contributions.rows above 0"
        needs = "single updates" if job.plan.secure_aggregation else needs
        reasons["contributions"] = job.chronicle.unvalued or f"they need {needs}"
    if not job.chronicle.fairness:
        reasons["fairness"] = "it needs evaluation rounds, as with --set fairness.every=1"
    return reasons
