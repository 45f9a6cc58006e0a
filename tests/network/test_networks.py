"""Networks over a real connection."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from fedbus.completing import completed, given_for
from fedbus.data.files import read_table
from fedbus.planning import make_plan
from fedbus_schemas import events
from local_stack import ROOT


@pytest.mark.slow
def test_the_example_trains_a_members_own_network_privately(embedded, tmp_path):
    example = shutil.copytree(ROOT / "examples" / "own_network", tmp_path / "example")
    assert len((example / "member.py").read_text().splitlines()) < 20
    invitations = dict(embedded.invite(prefix, 3000) for prefix in "abc")
    subprocess.run([sys.executable, "network.py"], cwd=example, check=True)
    started = embedded.fedbus("job", "start", example / "plan.toml", "--name", "own")
    assert started.code == 0, started.err
    members = [
        embedded.processes.spawn(
            name, [sys.executable, example / "member.py", invitation, tmp_path / name]
        )
        for name, invitation in invitations.items()
    ]
    assert [member.wait(200) for member in members] == [0, 0, 0]
    assert all(float(embedded.processes.log(name).split()[-1]) > 0.85 for name in invitations)
    assert 2.9 < embedded.logged(events.RoundClosed, job="own")[-1].cumulative_epsilon <= 3


@pytest.mark.stack
@pytest.mark.parametrize(
    "keys",
    [
        {"network.model": "resnet18", "privacy.unit": "off", "rounds": 2},
        {"privacy.epsilon": 8, "rounds": 2, "compression": "top-k"},
        {"method": "elm", "elm.neurons": 20, "image": [32, 32, 3]},
    ],
    ids=["resnet18", "private top-k cnn", "elm"],
)
def test_images_complete_rounds_on_the_real_broker(on_kafka, tmp_path, keys):
    random = np.random.default_rng(0)
    np.savez(tmp_path / "x.npz", x=random.integers(256, size=(24, 32, 32, 3)), y=np.arange(24) % 3)
    images = read_table(tmp_path / "x.npz")
    members = [on_kafka.member(prefix, data=images, ceiling=50_000) for prefix in "abc"]
    plan = make_plan(None, {"method": "fedavg", "task": "multiclass"} | keys)
    plan, _ = completed(plan, images, [images])
    job = on_kafka.operator.start_job(plan, given_for(plan, images))
    on_kafka.step_until(
        members, lambda m: any(s.job == job and s.has_model for s in m.trainer.standings()), 180
    )
    on_kafka.finish(members, job)
    closings = on_kafka.logged(events.RoundClosed, job=job)
    assert [len(closed.participants) for closed in closings] == [3] * (plan.rounds + 1)
    if plan.network.model == "resnet18":
        assert on_kafka.logged(events.RoundOpened, job=job)[1].terms.shapes["parameters"] > (11e6,)
    assert on_kafka.replay(job).exact == plan.rounds + 1
