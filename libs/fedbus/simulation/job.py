"""One job on the embedded bus, from admitting its members to what it published."""

import math
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fedbus.attacks import ATTACKS, Attack
from fedbus.attacks.attacker import Coalition, Overheard
from fedbus.data.dealing import seeded
from fedbus.data.rows import Rows
from fedbus.errors import CheckFailed, InputError
from fedbus.methods import method_for
from fedbus.privacy.noise import TAIL, NoiseSource
from fedbus.runtime.blobs import BlobStore
from fedbus.simulation.chronicle import Chronicle
from fedbus.simulation.federation import Federation
from fedbus.simulation.scenario import Scenario
from fedbus.tensors import Array, Tensors
from fedbus.trainer.policy import Policy
from fedbus.trainer.trainer import Trainer
from fedbus_schemas.events import JobAdmitted, Limits, MemberSuspected
from fedbus_schemas.plan import Plan
from fedbus_schemas.topics import Topic

Progress = Callable[[str], object]

JOB = "simulation"
_WATCHED = (Topic.ROUNDS, Topic.VERDICTS, Topic.ALERTS)


@dataclass(frozen=True)
class FinishedJob:
    plan: Plan  # As it was admitted.
    pseudonyms: dict[str, str]
    attackers: list[str]
    lessons: dict[str, Tensors]
    chronicle: Chronicle
    basis: Tensors
    model: Tensors
    test_logits: list[Array]  # If asked for: the shared model's, after each round.


def run_job(
    scenario: Scenario,
    attack: Attack | None,
    limits: Limits,
    seed: int | None,
    *,
    revoke_suspects: bool = False,
    with_test_logits: bool = False,
    export_to: Path | None = None,
    progress: Progress = lambda line: None,
) -> FinishedJob:
    # An attacker that overhears the honest members must answer after them.
    overhears = attack and ATTACKS[attack.name].overhears
    thread_count = 0 if overhears else method_for(scenario.plan).count_gpu_threads()
    noise = _noise(seed, "services")
    with (
        tempfile.TemporaryDirectory() as home,
        Federation(
            home, limits, durable=False, noise=noise, member_thread_count=thread_count
        ) as federation,
    ):
        operator, trainers = federation.operator, _enrol(federation, scenario, attack, seed)
        names = {trainers[name].member: name for name in scenario.tables}
        chronicle, records = Chronicle(names, scenario.plan.rounds), federation.bus.follow()
        operator.start_job(scenario.plan, scenario.given, JOB, scenario.reference)
        for event in (r.signed.event for r in records if r.topic in _WATCHED):
            if line := chronicle.note(event):
                progress(line)
            if revoke_suspects and isinstance(event, MemberSuspected):
                operator.revoke(names[event.member])
                reason = f"the operator revoked it on the alert in round {event.round}"
                chronicle.record("refused", event.member, reason)

        if not chronicle.rounds:
            causes = [f"{i.member}: {i.reason}" for i in chronicle.incidents("refused")[:1]]
            why = "; ".join(filter(None, [chronicle.stall, *causes]))
            raise CheckFailed(f"no round produced a model: {why}")
        if chronicle.stall:
            operator.stop_job(JOB)
            federation.bus.settle()
        finished = FinishedJob(
            (admitted := next(federation.published(JobAdmitted))).plan,
            {name: member for member, name in names.items()},
            list(scenario.tables)[: attack.count if attack else 0],
            {name: trainer.lesson(JOB) for name, trainer in trainers.items()},
            chronicle,
            federation.bus.blobs.tensors(admitted.basis),
            federation.bus.blobs.tensors(chronicle.models[-1]),
            _logits(federation.bus.blobs, admitted, chronicle, scenario.test)
            if with_test_logits
            else [],
        )
        if export_to:
            federation.export_log(export_to)
            shutil.move(federation.bus.blobs.folder, export_to / "blobs")
    return finished


def coalition_in(scenario: Scenario, attack: Attack | None, seed: int | None) -> Coalition:
    """With no attack, the one that the first member would have formed."""
    hands = list(scenario.rows.values())[: attack.count if attack else 1]
    public = scenario.given.get("public", hands[0].features)
    return Coalition(attack.strength if attack else 0, hands, public, seeded(seed or 0))


def _logits(
    blobs: BlobStore, job: JobAdmitted, chronicle: Chronicle, test: Rows | None
) -> list[Array]:
    assert test
    examiner = method_for(job.plan).examiner(blobs.tensors(job.basis), test)
    return [examiner.logits(blobs.tensors(model)) for model in chronicle.models]


def _enrol(
    federation: Federation, scenario: Scenario, attack: Attack | None, seed: int | None
) -> dict[str, Trainer]:
    # Whoever runs a simulation speaks for its members, who agree to the plan and pin each other.
    limits, ceiling = federation.charter.limits, _ceiling(scenario)
    peers: set[str] = set()
    policy = Policy(
        limits.max_epsilon,
        limits.delta,
        require_own_noise=False,
        jobs=(JOB,),
        peers=peers,
        max_job_epsilon=limits.max_epsilon,
    )
    if attack and not ATTACKS[attack.name].suits(scenario.plan):
        raise InputError(f"{attack.name} is an attack on {ATTACKS[attack.name].needs}")
    coalition = coalition_in(scenario, attack, seed)
    trainers: list[tuple[str, Trainer]] = []
    for number, (name, table) in enumerate(scenario.tables.items()):
        invitation = federation.operator.admit(name, ceiling)
        home, noise = federation.home.folder / "members" / name, _noise(seed, f"members/{name}")
        own = table, home, invitation, policy, noise
        if attack and (number < attack.count or ATTACKS[attack.name].overhears):
            kind = ATTACKS[attack.name] if number < attack.count else Overheard
            trainers.append((name, kind(*own, coalition=coalition)))
        else:
            trainers.append((name, Trainer(*own)))
    for _, trainer in reversed(trainers):  # The attackers answer last.
        trainer.connect(federation.bus)
    federation.bus.settle()
    peers.update(trainer.key for _, trainer in trainers)
    return dict(trainers)


def _noise(seed: int | None, party: str) -> NoiseSource:
    return NoiseSource(None if seed is None else f"{seed}/{party}")


def _ceiling(scenario: Scenario) -> int:
    """One round figure for all, since ceilings are public and row counts are not."""
    largest = max(len(rows) for rows in scenario.rows.values())
    margin = TAIL * method_for(scenario.plan).schedule.count_noise
    return 1 << math.ceil(math.log2(largest + min(margin, largest) + 1))
