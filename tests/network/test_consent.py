"""What `join` sends, when, and what a member is left with."""

import base64
import json
import os
import pty
import re
import socket
import socketserver
import struct
import subprocess
import threading
from contextlib import suppress
from hashlib import sha256

import numpy as np
import pandas as pd
import pytest
from outside import FEDBUS

import fedbus
from fedbus.runtime.signing import unseal
from fedbus_schemas import events
from local_stack import wait_until
from support import command, table

ROWS = 731


@pytest.fixture
def wiretap(embedded):
    """A proxy before the gateway, which keeps every byte that its clients send."""
    port, sent = int(embedded.console.gateway.address.url.rpartition(":")[2]), []

    def pump(source, sink, kept):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                kept += data
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as gateway:
                back = (gateway, self.request, bytearray())
                threading.Thread(target=pump, args=back, daemon=True).start()
                sent.append(kept := bytearray())
                pump(self.request, gateway, kept)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"--server-url=http://127.0.0.1:{proxy.server_address[1]}", lambda: b"".join(sent)
        proxy.shutdown()


def customers(folder, name="d", rows=ROWS):
    frame = table(name, 1000)[:rows].assign(customer=[f"client-{n:04}x" for n in range(rows)])
    frame.to_csv(folder / f"{name}.csv", index=False)
    return frame


def own(embedded, folder):
    name, invitation = embedded.invite("d", 2000)
    customers(folder)
    return name, ["--invite", invitation, "--data-path", folder / "d.csv", "--out", folder / name]


def messages(sent):
    envelopes = re.findall(rb'\{"payload.*?\}\]\}', sent)
    assert len(envelopes) == sent.count(b"POST /e")
    return [unseal(envelope) for envelope in envelopes]


def requests(sent):
    return {m.decode() for m in re.findall(rb"((?:GET|PUT|POST) /\w+)\S* HTTP/1.1\r\n", sent)}


@pytest.mark.slow
def test_no_byte_of_a_default_job_holds_an_id_a_row_an_exact_count_or_a_metric(
    embedded, wiretap, tmp_path
):
    invitations = dict(embedded.invite(prefix, 2000) for prefix in "abc")
    job, frames = (
        embedded.start(rounds=10),
        {name: customers(tmp_path, name) for name in invitations},
    )
    joins = [
        embedded.join(name, invitation, tmp_path / f"{name}.csv", wiretap[0], "--id=customer")
        for name, invitation in invitations.items()
    ]
    assert [process.wait(120) for process in joins] == [0, 0, 0]

    sent, said = wiretap[1](), messages(wiretap[1]())
    text = sent + b"".join(signed.payload for signed in said)
    for name, frame in frames.items():
        result = json.loads((tmp_path / name / "models" / job / "result.json").read_text())
        values = [*frame["volume"], *frame["spread"], *result["scores"].values()]
        secrets = [b"client-", name.encode() + b".csv", b"customer"]
        secrets += [struct.pack("<d", v) for v in values if v]
        secrets += [f"{score:.6f}"[:-1].encode() for score in result["scores"].values()]
        secrets += [f"{v},{s}".encode() for v, s in zip(frame.volume, frame.spread, strict=True)]
        secrets += [sha256(id.encode()).hexdigest()[:16].encode() for id in frame.customer]
        secrets += [result["data_sha256"].encode(), base64.b64encode(b"client")]
        assert not [secret for secret in secrets if secret in text]

    # Nothing could hide in a field, either: these are all the numbers and words that it says.
    assert requests(sent) == {
        *("GET /jobs", "GET /topics", "GET /blobs"),
        *("POST /enrolments", "POST /events", "PUT /blobs"),
        *("GET /log", "POST /log"),  # Proofs, and its cosignature on a checkpoint.
    }
    assert {type(s.event) for s in said} == {events.Enrol, events.Present, events.UpdateSubmitted}
    updates = [s.event for s in said if isinstance(s.event, events.UpdateSubmitted)]
    fields = {"job", "member", "round", "base_model", "n_samples", "tensors"}
    assert {key for u in updates for key in u.model_dump(exclude_defaults=True)} == fields
    counts = {(update.member, update.n_samples) for update in updates}
    # Noise lands on the true count one time in 25, and so for all three one time in 15,000.
    assert len(counts) == 3 and {n for _, n in counts} != {ROWS}
    blobs = re.findall(rb'\{"(\w+)":\{"dtype":"F64","shape":\[(\d+)\]', sent)
    assert len(blobs) == sent.count(b"PUT /") == 30
    assert {(name, int(size) < 50) for name, size in blobs} == {(b"gradient", True)}


