"""Services that lie, with their real keys, so that the log verifies and only replay can tell."""

import dataclasses

import pytest

import fedbus
from fedbus.rounds import check
from fedbus.rules import RULES
from fedbus.runtime import stored_rounds
from fedbus_schemas import events
from support import TRUSTING, command, sending


def export_after(found, monkeypatch, lie):
    world = found(3)
    world.join("d", sending(lambda gradient: gradient * 1e6, rounds=[2]))
    world.start()
    world.until(events.RoundOpened, round=2)
    with monkeypatch.context() as patch:
        lie(patch)
        world.until(events.RoundClosed, round=2)
    world.bus.run()
    world.export_log(world.folder)
    fedbus.verify_log(world.folder / "audit.jsonl", world.folder / "audit.pub")
    return world.folder


def closing_with(change):
    honest = stored_rounds.close
    return lambda patch: patch.setattr(
        stored_rounds,
        "close",
        lambda opening, accepted, *rest: change(honest, opening, accepted, rest),
    )


def nudged(by):
    def change(close, opening, accepted, rest):
        closing = close(opening, accepted, *rest)
        model = closing.model | {"coefficients": closing.model["coefficients"] + by}
        return dataclasses.replace(closing, model=model)

    return closing_with(change)


def leaving_one_out(close, opening, accepted, rest):
    return close(opening, dict(list(accepted.items())[1:]), *rest)


@pytest.mark.parametrize(
    ("lie", "caught"),
    [
        (nudged(1e-4), "round.closed, round 2 of job.*the published model is not"),
        (closing_with(leaving_one_out), "round.closed, round 2 of job"),
        (lambda p: p.setitem(RULES, "screened", RULES["median"]), "round.closed, round 2"),
        (lambda p: p.setattr(check, "norm_bound", lambda *_: 1e99), "update.judged.*findings"),
    ],
    ids=["model", "dropped", "rule", "verdict"],
)
def test_replay_catches_a_lie(found, monkeypatch, lie, caught):
    folder = export_after(found, monkeypatch, lie)
    with pytest.raises(fedbus.CheckFailed, match=caught):
        fedbus.replay(folder)
    assert command("audit", "replay", folder).code == 1


def test_replay_allows_for_another_builds_rounding(found, monkeypatch):
    replayed = fedbus.replay(export_after(found, monkeypatch, nudged(1e-9)))
    assert (replayed.exact, replayed.within_tolerance, replayed.unchecked) == (3, 1, [])


def test_a_lost_update_is_unchecked_and_an_altered_one_fails(found):
    world = found(3)
    world.train()
    update = world.folder / "blobs" / world.logged(events.UpdateJudged, round=2)[0].evidence.tensors
    update.write_bytes(update.read_bytes()[:-8] + b"altered!")
    with pytest.raises(fedbus.CheckFailed, match="has been altered"):
        world.audit()

    update.unlink()
    replayed = world.audit()
    assert (replayed.rounds, replayed.exact) == (4, 3)
    assert all("round 2 of job" in line for line in replayed.unchecked)


@pytest.mark.parametrize("revision", [1, 2])
def test_a_probe_that_differs_is_forged_unless_earlier_arithmetic_computed_it(
    found, monkeypatch, revision
):
    def shift_loss(close, opening, accepted, rest):
        closing = close(opening, accepted, *rest)
        loss = closing.reference_loss
        return dataclasses.replace(closing, reference_loss=loss and loss + 1e-5)

    world = found(0)
    for name in "abc":
        world.join(name, policy=TRUSTING)
    keys = {"selection": "projection", "roster_size": 3, "rounds": 1, "privacy.unit": "off"}
    with monkeypatch.context() as patch:
        patch.setattr("fedbus_admission.handlers.ARITHMETIC_REVISION", revision)
        closing_with(shift_loss)(patch)
        world.train(method="fedavg", reference=True, **keys)
    if revision == 1:
        (unchecked,) = world.audit().unchecked
        assert "fedbus 0.1.0" in unchecked
    else:
        with pytest.raises(fedbus.CheckFailed, match="reference_loss"):
            world.audit()
