"""The real stack doing its job: quality, scale-out, large updates and telemetry."""

import json
from collections import defaultdict
from statistics import fmean

import numpy as np
import pandas as pd
import pytest
from echo_method import Echo
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from sklearn.metrics import average_precision_score

import fedbus
from fedbus.methods import METHODS
from fedbus.runtime.service import SERVICES
from fedbus_schemas import events
from local_stack import start_demo, wait_until
from support import shared

pytestmark = pytest.mark.stack


def test_eight_exchanges_join_over_kafka_and_http_and_reach_the_embedded_quality(
    on_kafka, tmp_path
):
    case, joined = shared("cases/fraud-0"), {}
    for number in range(1, 9):
        name, invitation = on_kafka.invite("exchange", 2000)
        via = ["--via", "http"] if number > 5 else []
        joined[name] = on_kafka.join(name, invitation, case / f"exchange-{number}.csv", *via)
    wait_until(lambda: all("listening" in on_kafka.processes.log(n) for n in joined), "the members")
    on_kafka.fedbus("job", "init", "--public", case / "public.csv", "--out", tmp_path / "plan.toml")
    job = on_kafka.fedbus("job", "start", tmp_path / "plan.toml").out.strip()
    assert [process.wait(150) for process in joined.values()] == [0] * 8

    test = pd.read_csv(case / "test.csv")
    models = (fedbus.load(tmp_path / name / "members" / name) for name in joined)
    quality = fmean(average_precision_score(test.label, model.predict(test)) for model in models)
    print(f"average precision on the stack: {quality:.3f}")
    assert quality > 0.87  # Embedded runs give about 0.897, and this noise is not seeded.
    assert [len(c.participants) for c in on_kafka.logged(events.RoundClosed, job=job)] == [8] * 11
    assert on_kafka.replay(job).exact >= 11


def test_the_demo_profile_trains_by_itself(on_kafka, stack):
    on_kafka.names += ["exchange-1", "exchange-2", "exchange-3"]
    assert [exchange.wait(150) for exchange in start_demo(stack)] == [0] * 3
    assert "Saved:" in stack.log("exchange-1")


def test_two_verification_replicas_share_the_load_and_one_job_does_not_wait_for_another(
    on_kafka, stack
):
    stack.start("verification.2")
    stack.wait_ready("verification.2")
    members = [on_kafka.member(prefix) for prefix in "abcdefghijkl"]
    before = stack.log("verification").count("update.judged")

    stuck = on_kafka.start(rounds=1)
    on_kafka.answer(members, stuck, 0)
    *others, _ = members  # The last says no more, so that round stays open for five minutes.
    quick = on_kafka.start(rounds=5, deadline=10)
    on_kafka.finish(others, quick)
    assert on_kafka.job(stuck).open_round.round == 1
    on_kafka.finish(members, stuck)

    assert stack.log("verification").count("update.judged") > before
    assert stack.log("verification.2").count("update.judged") > 0
    assert on_kafka.replay(quick).exact >= 6

    stack.kill("verification.2")  # Its members move to the one that is left.
    on_kafka.finish(members, last := on_kafka.start(rounds=1))
    assert len(on_kafka.logged(events.RoundClosed, job=last)[1].participants) == 12


def test_a_200_mb_update_arrives_whole_and_costs_the_verifier_little_memory(
    on_kafka, stack, monkeypatch
):
    monkeypatch.setitem(METHODS, "echo", Echo)
    member, pid = on_kafka.member("a"), stack.processes["verification"].pid

    def megabytes(field):
        status = dict(line.split(":") for line in open(f"/proc/{pid}/status"))  # noqa: PTH123, SIM115
        return int(status[field].split()[0]) / 1000

    before = megabytes("VmRSS")
    keys = {"method": "echo", "rule": "mean", "clip": 1e6, "privacy": {"unit": "off"}}
    on_kafka.finish([member], job := on_kafka.start(seed=50_000_000, rounds=2, quorum=1, **keys))
    print(f"the verifier's memory grew by {megabytes('VmHWM') - before:.0f} MB")
    assert megabytes("VmHWM") - before < 100

    counted, _, closed = on_kafka.logged(events.RoundClosed, job=job)
    first, last = (member.bus.blobs.tensors(c.model)["values"] for c in (counted, closed))
    assert closed.participants == (member.pseudonym,)
    assert last.nbytes == 200_000_000
    assert np.array_equal(first[1:], last[1:])


def test_one_trace_follows_a_round_through_every_service(on_kafka, stack, collector):
    members = [on_kafka.member(prefix) for prefix in "abc"]
    on_kafka.finish(members, job := on_kafka.start(rounds=1))

    def services_by_trace():
        services, rounds = defaultdict(set), {}
        for batch in map(ExportTraceServiceRequest.FromString, collector[1]["/v1/traces"]):
            for span in (s for r in batch.resource_spans for c in r.scope_spans for s in c.spans):
                attributes = {pair.key: pair.value.string_value for pair in span.attributes}
                assert set(attributes) <= {f"fedbus.{k}" for k in ("role", "event", "job", "round")}
                services[span.trace_id].add(attributes["fedbus.role"])
                if (attributes["fedbus.job"], attributes.get("fedbus.round")) == (job, "1"):
                    rounds[span.trace_id] = services[span.trace_id]
        return list(rounds.values())

    # Admission decides before a job's first round, and has no part in one.
    wait_until(lambda: services_by_trace() == [set(SERVICES) - {"admission"}], "the round's spans")

    def metrics():
        batches = map(ExportMetricsServiceRequest.FromString, collector[1]["/v1/metrics"])
        return {
            m.name
            for b in batches
            for r in b.resource_metrics
            for c in r.scope_metrics
            for m in c.metrics
        }

    wanted = [
        "round.duration",
        "consumer.lag",
        "verdicts",
        "budget.left",
        "jobs",
        "suspects",
        "ready",
    ]
    wait_until(
        lambda: metrics() >= {f"fedbus.{n}" for n in [*wanted, "certificate.remaining"]}, "metrics"
    )
    for name in SERVICES:
        assert {json.loads(line)["service"] for line in stack.log(name).splitlines()} == {name}
