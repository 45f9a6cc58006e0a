"""Migrations, retention, the bucket and certificates."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from cryptography import x509

from fedbus.runtime.blobs import BlobStore, MissingBlob
from fedbus.runtime.bucket import BucketBlobs
from fedbus.runtime.certificates import Authority
from fedbus.runtime.database import Database
from fedbus.runtime.embedded import log
from fedbus.runtime.service import SERVICES, Service, installed
from fedbus.runtime.settings import DAY, Settings
from fedbus.runtime.tables import seen
from fedbus.trainer.tables import Base
from fedbus_schemas import events
from fedbus_schemas.topics import Role

SCHEMAS = {role: installed(role).tables for role in SERVICES}
SCHEMAS |= {"trainer": Service(Role.MEMBER, Base.metadata).tables, "bus": [log.metadata]}


@pytest.mark.parametrize("tables", SCHEMAS.values(), ids=SCHEMAS)
def test_the_migrations_give_the_tables_that_the_code_uses(tmp_path, tables):
    Database(tmp_path / "100% db", tables).close()
    with Database(tmp_path / "100% db", tables).read() as sql:
        assert compare_metadata(MigrationContext.configure(sql), tables) == []


def test_old_updates_and_inbox_rows_are_cleared_but_not_the_log_or_the_model(found):
    world = found(3)
    final = world.train()[-1].model
    for blob in world.bus.blobs.folder.iterdir():
        os.utime(blob, (0, time.time() - 399 * DAY))
    world.bus.sweep(before=time.time() - 400 * DAY)
    assert world.audit().exact == 4

    world.bus.sweep(before=time.time() + 1)
    assert world.bus.blobs.tensors(final)
    assert (world.audit().exact, world.audit().rounds) == (0, 4)
    with world.workers[Role.VERIFICATION].database.read() as sql:
        assert sql.execute(seen.select()).all() == []


@pytest.mark.parametrize("in_bucket", [True, False])
def test_garbage_collection_deletes_only_blobs(tmp_path, in_bucket):
    directory = tmp_path / "store"
    others = [directory / name for name in ("backups/db.dump", f"x/{'0' * 64}", "a.txt", ".keep")]
    for path in others:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    store = BucketBlobs(directory.as_uri(), tmp_path) if in_bucket else BlobStore(directory)
    digest = store.put(b"old")
    store.clear(time.time() + 1)
    assert [path.exists() for path in (*others, directory / digest)] == [True] * 4 + [False]


def test_garbage_collection_keeps_the_blobs_of_a_job_that_waits_for_members(found):
    world = found(3)
    for name in "abc":
        world.bus.detach(world[name])
    world.start(reference=True, rounds=1)
    world.bus.settle()
    world.bus.sweep(before=time.time() + 1)
    for trainer in world.trainers.values():
        trainer.connect(world.bus)
    world.bus.run()
    assert [closed.succeeded for closed in world.logged(events.RoundClosed)] == [True, True]


def test_garbage_collection_keeps_the_updates_of_an_open_round(found):
    world = found(3)
    world.start(rounds=1)
    world.until(events.UpdateJudged, round=1)
    world.bus.sweep(before=time.time() + 1)
    world.bus.run()
    assert len(world.logged(events.RoundClosed, round=1)[0].participants) == 3


def test_threads_can_migrate_their_databases_at_the_same_time(tmp_path):
    def migrate(number):
        with Database(tmp_path / f"{number}", SCHEMAS["trainer"]).read() as sql:
            return compare_metadata(MigrationContext.configure(sql), SCHEMAS["trainer"])

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(migrate, range(4))] == [[]] * 4


def test_services_share_blobs_through_a_bucket(tmp_path):
    (tmp_path / "bucket").mkdir()
    url = (tmp_path / "bucket").as_uri()
    one, two, three = (Settings(home=tmp_path / n, blobs=url).blob_store() for n in "abc")
    kept, dropped = one.put(b"kept"), one.put(b"dropped")
    assert two.get(dropped) == b"dropped"
    two.clear(time.time() + 1, keep=[kept])
    assert three.get(kept) == b"kept"
    with pytest.raises(MissingBlob):
        three.get(dropped)


def test_a_members_certificate_is_renewed_before_it_ends_and_not_after_revocation(found, tmp_path):
    class Door:
        def grant(self, member, key, auditor):
            return Authority(tmp_path / "authority.pem").for_member(member, key)

        def withdraw(self, member, key):
            pass

    world = found(0)
    world.workers[Role.ADMISSION].access = Door()
    world.join("a")
    (enrolled,), began = world.logged(events.MemberEnrolled), world.bus.now()
    renewed = world.until(events.CertificateRenewed).event
    old, new = (
        x509.load_pem_x509_certificate(e.member.certificate.encode()) for e in (enrolled, renewed)
    )
    assert world.bus.now() - began == 15 * DAY < old.not_valid_after_utc.timestamp() - began
    assert old.serial_number != new.serial_number
    assert old.public_key() == new.public_key() == world.key_of("a").public_key()

    world.operator.revoke("a")
    world.bus.run()
    assert len(world.logged(events.CertificateRenewed)) == 1


def test_our_own_certificate_is_replaced_only_for_a_new_host(tmp_path):
    authority, made = Authority(tmp_path / "authority.pem"), []
    for host in ("one.example", "one.example", "two.example"):
        authority.provide(tmp_path, "gateway", [host, "127.0.0.1"])
        made.append((tmp_path / "tls.pem").read_text())
    assert made[0] == made[1] != made[2]
