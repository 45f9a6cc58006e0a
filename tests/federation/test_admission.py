import json

import pytest

import fedbus
from fedbus.runtime.keys import PrivateKey, public, signature, vouching
from fedbus_schemas import events
from fedbus_schemas.topics import Role
from support import TRUSTING, plan_and_public, table


def enrol(world, invitation, key, vouched=None, voucher=None):
    vouch = signature(
        voucher or invitation.key, vouching(invitation.member, public(vouched or key))
    )
    world.send(events.Enrol(member=invitation.member, voucher=vouch), key)
    world.bus.settle()


def enrolled_keys(world):
    return [change.member.key for change in world.logged(events.MemberEnrolled)]


def test_an_invitation_works_once(found):
    world, first, second = found(0), PrivateKey.generate(), PrivateKey.generate()
    invitation = world.operator.admit("a", 1000)
    enrol(world, invitation, first)
    enrol(world, invitation, second)
    assert enrolled_keys(world) == [public(first)]
    assert world.rejections() == ["member.enrol: it has no invitation, or has used it"]


def test_enrolment_needs_the_invitation_and_proof_of_holding_the_key(found):
    world, own, victim = found(0), PrivateKey.generate(), PrivateKey.generate()
    invitation = world.operator.admit("a", 1000)
    enrol(world, invitation, own, voucher=own)
    enrol(world, invitation, own, vouched=victim)
    assert enrolled_keys(world) == []
    assert len(world.rejections()) == 2
    enrol(world, invitation, own)
    assert enrolled_keys(world) == [public(own)]


def test_an_invitation_expires(found):
    world = found(0)
    invitation = world.operator.admit("a", 1000)
    world.bus._now += 8 * 86_400
    enrol(world, invitation, PrivateKey.generate())
    assert world.rejections() == ["member.enrol: its invitation has expired"]


def test_two_members_cannot_share_a_key(found):
    world = found(1)
    enrol(world, world.operator.admit("b", 1000), world.key_of("a"))
    assert world.rejections() == ["member.enrol: that key has been enrolled before"]


def test_a_key_rotated_in_mid_round_loses_no_update_and_keeps_the_spend(found):
    world = found(3)
    world.start()
    world.until(events.RoundOpened, round=1)
    old = public(world.key_of("a"))
    world.trainers["a"].rotate_key()
    world.bus.run()

    keys = [opening.roster[world["a"]].key for opening in world.logged(events.RoundOpened)]
    assert keys == [old, old, *[public(world.key_of("a"))] * 2]
    assert all(len(closed.participants) == 3 for closed in world.logged(events.RoundClosed))
    assert world.epsilon("a") == pytest.approx(3)


def test_only_the_current_key_can_rotate(found):
    world, thief = found(1), PrivateKey.generate()
    voucher = signature(thief, vouching(world["a"], public(thief)))
    world.send(events.RotateKey(member=world["a"], voucher=voucher), thief)
    assert world.logged(events.KeyRotated) == []
    assert "vouches" in world.rejections()[0]


def test_a_revoked_member_is_in_no_later_round_and_its_update_is_refused(found):
    world = found(4)
    world.start()
    world.until(events.RoundClosed, round=1)
    world.operator.revoke("d")
    opened = len(list(world.published(events.RoundOpened)))
    world.bus.run()
    world.send(events.UpdateSubmitted(job="job", round=3, member=world["d"]), world.key_of("d"))

    later = world.logged(events.RoundOpened)[opened:]
    assert later
    assert all(world["d"] not in opening.roster for opening in later)
    assert all(closed.succeeded for closed in world.logged(events.RoundClosed))
    assert "not on the roster of round 3" in world.rejections()[0]


def test_a_member_that_is_admitted_again_after_revocation_keeps_its_spend(found):
    world = found(3)
    world.train("first")
    world.operator.revoke("a")
    world.bus.detach(world["a"])
    world.join("a")
    assert len(world.train("second")[-1].participants) == 3
    assert world.epsilon("a") == world.epsilon("b") > 4


def test_no_name_reaches_the_log_or_a_topic_that_members_read(found):
    world = found(2)
    world.join("secret-exchange")
    world.train()
    with pytest.raises(fedbus.InputError, match="no member has that name"):
        world.operator.revoke("secret-stranger")
    said = [json.dumps(logged.entry.event) for logged in world.published(events.EntryLogged)]
    assert "secret-" not in "".join([*said, *world.bus.log.ends])
    assert found(0).join("secret-exchange").member != world["secret-exchange"]


def test_only_the_operator_gives_commands(found):
    world = found(1)
    command = events.RevokeMember(by="a", name="a")
    world.send(command, world.key_of("a"), Role.OPERATOR)
    world.send(command, world.home.key(Role.AUDIT), Role.AUDIT)
    world.send(command, world.home.key(Role.OPERATOR), Role.OPERATOR, federation="another")
    assert world.logged(events.MemberRevoked) == []
    assert world.rejections() == [
        "member.revoke is not signed by the key of operator",
        "audit may not send member.revoke",
        "it belongs to another federation",
    ]


LEDGERLENS = {"method": "soft-labels", "privacy.unit": "participant", "privacy.round_epsilon": 1}


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        (LEDGERLENS, "drown its signal: clip 10 gives σ = 48.45 on labels in \\[0, 1\\]"),
        (LEDGERLENS | {"privacy.noise_at": "both"}, "σ = 48.45"),
        ({"privacy.epsilon": 0.02}, "drown its signal.*raise privacy.epsilon"),
        ({"privacy.noise_at": "aggregator"}, "sensitivity is unknown; use rule=mean"),
        ({"privacy.noise_at": "aggregator", "rule": "mean", "min_cosine": 0.1}, "min_cosine"),
        ({"privacy.unit": "participant"}, "use privacy.unit=record"),
        ({"privacy.epsilon": 11}, "cap of 10"),
        ({"quorum": 4}, "only 3 members"),
        ({"selection": "random"}, "roster_size"),
        ({"selection": "random", "roster_size": 2}, "below its quorum"),
        ({"rule": "vote"}, "'mean', 'median'"),
    ],
)
def test_a_bad_plan_is_refused_with_its_reason_before_anything_is_spent(found, keys, reason):
    world = found(0)
    for name in "abc":
        world.join(name, data=table(name), policy=TRUSTING)
    with pytest.raises(fedbus.InputError, match=reason):
        world.start(**keys)
    world.bus.run()
    assert world.logged(events.RoundOpened) == []
    assert world.epsilon("a") == world.trainers["a"].epsilon() == 0
    assert len(world.rejections()) == 1


def test_a_method_that_the_services_do_not_have_is_refused(found):
    plan, given = plan_and_public()
    with pytest.raises(fedbus.InputError, match=r"plan is refused.*'teacher', 'soft-labels'"):
        found(3).operator.start_job(plan.model_copy(update={"method": "magic"}), given)
