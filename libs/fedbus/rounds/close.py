"""Turning a round's accepted updates into the next model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from fedbus.data.rows import Rows
from fedbus.methods import Method
from fedbus.methods.examiner import Prober
from fedbus.models.losses import row_losses
from fedbus.privacy.noise import NoiseSource
from fedbus.rounds.bounds import norm_bound, update_noise
from fedbus.rounds.compression import unpack
from fedbus.rounds.readings import evaluated, probed, with_momentum
from fedbus.rounds.secure_steps import ANSWER, close_step
from fedbus.rounds.terms import terms_for
from fedbus.rules import RULES
from fedbus.rules.ballot import Ballot, Harm
from fedbus.rules.screening import MEMORY
from fedbus.rules.updates import Updates
from fedbus.rules.weights import capped_weights
from fedbus.tensors import Array, Tensors, flatten, unflatten
from fedbus_schemas.events import SECURE_STEPS, Reading, RoundOpened


@dataclass(frozen=True)
class Accepted:
    n_samples: int
    tensors: Tensors
    norm: float
    claimed: int | None = None  # The count that it divided by, where `n_samples` is capped.


@dataclass(frozen=True)
class Setting:
    """What a round's updates are judged against."""

    method: Method
    basis: Tensors
    model: Tensors | None
    reference: Rows | None = None
    memory: Tensors = field(default_factory=dict)  # The rule's, by member, and the probes'.
    prober: Prober | None = None  # On the reference rows.
    transcript: Tensors = field(default_factory=dict)  # Of the secure sum that is under way.


@dataclass(frozen=True)
class Closing:
    succeeded: bool
    model: Tensors | None = None  # None: the base model stays.
    aggregate: Tensors | None = None
    weights: dict[str, float] = field(default_factory=dict)
    capped: tuple[str, ...] = ()
    dropped: dict[str, str] = field(default_factory=dict)
    byzantine: int = 0
    memory: Tensors | None = None
    readings: dict[str, Reading] = field(default_factory=dict)
    reference_loss: float | None = None
    failure: str | None = None
    transcript: Tensors | None = None


def close(
    opening: RoundOpened, accepted: Mapping[str, Accepted], setting: Setting, noise: NoiseSource
) -> Closing:
    members, method = in_order(opening, accepted), setting.method
    if len(members) < opening.quorum:
        return Closing(succeeded=False)
    counts = np.array([accepted[member].n_samples for member in members])
    if setting.model is None:
        return Closing(succeeded=True, model=method.start(setting.basis, counts.tolist()))
    if opening.kind == "count":
        return Closing(succeeded=True)
    if opening.kind in SECURE_STEPS:
        return _close_secure(opening, {m: accepted[m].tensors[ANSWER] for m in members}, setting)
    if opening.kind == "probe":
        return _close_probe({member: accepted[member].tensors for member in members}, setting)
    if opening.kind == "evaluate":
        noises = {m: update_noise(opening.terms, accepted[m].n_samples) for m in members}
        readings = {m: evaluated(accepted[m].tensors, noises[m]) for m in members}
        return Closing(succeeded=True, readings=readings)

    plan, terms, rule = method.plan, opening.terms, RULES[method.plan.rule]
    # Those who are absent or refused may be the attackers, so a thin round still closes.
    stated = len(members) // 3 if plan.byzantine is None else plan.byzantine
    byzantine = min(stated, rule.tolerates(len(members)))
    decision = rule.decide(replace(ballot(opening, accepted, setting), byzantine=byzantine))

    kept = [place for place in range(len(members)) if place not in decision.dropped]
    sizes = counts[kept] if rule.weighted else np.ones(len(kept))
    weights, capped = capped_weights(sizes, plan.weight_cap) if kept else (sizes, sizes)
    aggregate = decision.aggregate
    if plan.privacy.aggregator_adds_noise:
        shares = weights / counts[kept] if terms.averaged else weights
        sigma = terms.noise_multiplier * terms.clip * shares.max(initial=0)
        aggregate = noise.add(aggregate, sigma, release=f"{opening.step}")
    step = unflatten(aggregate, terms.shapes)
    return Closing(
        succeeded=True,
        model=method.apply(setting.basis, setting.model, step, opening.step),
        aggregate=step,
        weights={members[at]: weight for at, weight in zip(kept, weights.tolist(), strict=True)},
        capped=tuple(members[at] for at, met in zip(kept, capped, strict=True) if met),
        dropped={members[place]: reason for place, reason in decision.dropped.items()},
        byzantine=byzantine,
        memory=None if decision.memory is None else remember(setting, members, decision.memory),
    )


