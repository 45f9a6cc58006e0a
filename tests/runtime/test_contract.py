"""The handler contract, on a toy service."""

from base64 import b64decode

import pytest
from sqlalchemy import func, select

from fedbus.runtime import parking
from fedbus.runtime.blobs import AlteredBlob, BlobStore, DistrustedBlobs, MissingBlob
from fedbus.runtime.database import Database
from fedbus.runtime.embedded.bus import EmbeddedBus
from fedbus.runtime.home import Home
from fedbus.runtime.records import Outgoing
from fedbus.runtime.service import NotYet, Service
from fedbus.runtime.signing import sign, unseal
from fedbus.runtime.tables import deadlines, parked, seen
from fedbus.runtime.worker import Worker
from fedbus_schemas import events
from fedbus_schemas.topics import Role


class Toy:
    """Resumes each job that it is asked to, once it has been told that the job is paused."""

    def __init__(self, home):
        self.home, self.bus = Home(home).found(events.Limits()), EmbeddedBus(home)
        self.broken = False
        service = Service(Role.SELECTION)

        @service.on(events.JobPaused)
        def note(ctx, paused):
            ctx.set_deadline(paused.job, ctx.now + 60)

        @service.on(events.ResumeJob)
        def resume(ctx, command):
            if deadlines.get(ctx.sql, command.job) is None:
                raise NotYet
            yield events.JobResumed(job=command.job, by=command.by)
            if self.broken:
                raise RuntimeError("a bug")

        @service.on_deadline
        def finish(ctx, job):
            yield events.JobFinished(job=job, model=None)

        self.database = self.bus.database(home / "toy.sqlite", service.tables)
        key, charter = self.home.key(Role.SELECTION), self.home.charter
        self.bus.attach(
            "toy", Worker(service, self.database, charter, key, self.bus.blobs, self.bus.now)
        )

    def send(self, event):
        key, name = self.home.key(event.sender), self.home.charter.name
        signed = sign(event, key, federation=name, source=event.sender, time=0)
        self.bus.publish(Outgoing.of(signed))
        return signed

    def said(self, kind=events.JobResumed):
        self.bus.settle()
        signed = [unseal(record.value) for record in self.bus.log.read("rounds")]
        return [s for s in signed if isinstance(s.event, kind)]

    def rows(self, table):
        with self.database.read() as db:
            return db.scalar(select(func.count()).select_from(table))


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path)


PAUSED = events.JobPaused(job="j", reason="")


def resume(by="x"):
    return events.ResumeJob(job="j", by=by)


def test_a_repeat_takes_effect_once(toy):
    toy.send(PAUSED)
    sent = toy.send(resume())
    toy.bus.publish(Outgoing.of(sent))
    assert [reply.message.trigger for reply in toy.said()] == [sent.id]


def test_a_failed_handler_leaves_nothing_behind_and_loses_nothing(toy, tmp_path):
    toy.send(PAUSED)
    toy.bus.settle()
    toy.broken = True
    toy.send(resume())
    with pytest.raises(RuntimeError):
        toy.bus.settle()
    assert toy.rows(seen) == 1
    toy.bus.close()
    assert [reply.message.sequence for reply in Toy(tmp_path).said()] == [1]


def test_events_ahead_of_their_cause_wait_in_order_and_within_a_bound(toy, monkeypatch):
    monkeypatch.setattr(parking, "MAX_PER_LANE", 3)
    for by in "abcdef":
        toy.send(resume(by))
    assert toy.said() == []
    assert toy.rows(parked) == 3

    toy.send(PAUSED)
    assert [(s.event.by, s.message.sequence) for s in toy.said()] == list(
        zip("abcdef", range(1, 7), strict=True)
    )


def test_a_deadline_survives_a_restart_and_fires_once(toy, tmp_path):
    toy.send(PAUSED)
    start = toy.bus.now()
    assert toy.said(events.JobFinished) == []
    toy.bus.close()

    again = Toy(tmp_path)
    again.bus.run()
    assert len(again.said(events.JobFinished)) == 1
    assert again.bus.now() == start + 60


def test_an_envelope_is_dsse_with_cloudevents_beside_it(toy):
    signed = toy.send(PAUSED)
    envelope, kind = signed.envelope, b"application/vnd.fedbus.event+json"
    payload = b64decode(envelope.payload)
    encoded = b" ".join([b"DSSEv1", b"33", kind, str(len(payload)).encode(), payload])
    toy.home.key(Role.SELECTION).public_key().verify(b64decode(envelope.signatures[0].sig), encoded)
    headers = Outgoing.of(signed).headers
    assert (headers["ce_id"], headers["ce_type"]) == (signed.id, "fedbus.job.paused")


def test_keys_outlive_restarts_and_only_their_owner_reads_them(toy, tmp_path):
    assert Home(tmp_path).found(events.Limits()).charter == toy.home.charter
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("keys/*")} == {0o600}


def test_a_database_from_a_later_version_is_refused(toy, tmp_path):
    with toy.database.write() as db:
        db.exec_driver_sql("UPDATE alembic_version SET version_num = 'runtime_99'")
    with pytest.raises(ValueError, match="later fedbus"):
        Database(tmp_path / "toy.sqlite", Service(Role.SELECTION).tables)


def test_blobs_are_checked_against_their_address(tmp_path):
    blobs = BlobStore(tmp_path)
    digest = blobs.put(b"abc")
    assert digest == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    (tmp_path / digest).write_bytes(b"abd")
    with pytest.raises(AlteredBlob):
        DistrustedBlobs(tmp_path).get(digest)
    with pytest.raises(AlteredBlob):
        blobs.receive(digest, [b"ab", b"d"])
    with pytest.raises(MissingBlob):
        blobs.get("0" * 64)
