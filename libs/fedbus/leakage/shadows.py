"""Shadow models: the job again and again, on random parts of known rows, without the bus.

Each goes through the functions that the trainers and services call, so it has the target's clip,
noise and rule. They are trained together in that the rows are prepared once for all.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedbus.data.rows import Rows
from fedbus.methods import Method
from fedbus.methods.method import Learner, Turn
from fedbus.parallel import spread, threads
from fedbus.privacy.noise import NoiseSource
from fedbus.rounds.answer import compress_update, release_count, release_update
from fedbus.rounds.close import Accepted, Setting, close
from fedbus.rounds.compression import unpack
from fedbus.rounds.terms import terms_for
from fedbus.secure.plans import sharers
from fedbus.tensors import Array, Tensors, flatten, norm
from fedbus_schemas.events import RoundOpened


def halves(shadows: int, rows: int, share: float, random: np.random.Generator) -> Array:
    """For each shadow, the rows that it trains on. Each row is in that share of them."""
    count = min(max(2, round(share * shadows)), shadows - 2)
    return random.permuted(np.tile(np.arange(shadows)[:, None] < count, rows), axis=0)


def train_shadows(
    method: Method,
    basis: Tensors,
    hands: Sequence[Rows],
    masks: Array,
    seed: str,
    reference: Rows | None = None,
) -> list[Tensors]:
    """Each mask covers the members' rows end to end."""
    prepared = [method.learners(basis, hand) for hand in hands]
    ends = np.cumsum([*map(len, hands)])[:-1]

    def shadow(number: int) -> Tensors:
        parts = np.split(masks[number], ends)
        learners = [learner_on(part) for learner_on, part in zip(prepared, parts, strict=True)]
        sizes, noise = [int(part.sum()) for part in parts], NoiseSource(f"{seed}/{number}")
        return _job(Setting(method, basis, None, reference), learners, sizes, noise)

    numbers = range(len(masks))
    if thread_count := method.count_gpu_threads():
        with threads(thread_count) as pool:
            return [*pool.map(shadow, numbers)]
    # On the CPU, torch has threads of its own.
    return spread(shadow, numbers) if method.fits_locally else [*map(shadow, numbers)]


def _job(
    setting: Setting, learners: list[Learner], sizes: list[int], noise: NoiseSource
) -> Tensors:
    method, plan = setting.method, setting.method.plan
    counting = terms_for(method, "count", {})
    counts = [release_count(counting, size, noise, f"count/{at}") for at, size in enumerate(sizes)]
    model, unsent = method.start(setting.basis, counts), dict[int, Array | None]()
    for step in range(plan.rounds):
        terms, accepted = terms_for(method, "train", model), {}
        roster = np.sort(noise.generator(f"{step}").permutation(len(sizes))[: plan.roster_size])
        if not terms.sampling:  # Under secure aggregation, each adds only its share.
            share = terms.noise_multiplier / sharers(plan, len(roster)) ** 0.5
            terms = terms.model_copy(update={"noise_multiplier": share})
        for at in roster.tolist():
            turn = Turn(step, counts[at], noise, f"{step}/{at}")
            sent = release_update(terms, learners[at](model, turn), counts[at], noise, turn.release)
            if terms.compression != "none":
                sent, unsent[at] = compress_update(terms, sent, counts[at], unsent.get(at))
            accepted[f"{at}"] = Accepted(counts[at], sent, norm(flatten(unpack(terms, sent))))
        opening = RoundOpened.model_construct(
            kind="train", step=step, quorum=1, terms=terms, roster=dict.fromkeys(accepted)
        )
        closing = close(opening, accepted, replace(setting, model=model), noise)
        model, setting = closing.model or model, replace(setting, memory=closing.memory or {})
    return model
