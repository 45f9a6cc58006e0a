"""A member uses a basis and a model only if they have the form that the approved plan implies."""

import numpy as np
import pytest

from fedbus.methods import METHODS, method_for
from fedbus_schemas import events
from fedbus_schemas.topics import Role
from support import plan_and_public

CORRUPTIONS = {
    "one column": lambda tensor: tensor[..., :1],
    "longer": lambda tensor: np.concatenate([tensor, tensor], axis=-1),
    "another axis": lambda tensor: tensor[None],
    "integers": lambda tensor: np.zeros(tensor.shape, np.uint8),
}


@pytest.mark.parametrize("unit", ["record", "off"])
@pytest.mark.parametrize("name", sorted(METHODS.keys() - {"echo"}))
def test_every_change_to_a_tensor_s_form_is_refused(name, unit):
    plan, given = plan_and_public(method=name, **{"privacy.unit": unit})
    basis = (method := method_for(plan)).prepare(given)
    published = [basis, method.start(basis, [300] * 4)]
    method.validate_published(*published)
    for index, tensors in enumerate(published):
        for key, tensor in tensors.items():
            changes = [change(tensor) for change in CORRUPTIONS.values()]
            if (name, key) == ("elm", "whitening"):  # The public rows decide its width.
                del changes[1]
            changes = [c for c in changes if (c.shape, c.dtype) != (tensor.shape, tensor.dtype)]
            changes += [tensor + np.nan] * bool(tensor.size and key not in ("public", "usual"))
            for changed in changes:
                hostile = [*published[:index], tensors | {key: changed}, *published[index + 1 :]]
                with pytest.raises((ValueError, LookupError)):
                    method.validate_published(*hostile)


@pytest.mark.parametrize(
    ("method", "change"),
    [
        ("teacher", lambda model: {"preconditioner": 1e9 * model["preconditioner"][:, :1]}),
        ("elm", lambda model: {"size": np.array([1e5])}),
    ],
)
def test_a_member_declines_a_round_whose_model_is_misshapen(found, method, change):
    world = found(3, limits=events.Limits(refuse_drowned_plans=False))
    world.start(method=method, rounds=1)
    opening = world.until(events.RoundOpened, round=0).event
    model = world.bus.blobs.tensors(world.until(events.RoundClosed, round=0).event.model)
    for role in list(world.workers):
        world.bus.detach(role)
    digest = world.bus.blobs.put_tensors(model | change(model))
    forged = opening.model_copy(update={"round": 1, "kind": "train", "base_model": digest})
    world.send(forged, world.home.key(Role.ACCOUNTANT), Role.ACCOUNTANT)
    answer = world.until(events.UpdateSubmitted, round=1).event
    assert (answer.tensors, "does not fit the method" in answer.declined) == (None, True)
