"""Repeats, delays, reordering and crashes must change nothing."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from fedbus.runtime.embedded.chaos import Chaos
from fedbus.runtime.invitation import Invitation
from fedbus_schemas import events
from support import World, slow


def run_job(world):
    for name in "abc":
        world.join(name)
    return world.train(rounds=2)


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    with World(tmp_path_factory.mktemp("calm")) as world:
        return [closed.model for closed in run_job(world)], world.cost("a").gaussian


def assert_as_if_calm(world, calm):
    models, cost = calm
    assert [closed.model for closed in world.logged(events.RoundClosed)] == models
    openings = world.logged(events.RoundOpened)
    assert [opening.round for opening in openings] == [0, 1, 2]
    for name, trainer in world.trainers.items():
        assert (
            world.cost(name).gaussian
            == sum(o.roster[world[name]].charged for o in openings)
            == cost
        )
        assert trainer.epsilon() == world.epsilon(name)
    assert world.audit().exact == 3


@pytest.mark.parametrize("seed", [*range(3), *slow(range(3, 50))])
def test_a_job_ends_the_same_with_a_crash_at_every_commit(found, calm, seed):
    chaos = Chaos(seed, repeats=0.2, delays=0.2, crashes=1.0)
    world = found(0, chaos=chaos)
    run_job(world)
    assert_as_if_calm(world, calm)
    assert min(chaos.faults[f] for f in ("repeat", "delay", "before commit", "after commit")) > 5


@pytest.mark.parametrize("seed", slow([50, 51, 52]))
def test_deadlines_rosters_and_two_jobs_end_the_same_under_chaos(found, seed):
    def models(chaos):
        world = found(5, chaos=chaos)
        world.start("one", rounds=2, selection="random", roster_size=3, quorum=2)
        world.start("two", rounds=1)
        world.bus.run()
        world.start("three", rounds=2)
        world.until(events.RoundOpened, job="three", round=1)
        world.bus.detach(world["e"])
        world.bus.run()
        assert world.audit().exact == 8
        return {closed.round_id: closed.model for closed in world.logged(events.RoundClosed)}

    assert models(Chaos(seed)) == models(None)


KILLED = """
import os, signal, sys
from pathlib import Path
from support import World

world = World(Path(sys.argv[1]), durable=True)
for name in "abc":
    print(world.join(name).invitation.encode(), flush=True)
world.start(rounds=2)
for _ in range(int(sys.argv[2])):
    world.bus.step()
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("deliveries", [25, *slow([55])])
def test_a_killed_process_finishes_from_its_files(found, calm, tmp_path, deliveries):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    arguments = [sys.executable, "-c", KILLED, tmp_path / "home", str(deliveries)]
    killed = subprocess.run(arguments, env=environment, capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr

    world = found(0, home=tmp_path / "home", durable=True)
    assert len(list(world.published(events.RoundClosed))) < 3
    for name, invitation in zip("abc", killed.stdout.split(), strict=True):
        world.join(name, invitation=Invitation.decode(invitation))
    world.bus.run()
    assert_as_if_calm(world, calm)
