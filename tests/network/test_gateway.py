"""The HTTP routes, on `fedbus server` and on the Kafka stack alike."""

import asyncio
from base64 import b64decode

import httpx
import numpy as np
import pytest
import safetensors.numpy
from cryptography.exceptions import InvalidSignature
from outside import ADMIN_KEY
from plain_client import PlainClient

from fedbus.remote.gateway import Refused
from fedbus.runtime.blobs import BlobStore, MissingBlob
from fedbus.runtime.keys import PrivateKey
from fedbus.runtime.records import Outgoing
from fedbus.runtime.rejections import LOGGED_IN_FULL
from fedbus.runtime.service import SERVICES
from fedbus.runtime.settings import Settings
from fedbus.runtime.signing import sign
from fedbus_gateway import queries
from fedbus_gateway.web.site import Site
from fedbus_schemas import events
from fedbus_schemas.topics import Role, Topic
from local_stack import wait_until

ADMIN = {"X-LedgerLens-Admin-Key": ADMIN_KEY}


def plain(outside):
    return PlainClient(outside.invite("plain")[1])


def test_a_client_written_from_the_docs_completes_a_round_and_verifies_its_record(either):
    http, clients = plain(either).http, []
    for _ in range(3):
        body = {"participant_id": either.name("plain"), "max_n_samples": 100}
        admitted = http.post("/federated/admit", json=body, headers=ADMIN).json()
        assert admitted.items() >= (body | {"status": "admitted"}).items()
        clients.append(PlainClient(admitted["invitation"]))
        assert clients[-1].register().json()["status"] == "registered"
    job = either.start(method="soft-labels", rule="mean", rounds=1, privacy={"unit": "off"})

    def state():
        return clients[0].get("/federated/global-model", job=job).json()

    assert state()["global_soft_labels_b64"] is None
    for client in clients:
        assert client.send("job.present", {"job": job}).json()["accepted"]
    basis = safetensors.numpy.load(clients[0].get(f"/blobs/{state()['basis']}").content)
    for kind in ("count", "train"):
        wait_until(lambda kind=kind: state()["kind"] == kind, kind)
        now = state()
        update = {
            "job": job,
            "round": now["round"],
            "base_model": now["base_model"],
            "n_samples": 500,
        }
        for number, client in enumerate(clients, 1):
            change = {"change": np.full(len(basis["public"]), 0.1 * number)}
            assert client.send(
                "update.submitted", update, change if kind == "train" else None
            ).json() == {
                "accepted": True,
                "reason": "ok",
                "pending_valid": number,
                "quorum": 3,
                "n_samples_effective": 100,
                "n_samples_clamped": True,
            }
    (late := plain(either)).register()
    for _ in range(LOGGED_IN_FULL + 2):  # Later refusals are not logged, but must be answered.
        assert "second update" in clients[0].send("update.submitted", update).json()["detail"]
        assert "not on the roster" in late.send("update.submitted", update).json()["detail"]

    labels = wait_until(lambda: state()["global_soft_labels_b64"], "the model")
    assert np.frombuffer(b64decode(labels), "<f8") == pytest.approx(0.7)
    (record,) = http.get("/admin/federated/audit-log", params={"limit": 1}, headers=ADMIN).json()
    assert clients[0].verify(record)["round_id"] == record["round_id"] == f"{job}/1"
    assert record["participants"] == [client.pinned["member"] for client in clients]
    with pytest.raises(InvalidSignature):
        clients[0].verify(record | {"participants": []})


def test_registering_needs_a_credential_and_never_replaces_a_key(either):
    client, other = plain(either), plain(either)
    for changes in (
        {"participant_id": "nobody"},
        {"invitation": None},
        {"invitation": other.invitation},
    ):
        assert client.register(**changes).status_code == 403
    assert client.register({"X-LedgerLens-Admin-Key": "wrong"}, invitation=None).status_code == 403
    assert client.register(public_key_der_b64="AAAA").status_code == 400
    assert client.register(ADMIN, invitation=None).status_code == 200
    assert client.register().status_code == 200

    thief = PlainClient(client.invitation)
    assert thief.register().status_code == thief.register(ADMIN, invitation=None).status_code == 409
    assert (client.get("/me").status_code, thief.get("/me").status_code) == (200, 403)


def test_admin_routes_answer_as_ledgerlens_documents(embedded):
    http, body = plain(embedded).http, {"participant_id": "x", "max_n_samples": 5}

    def admit(headers=ADMIN, **changes):
        return http.post("/federated/admit", json=body | changes, headers=headers).status_code

    assert (admit({}), admit({"X-LedgerLens-Admin-Key": "wrong"})) == (401, 403)
    assert admit(participant_id="") == admit(max_n_samples=0) == admit(max_n_samples=-1) == 400
    assert admit(participant_id="../up") == 400
    assert admit(max_n_samples="many") == 422
    assert http.get("/admin/federated/audit-log?limit=0", headers=ADMIN).status_code == 422
    assert http.get("/admin/federated/audit-log").status_code == 401


def test_what_is_not_public_needs_a_signature(embedded):
    client = plain(embedded)
    client.register()
    closed = ["/jobs", "/members", "/me", "/federation", "/topics/audit", "/federated/global-model"]
    assert {client.http.get(path).status_code for path in closed} == {401}
    assert (
        client.http.post("/events").status_code
        == client.http.put(f"/blobs/{'0' * 64}").status_code
        == 401
    )
    assert client.http.get("/healthz").json()["ready"]
    assert client.get("/members").status_code == 403
    assert "clock is -60" in client.get("/jobs", skew=-600).json()["detail"]


