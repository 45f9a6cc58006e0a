"""Events that a service could not store or log are rejected, and the service carries on."""

import pytest

from fedbus.runtime.signing import Rejection, authorise, sign
from fedbus_schemas import events
from fedbus_schemas.topics import Role


def test_a_padded_update_is_rejected_and_no_log_entry_grows(found):
    world = found(3)
    world.start(rounds=1)
    world.until(events.RoundOpened, round=0)
    update = events.UpdateSubmitted(job="job", round=0, member=world["a"], n_samples=300)
    world.send(update, world.key_of("a"), after={"x" * 3_000_000: 1})
    world.bus.run()
    assert any("larger than 65536 bytes" in reason for reason in world.rejections())
    assert max(len(record.value) for record in world.bus.log.read("audit")) < 100_000
    assert world.audit().exact == 2


@pytest.mark.parametrize(("text", "rejected"), [("a\0", True), ("\\\0", True), ("\\u0000", False)])
def test_a_nul_character_is_rejected_in_any_field(found, text, rejected):
    world = found(1)
    present = events.Present(job="job", member=world["a"], declined=text)
    header = {"federation": world.charter.name, "source": Role.MEMBER, "time": 0}
    signed = sign(present, world.key_of("a"), **header)
    if rejected:
        with pytest.raises(Rejection, match="NUL"):
            authorise(signed, world.charter)
    else:
        assert authorise(signed, world.charter) is None


def test_revoking_a_name_with_a_nul_character_is_bad_input(found):
    with pytest.raises(ValueError, match="printable"):
        found(0).operator.revoke("a\0")