def test_a_dry_run_only_reads_the_jobs_and_pins_the_plan_that_it_showed(
    embedded, wiretap, tmp_path
):
    others = [embedded.member(prefix) for prefix in "abc"]
    (name, options), job = own(embedded, tmp_path), embedded.start(rounds=1)
    done = command("join", *options, "--id", "customer", "--dry-run", wiretap[0])
    assert done.code == 0, done.err
    assert (requests(wiretap[1]()), wiretap[1]().count(b" HTTP/1.1")) == ({"GET /jobs"}, 1)
    assert {view.name: view.state for view in embedded.console.members()}[name] == "invited"
    page = (tmp_path / name / "consent.html").read_text()
    for said in (job, f"{ROWS} labelled rows", "counterparties", "cannot undo", "at most 6 in 100"):
        assert said in page

    # As if the gateway had shown counsel another plan than the one that it signed.
    (tmp_path / name / "state" / "reviewed.json").write_text(json.dumps({job: "0" * 64}))
    refused = command("join", *options, "--job", job)
    assert (refused.code, "not the one that its dry run showed" in refused.err) == (2, True)
    embedded.finish(others, job)


def test_a_dry_run_prints_the_cells_that_it_cannot_read(embedded, tmp_path, caplog):
    others = [embedded.member(prefix) for prefix in "abc"]
    (_, options), job = own(embedded, tmp_path), embedded.start(rounds=1)
    customers(tmp_path).assign(volume="many").to_csv(tmp_path / "d.csv", index=False)
    assert command("join", *options, "--dry-run").code == 0
    assert "line 2: column 'volume' holds 'many'" in caplog.text
    embedded.finish(others, job)


@pytest.mark.slow
def test_a_member_with_no_usable_row_fails_only_after_its_last_job(embedded, tmp_path):
    others = [embedded.member(prefix) for prefix in "abc"]
    name, (_, invitation, *_) = own(embedded, tmp_path)
    customers(tmp_path).assign(label="unknown").to_csv(tmp_path / "d.csv", index=False)
    first, second = embedded.start(rounds=1), f"second-{name}"
    joined = embedded.join(
        name, invitation, tmp_path / "d.csv", f"--job={first}", f"--job={second}"
    )
    wait_until(lambda: "listening" in embedded.processes.log(name), "the member")
    embedded.finish(others, first)
    wait_until(lambda: "no model could be saved" in embedded.processes.log(name), "the failure")
    embedded.finish(others, embedded.start(second, rounds=1))
    assert joined.wait(60) == 2
    assert f"{second}: sent round 1" in embedded.processes.log(name)


def test_with_no_approval_and_no_terminal_it_does_not_even_enrol(embedded, wiretap, tmp_path):
    done = command("join", *own(embedded, tmp_path)[1], wiretap[0])
    assert (done.code, "no job is approved" in done.err) == (2, True)
    assert requests(wiretap[1]()) == {"GET /jobs"}


@pytest.mark.slow
def test_a_job_outside_the_standing_policy_hears_only_a_refusal(embedded, wiretap, tmp_path):
    others = [embedded.member(prefix) for prefix in "abc"]
    name, options = own(embedded, tmp_path)
    (tmp_path / "policy.toml").write_text("max_job_epsilon = 2\nuntil = 2999-01-01\n")
    standing = ["--standing-policy", tmp_path / "policy.toml", wiretap[0]]
    joined = embedded.processes.spawn(name, [FEDBUS, "join", *options, *standing])
    wait_until(lambda: "listening" in embedded.processes.log(name), "the member")

    embedded.finish(others, dear := embedded.start(rounds=1))
    said = [s.event for s in messages(wiretap[1]()) if s.event.scope == dear]
    assert {(type(e), e.declined, e.tracking) for e in said} == {
        (events.Present, "it has not approved this job", None)
    }
    assert "PUT /blobs" not in requests(wiretap[1]())

    embedded.finish(others, cheap := embedded.start(rounds=1, **{"privacy.epsilon": 2}))
    assert joined.wait(60) == 0
    assert [path.name for path in (tmp_path / name / "models").iterdir()] == [cheap]


