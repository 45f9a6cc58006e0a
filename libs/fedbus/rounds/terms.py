"""What a round asks of a member, and at what cost."""

import json
from hashlib import sha256

from fedbus.data.cells import fold
from fedbus.data.rows import inputs_of
from fedbus.methods import Method
from fedbus.methods.method import Ask
from fedbus.privacy.cost import FREE, Cost
from fedbus.privacy.gaussian import bounded
from fedbus.privacy.schedule import discrete_cost
from fedbus.rounds.bounds import member_sigma
from fedbus.rounds.measuring import measure_ask
from fedbus.rounds.secure_steps import ANSWER, answer_form
from fedbus.tensors import Tensors
from fedbus_schemas.events import SECURE_STEPS, Kind, Terms


def terms_for(
    method: Method, kind: Kind, model: Tensors, transcript: Tensors | None = None
) -> Terms:
    """A count round needs no model, and only a secure step after the first needs a transcript."""
    if kind in SECURE_STEPS:
        return _secure_terms(method, kind, terms_for(method, "train", model), transcript or {})
    plan, schedule, training = method.plan, method.schedule, kind == "train"
    if training:
        ask, multiplier = method.ask(model), schedule.noise_multiplier
    elif kind == "count":
        ask, multiplier = Ask({}, 1.0), schedule.count_noise
    else:
        ask, multiplier = measure_ask(method, kind, model), schedule.measure_noise(kind)
    measuring = kind in ("probe", "evaluate")
    names = sorted(map(fold, [*inputs_of(plan), *filter(None, [plan.network.layout])]))
    return Terms(
        shapes=ask.shapes,
        clip=ask.clip,
        averaged=method.sums_rows or measuring,
        noise_multiplier=multiplier,
        # No sum is taken of what is measured, so only the member can add its noise.
        member_noise=multiplier > 0 if measuring else plan.privacy.member_adds_noise,
        count_noise=schedule.count_noise,
        cost=bounded(cost_of_round(method, kind).gaussian),
        sampling=schedule.sampling if training else None,
        compression=plan.compression if training else "none",
        keep=plan.keep if training and plan.compression == "top-k" else 1.0,
        min_cosine=None if measuring else plan.min_cosine,
        columns=sha256(json.dumps(names).encode()).hexdigest(),
    )


def _secure_terms(method: Method, kind: Kind, plain: Terms, transcript: Tensors) -> Terms:
    shape, word = answer_form(kind, transcript, method, plain)
    own: dict[str, object] = {"shapes": {ANSWER: shape}, "word": word, "member_noise": False}
    if kind != "masked":
        own |= {"cost": 0.0, "sampling": None, "noise_multiplier": 0.0}
    elif member_sigma(plain):
        own["concentrated"] = discrete_cost(method.sensitivity, plain.noise_multiplier)
    return plain.model_copy(update=own)


def cost_of_round(method: Method, kind: Kind) -> Cost:
    schedule = method.schedule
    if kind in ("train", "masked"):
        return schedule.round_cost
    if kind in SECURE_STEPS:
        return FREE
    return Cost(schedule.count_cost if kind == "count" else schedule.measure_costs[kind])