def _close_secure(opening: RoundOpened, answers: Mapping[str, Array], setting: Setting) -> Closing:
    method, model = setting.method, setting.model or {}
    plain, total = terms_for(method, "train", model), setting.memory.get("masked sum")
    found = close_step(opening.kind, answers, setting.transcript, total, method, plain)
    closing = Closing(not found.failure, dropped=found.dropped, failure=found.failure)
    if found.aggregate is None:
        memory = None if found.total is None else {"masked sum": found.total}
        return replace(closing, transcript=found.transcript, memory=memory)
    step = unflatten(found.aggregate, plain.shapes)
    model = method.apply(setting.basis, model, step, opening.step - 1)  # It opened at `masked`.
    return replace(closing, model=model, aggregate=step, weights=found.weights)


def _close_probe(probes: Mapping[str, Tensors], setting: Setting) -> Closing:
    model, reference, prober = setting.model, setting.reference, setting.prober
    assert model and reference and prober
    momentum = with_momentum(setting.memory.get("momentum"), np.nan_to_num(prober.gradient(model)))
    losses = row_losses(setting.method.plan.task, reference.labels, prober.logits(model))
    return Closing(
        succeeded=True,
        memory=setting.memory | {"momentum": momentum},
        readings=dict(zip(probes, probed([*probes.values()], momentum), strict=True)),
        reference_loss=float(losses.mean(dtype=np.float64)),
    )


def in_order(opening: RoundOpened, accepted: Mapping[str, Accepted]) -> list[str]:
    """The roster's, never the order of arrival, so that the sums round the same way."""
    return [member for member in opening.roster if member in accepted]


def ballot(opening: RoundOpened, accepted: Mapping[str, Accepted], setting: Setting) -> Ballot:
    """The updates where they lie, each cut to the longest that an honest one can be."""
    terms, members = opening.terms, in_order(opening, accepted)
    ordered = [accepted[member] for member in members]
    sent = [unpack(terms, update.tensors) for update in ordered]
    parts = ([tensors[name].ravel() for tensors in sent] for name in sorted(terms.shapes))
    noise = np.array(
        [update_noise(terms, update.claimed or update.n_samples) for update in ordered]
    )

    def harms(aggregate: Array) -> dict[Harm, Array]:
        assert setting.model is not None
        step, method = unflatten(aggregate, terms.shapes), setting.method
        found = method.harms(setting.basis, setting.model, step, opening.step, setting.reference)
        return {harm: flatten(direction) for harm, direction in found.items()}

    return Ballot(
        Updates(*parts, scales=np.array([_share(opening, update) for update in ordered])),
        np.array([update.n_samples for update in ordered]),
        setting.method.plan.weight_cap,
        noise=None if terms.compression == "top-k" else noise,  # It leaves most of the noise out.
        harms=harms if setting.method.knows_harms() else None,
        memory=np.array([setting.memory.get(member, np.zeros(MEMORY)) for member in members]),
    )


def bounded_updates(opening: RoundOpened, accepted: Mapping[str, Accepted]) -> list[Tensors]:
    """In order, unpacked and cut as they are for the rule."""
    found = []
    for update in (accepted[member] for member in in_order(opening, accepted)):
        share = _share(opening, update)
        tensors = unpack(opening.terms, update.tensors)
        found.append(tensors if share == 1 else {name: share * t for name, t in tensors.items()})
    return found


def _share(opening: RoundOpened, update: Accepted) -> float:
    bound = norm_bound(opening.terms, update.n_samples)
    return bound / max(update.norm, bound)


def remember(setting: Setting, members: list[str], memory: Array) -> Tensors:
    return setting.memory | dict(zip(members, memory, strict=True))
