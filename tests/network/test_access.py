"""What the real broker and database refuse, and what junk on them can do."""

import asyncio
import ssl
from contextlib import closing

import psycopg
import pytest
from aiokafka import AIOKafkaClient, AIOKafkaConsumer
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.admin import DescribeClientQuotasRequest

from fedbus.privacy.noise import NoiseSource
from fedbus.remote.broker import DENIALS
from fedbus.remote.gateway import Refused
from fedbus.runtime.blobs import digest_of
from fedbus.runtime.certificates import principal
from fedbus.runtime.home import Home
from fedbus.runtime.invitation import Invitation
from fedbus.runtime.kafka import wire
from fedbus.runtime.keys import public
from fedbus.runtime.signing import sign
from fedbus_schemas import events
from fedbus_schemas.topics import Role, Topic
from local_stack import HOST, wait_until
from support import command

pytestmark = pytest.mark.stack


class Client:
    """A bare Kafka client with somebody's certificate."""

    def __init__(self, address, identity):
        self.servers, self.tls = address.kafka, ssl.create_default_context(cadata=address.ca)
        if identity:
            self.tls.load_cert_chain(identity)

    @classmethod
    def of(cls, member):
        member.bus.step(0.1)
        return cls(member.invitation.address, member.home / "tls.pem")

    def write(self, topic, *records):
        async def write():
            async with wire.producer(self.servers, self.tls) as producer:
                sent = [
                    await producer.send(topic, value, key=b"", headers=h) for value, h in records
                ]
                return [metadata.offset for metadata in await asyncio.gather(*sent)]

        return asyncio.run(write())

    def may(self, action, topic):
        async def read():
            connection = wire.connection(self.servers, self.tls)
            consumer = AIOKafkaConsumer(topic, **connection, fetch_max_wait_ms=10)
            try:
                await consumer.start()
                await consumer.getmany(timeout_ms=100)
            finally:
                await consumer.stop()

        try:
            asyncio.run(read()) if action == "read" else self.write(topic, (b"junk", []))
        except DENIALS:
            return False
        return True


def test_a_member_reads_three_topics_and_writes_one_until_it_is_revoked(on_kafka):
    a, b = on_kafka.member("a"), on_kafka.member("b")
    client, topics = Client.of(a), [*map(str, set(Topic) - {Topic.UPDATES}), a.topic, b.topic]
    assert {topic for topic in topics if client.may("read", topic)} == {"rounds", "models", "audit"}
    assert {topic for topic in topics if client.may("write", topic)} == {a.topic}

    on_kafka.operator.revoke(a.name)
    assert not any(
        client.may(*asked) for asked in [("write", a.topic), ("read", "rounds"), ("read", "audit")]
    )
    with pytest.raises(Refused, match="revoked"):
        wait_until(lambda: a.bus.step(0.5) and None, "the member to notice", 30)


def test_a_member_has_a_byte_quota_at_the_broker(on_kafka, stack):
    member = on_kafka.member("a")
    user = principal(member.pseudonym, public(member.gateway.key))

    async def quota():
        tls = Home(stack.folder / "init").tls()
        client = AIOKafkaClient(**wire.connection(member.invitation.address.kafka, tls))
        await client.bootstrap()
        answer = await client.send(1, DescribeClientQuotasRequest([("user", 0, user)], strict=True))
        await client.close()
        return answer.entries[0][1]

    assert asyncio.run(quota()) == [("producer_byte_rate", 100 << 20)]


def test_a_replaced_key_loses_its_access(on_kafka):
    member = on_kafka.member("a")
    old = Client.of(member)
    member.trainer.rotate_key()
    assert not old.may("write", member.topic)


def test_an_auditor_reads_only_the_log_and_needs_no_gateway_for_it(on_kafka, stack, tmp_path):
    invitation = on_kafka.fedbus("admit", on_kafka.name("auditor"), "--auditor").out.strip()
    options = ["audit", "tail", "--invite", invitation, "--out", tmp_path, "--no-follow"]
    command(*options)
    client = Client(Invitation.decode(invitation).address, tmp_path / "state" / "tls.pem")
    assert [client.may("read", topic) for topic in ("audit", "rounds", "models")] == [
        True,
        False,
        False,
    ]
    assert not client.may("write", "audit")

    stack.kill("gateway")
    try:
        assert "The log verifies" in command(*options).err
    finally:
        stack.start("gateway")
        stack.wait_ready("gateway")


def test_the_broker_takes_nobody_without_a_certificate(on_kafka):
    with pytest.raises(KafkaConnectionError):
        Client(on_kafka.member("a").invitation.address, None).may("read", "audit")


