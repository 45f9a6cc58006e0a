"""Refusing a plan before it costs anything: if it cannot run, cannot keep its promise, or
cannot learn."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedbus.data.rows import Rows, feature_count
from fedbus.errors import InputError, choose
from fedbus.methods import METHODS, Method, method_for
from fedbus.planning import check_roster_size
from fedbus.rules import RULES, intolerance, resolved
from fedbus.runtime.service import Rejection
from fedbus.secure.plans import MAX_SECURE_ROSTER, smallest_roster, threshold
from fedbus.tensors import Tensors
from fedbus_schemas.events import Limits
from fedbus_schemas.plan import MAX_PLAN_BYTES, Plan


def with_rule(plan: Plan, *, has_reference: bool) -> Plan:
    judges = has_reference and plan.method in METHODS and METHODS[plan.method].knows_harms()
    return plan.model_copy(update={"rule": resolved(plan.rule, has_reference=judges)})


def validated_basis(
    plan: Plan, given: Tensors, reference: Tensors | None, ceilings: Sequence[int], limits: Limits
) -> Tensors:
    try:
        method = method_for(plan)
        _refuse(
            [
                *_cannot_run(plan, ceilings),
                *method.faults(),
                *_cannot_judge(method, reference, len(ceilings)),
            ]
        )
        basis = method.prepare(given)
    except InputError as error:
        raise Rejection(f"the plan is refused: {error}") from error

    problems = [*_cannot_keep_promise(method, limits)]
    if limits.refuse_drowned_plans and (drowning := method.drowning(basis, ceilings)):
        problems.insert(0, f"its noise would drown its signal: {drowning}")
    _refuse(problems)
    return basis


def _refuse(problems: list[str]) -> None:
    if problems:
        raise Rejection(f"the plan is refused: {'; also, '.join(problems)}")


def _cannot_run(plan: Plan, ceilings: Sequence[int]) -> Iterator[str]:
    if len(plan.model_dump_json()) > MAX_PLAN_BYTES:
        yield f"it is longer than {MAX_PLAN_BYTES} bytes"
    if len(ceilings) < plan.quorum:
        yield f"its quorum is {plan.quorum}, but only {len(ceilings)} members are admitted"
    if (plan.selection == "all") == (plan.roster_size is not None):
        yield "roster_size must be set together with any selection but `all`"
    roster = min(len(ceilings), plan.roster_size or len(ceilings))
    if plan.secure_aggregation and roster < threshold(plan.secure, roster):
        least = smallest_roster(plan.secure)
        yield f"secure aggregation needs a roster of {least} to {MAX_SECURE_ROSTER}, not {roster}"
    if problem := check_roster_size(plan, len(ceilings)):
        yield problem
    if plan.roster_size and plan.roster_size < plan.quorum:
        yield f"roster_size {plan.roster_size} is below its quorum of {plan.quorum}"


def _cannot_judge(method: Method, reference: Tensors | None, members: int) -> Iterator[str]:
    plan = method.plan
    if choose("rule", plan.rule, RULES).needs_reference:
        if reference is None:
            yield f"rule {plan.rule} needs the operator's reference rows"
        elif not method.knows_harms():
            yield f"{plan.method} cannot be judged on reference rows; use rule=screened"
    if plan.probes:
        method.require_installed()  # Aggregation takes the reference rows' gradient.
        if reference is None:
            yield f"selection={plan.selection} needs the operator's reference rows"
    # A private job hides members' local models, which the other measures need.
    can_measure = reference is not None or (plan.fairness.attributes and plan.task == "binary")
    if plan.fairness.every and plan.privacy.unit != "off" and not can_measure:
        yield (
            "fairness.every would spend ε and give no measure; add reference rows, or "
            "fairness.attributes with a yes/no label"
        )
    if reference is not None and not method.can_examine:
        yield "it has no use for reference rows"
    if reference is not None and not _fits(reference, plan):
        yield "its reference rows do not have its columns, and a label each"
    roster = min(members, plan.roster_size or members)
    if plan.byzantine and (problem := intolerance(plan.rule, plan.byzantine, roster)):
        yield f"{problem}; lower byzantine, enlarge the roster, or change the rule"


def _fits(reference: Tensors, plan: Plan) -> bool:
    try:
        rows = Rows.from_tensors(reference)
        inputs = (feature_count(plan),) if plan.columns or plan.image else ()
        shaped = rows.features.shape == (len(rows), *inputs)
    except (LookupError, TypeError, ValueError):
        return False
    each = (len(plan.classes),) if plan.task == "multiclass" else ()
    known = rows.labels.size > 0 and np.isfinite(rows.labels).all().item()
    return shaped and rows.labels.shape[1:] == each and known


def _cannot_keep_promise(method: Method, limits: Limits) -> Iterator[str]:
    plan, privacy = method.plan, method.plan.privacy
    if privacy.unit == "participant" and method.sums_rows:
        yield f"{plan.method} clips each row, not each member; use privacy.unit=record"
    if privacy.trusts_operator and plan.rule != "mean":
        yield (
            f"noise added only by the aggregator guarantees nothing after {plan.rule}, whose "
            "sensitivity is unknown; use rule=mean or privacy.noise_at=member"
        )
    if privacy.trusts_operator and plan.min_cosine is not None:
        yield "min_cosine would judge updates before the aggregator's noise, and leak them"
    if privacy.trusts_operator and plan.selection == "reputation":
        yield "selection=reputation would rank updates before the aggregator's noise, and leak them"
    epsilon = method.schedule.epsilon(limits.delta)
    if privacy.unit != "off" and epsilon > limits.max_epsilon:
        yield (
            f"it would spend ε = {epsilon:.4g}, over the federation's cap of "
            f"{limits.max_epsilon:g} (FEDERATED_DP_MAX_EPSILON)"
        )