@pytest.mark.parametrize("route", ["/enrolments", "/federated/update", "/federated/register"])
def test_junk_and_oversized_bodies_are_refused(embedded, route):
    http = plain(embedded).http

    def post(content):
        return http.post(route, content=content, headers={"content-type": "application/json"})

    for junk in (b"", b"\xff", b"{}", rb'{"\ud800": 1}'):
        assert post(junk).status_code in (400, 422)
    assert "recursion limit" in post(b'{"a": ' + b"[" * 201 + b"]" * 201 + b"}").text
    assert post(bytes(3 << 20)).status_code == post(iter([bytes(1 << 20)] * 3)).status_code == 413


def test_a_body_of_many_fields_is_refused_before_it_is_judged(embedded):
    answer = plain(embedded).http.post("/federated/update", json=dict.fromkeys(range(1001)))
    assert (answer.status_code, answer.json()["detail"]) == (400, "the body has over 1000 fields")


def test_an_update_for_no_open_round_is_refused_and_not_stored(embedded):
    (client := plain(embedded)).register()
    sent = client.send("update.submitted", {"job": "none", "round": 1}, {"change": np.ones(3)})
    assert (sent.status_code, sent.json()["detail"]) == (400, "round 1 of job none has not opened")


def test_only_the_member_that_left_is_told_so(embedded):
    member = embedded.member("a")
    gateway, leave = member.gateway, events.Leave(member=member.pseudonym)

    def leave_as(key):
        signed = sign(leave, key, federation=gateway.charter.name, source=Role.MEMBER, time=0)
        gateway.publish(Outgoing.of(signed))

    leave_as(gateway.key)
    leave_as(gateway.key)
    with pytest.raises(Refused, match="nothing to leave"):
        leave_as(PrivateKey.generate())


@pytest.mark.slow
def test_a_flood_is_throttled_and_its_neighbours_are_not(monkeypatch, request):
    for name in ("MEMBER_REQUEST_RATE", "REFUSAL_RATE"):
        monkeypatch.setenv(f"FEDERATED_{name}", "0.5")
    outside = request.getfixturevalue("own_server")
    greedy, modest = plain(outside), plain(outside)
    for client in (greedy, modest):
        assert client.register().status_code == client.get("/me").status_code == 200

    def throttled(ask):
        return next(answer for _ in range(100) if (answer := ask()).status_code == 429)

    assert "0.5 refused requests" in throttled(lambda: greedy.http.get("/jobs")).text
    refusal = throttled(lambda: greedy.get("/me"))
    assert "0.5 requests" in refusal.text and int(refusal.headers["retry-after"]) > 0

    modest.key, own = greedy.key, modest.key  # Naming another's key spends nothing of its rate.
    assert {modest.get("/me").status_code for _ in range(20)} == {401}
    modest.key = own
    assert modest.get("/me").status_code == modest.http.get("/healthz").status_code == 200
    assert all(outside.console.members() for _ in range(20))


def test_a_waiting_request_is_woken_only_by_its_own_news(found):
    world, asked = found(0, roles=SERVICES), []
    site = Site(Settings(home=world.folder), None, world.workers[Role.GATEWAY])

    async def admit_others(count):
        for _ in range(count):
            logged = len(await site.query(queries.entries))
            grown = site.wait_for(Topic.AUDIT, lambda sql, n=logged: queries.entries(sql)[n:], 60)
            waiting = asyncio.ensure_future(grown)
            await asyncio.sleep(0.01)
            world.operator.admit(f"member-{logged}", 10)
            world.bus.settle()
            assert await waiting

    async def meanwhile():
        tasks = [asyncio.ensure_future(site.news.watch())]
        tasks += [asyncio.ensure_future(site.wait_for(f"{n}", asked.append, 60)) for n in range(20)]
        await admit_others(10)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    site.loop.run_until_complete(meanwhile())
    assert 20 <= len(asked) <= 2 * 20  # As it begins, and at the first look.


def test_a_member_reads_no_update_and_writes_only_as_itself(either, tmp_path):
    a, b, _ = members = [either.member(name, "http") for name in "abc"]
    job = either.start(rounds=1)
    either.finish(members, job)
    (verdict,) = either.logged(events.UpdateJudged, job=job, round=1, member=b.pseudonym)
    for digest in (verdict.evidence.tensors, verdict.commitment):
        with pytest.raises(MissingBlob):
            a.gateway.download(digest, BlobStore(tmp_path))

    for event in (events.Present(job=job, member=b.pseudonym), events.StopJob(job=job, by="a")):
        signed = sign(
            event, a.gateway.key, federation=a.gateway.charter.name, source=Role.MEMBER, time=0
        )
        with pytest.raises(Exception, match=r"only its own|may not send"):
            a.gateway.publish(Outgoing.of(signed))
    either.operator.revoke(a.name)
    with pytest.raises(Refused, match="revoked"):
        a.bus.step(0)


def test_any_other_address_gets_tls_under_the_pinned_authority(tls_server):
    client = plain(tls_server)
    assert str(client.http.base_url).startswith("https://127.0.0.2")
    assert client.register().status_code == 200
    with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
        httpx.get(f"{client.http.base_url}/healthz")
    assert tls_server.fedbus("doctor").code == 0
    secrets = [*tls_server.home.rglob("*.pem"), *tls_server.home.rglob("*.sqlite")]
    assert {path.stat().st_mode & 0o777 for path in secrets} == {0o600}