def test_a_service_can_neither_write_anothers_topic_nor_read_its_tables(on_kafka, stack):
    address, home = (
        on_kafka.member("a").invitation.address,
        Home(stack.folder / "attack-evaluation"),
    )
    assert not Client(address, home.folder / "tls.pem").may("write", "rounds")
    login = {
        "host": HOST,
        "port": stack.ports["5432"],
        "dbname": "postgres",
        "user": "attack-evaluation",
    }
    with closing(psycopg.connect(**login, password=home.password())) as db:
        assert db.execute("SELECT current_schema()").fetchone() == ("attack-evaluation",)
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            db.execute('SELECT * FROM "privacy-accountant".spend')
    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(**login, password="postgres")
    assert [path.name for path in home.folder.glob("keys/*")] == ["attack-evaluation.pem"]


def test_an_event_signed_by_the_wrong_role_is_ignored_and_logged(on_kafka, stack):
    member, home = on_kafka.member("a"), Home(stack.folder / "client-selection")
    raised = events.BudgetRaised(member=member.pseudonym, max_epsilon=None, by="nobody")
    signed = sign(
        raised,
        home.key(Role.SELECTION),
        federation=home.charter.name,
        source=Role.SELECTION,
        time=0,
    )
    (offset,) = Client(member.invitation.address, home.folder / "tls.pem").write(
        "rounds", (signed.to_bytes(), [])
    )
    (rejected,) = on_kafka.awaited(events.EventRejected, found_on="rounds", offset=offset)
    assert rejected.reason == "client-selection may not send budget.raised"
    assert on_kafka.logged(events.BudgetRaised, member=member.pseudonym) == []


def test_scenario_16_bad_records_are_logged_by_offset_and_skipped(on_kafka, stack):
    members = [on_kafka.member(prefix) for prefix in "abc"]
    on_kafka.answer(members, job := on_kafka.start(rounds=1), 0)
    offsets = Client.of(members[0]).write(
        members[0].topic, (b"\xff not json", []), (None, [("x", None)])
    )
    for offset in offsets:
        on_kafka.awaited(
            events.EventRejected, found_on=members[0].topic, partition=0, offset=offset
        )
    stack.kill("verification")
    stack.start("verification")
    on_kafka.finish(members, job)
    assert len(on_kafka.logged(events.RoundClosed, job=job)[1].participants) == 3
    assert len(on_kafka.logged(events.EventRejected, found_on=members[0].topic)) == 2


def test_a_flood_of_junk_neither_stops_a_round_nor_fills_the_log(on_kafka):
    *honest, flooder = members = [on_kafka.member(prefix) for prefix in "abcd"]
    client = Client.of(flooder)
    on_kafka.answer(members, job := on_kafka.start(rounds=2, deadline=10), 0)
    on_kafka.answer(honest, job, 1)
    client.write(flooder.topic, *[(b"junk", [])] * 50_000)
    on_kafka.finish(honest, job)
    assert all(closed.succeeded for closed in on_kafka.logged(events.RoundClosed, job=job))

    def counts():
        return [e.count for e in on_kafka.logged(events.EventRejected, found_on=flooder.topic)]

    wait_until(lambda: counts()[-1] > 10_000, "the flood to be counted")
    assert counts()[:16] == list(range(1, 17))
    assert len(counts()) < 32


@pytest.mark.parametrize("fault", ["none", "missing", "altered"])
def test_scenario_15_a_missing_or_altered_chunk_refuses_that_update_alone(
    on_kafka, monkeypatch, fault
):
    *_, victim = members = [on_kafka.member(prefix) for prefix in "abcd"]
    client = Client.of(victim)
    on_kafka.answer(members, job := on_kafka.start(rounds=1), 0)

    def in_pieces(outgoing, blobs):
        (digest,) = outgoing.attachments
        data = blobs.get(digest)
        pieces = [data[:50], data[50:100], data[100:]]
        assert digest_of(b"".join(pieces)) == digest
        chunks = [
            (piece, [(wire.CHUNK, f"{digest} {n} 3".encode())]) for n, piece in enumerate(pieces)
        ]
        chunks[1:2] = {"none": chunks[1:2], "missing": [], "altered": [(bytes(50), chunks[1][1])]}[
            fault
        ]
        client.write(victim.topic, *chunks, (outgoing.value, []))

    # Its own noise, or the store would already hold these bytes from an earlier test.
    victim.trainer._worker.noise = NoiseSource()
    monkeypatch.setattr(victim.link, "publish", in_pieces)
    on_kafka.finish(members, job)
    closed = on_kafka.logged(events.RoundClosed, job=job)[1]
    assert closed.succeeded
    assert closed.excluded_participants == (() if fault == "none" else (victim.pseudonym,))