@pytest.mark.slow
def test_at_a_terminal_it_asks_about_each_job(embedded, tmp_path):
    others = [embedded.member(prefix) for prefix in "abc"]
    name, options = own(embedded, tmp_path)
    first, second = embedded.start(rounds=1), embedded.start(rounds=1)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\ny\n")
    with subprocess.Popen(
        [FEDBUS, "join", *map(str, options)], stdin=terminal, stderr=subprocess.PIPE, text=True
    ) as joined:
        try:
            declined = embedded.awaited(events.JobDeclined, job=first)
            embedded.finish(others, second)
            asked = joined.communicate(timeout=60)[1]
        finally:
            joined.kill()
    assert declined[0].reason == "it has not approved this job"
    assert f"{second}: 1 rounds of teacher at ε = 3 for each row" in asked
    assert [path.name for path in (tmp_path / name / "models").iterdir()] == [second]


@pytest.mark.slow
def test_two_months_a_refit_the_budget_and_leaving(either, tmp_path, caplog):
    others = [either.member(prefix) for prefix in "abc"]
    name, (_, invitation, *_) = own(either, tmp_path)
    out, data, results = tmp_path / name, tmp_path / "d.csv", []
    for rows in (400, 700):
        customers(tmp_path, rows=rows)
        job = either.start(rounds=1)
        joined = either.join(name, invitation, data, "--id=customer", f"--job={job}")
        wait_until(lambda: either.processes.log(name).count("listening") > len(results), "join")
        either.finish(others, job)
        assert joined.wait(60) == 0
        results.append(json.loads((out / "members" / name / "result.json").read_text()))
    first, second = results
    assert (first["comparison"], second["comparison"]["new_rows"]) == (None, 300)
    assert second["comparison"]["last"] > 0.5 < second["comparison"]["this"]
    assert second["data_sha256"] == sha256(data.read_bytes()).hexdigest()
    assert (second["job_epsilon"], second["epsilon"]) == pytest.approx((3, 4.46), abs=0.02)
    thresholds = pd.read_csv(out / "models" / job / "thresholds.csv")
    assert thresholds["recall"].is_monotonic_decreasing
    assert thresholds["precision"][80] > thresholds["precision"][5]

    budget = command("budget", "--out", out, "--json").out
    left = [(a["count"], a["jobs_left"]) for a in json.loads(budget)["allowances"]]
    assert left == [(400, 5), (300, 6), (None, 7)]
    theirs = json.loads(either.fedbus("budget", name, "--json").out)[name]
    assert (theirs["jobs_left"], theirs["jobs_left_for_new_rows"]) == (5, 7)

    assert [command("leave", "--out", out).code for _ in range(2)] == [0, 0]
    (left,) = either.logged(events.MemberLeft)[-1:]
    assert either.logged(events.RevocationRecorded, member=left.member.pseudonym)
    assert {view.name: view.state for view in either.console.members()}[name] == "left"
    again = command("join", "--data-path", data, "--out", out, "--approve-all")
    assert (again.code, "has left" in again.err) == (1, True)

    customers(tmp_path, rows=900)
    before = fedbus.load(out / "models" / job).predict(table("test"))
    refitted = fedbus.refit(data, out)
    assert (refitted.rows, refitted.comparison.new_rows) == (900, 200)
    assert (out / "members" / name).resolve().name == f"{job}.refit-1"
    assert np.array_equal(fedbus.load(out / "models" / job).predict(table("test")), before)
    assert command("budget", "--out", out, "--json").out == budget

    rows = customers(tmp_path, rows=900)
    rows.assign(venue="elsewhere").to_csv(data, index=False)
    fedbus.refit(data, out)
    assert "such as 'elsewhere'" in caplog.text
