"""Every route gets requests made from the gateway's own OpenAPI description, good and bad.

FEDBUS_FUZZ_EXAMPLES=300 makes it a long run.
"""

import json
import os
import time
from collections import Counter
from datetime import UTC, datetime
from urllib.parse import quote

import httpx
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema
from outside import ADMIN_KEY
from plain_client import TYPE, b64, signed_bytes

from fedbus.runtime.keys import PrivateKey, public, requesting, signature
from fedbus_schemas import events
from fedbus_schemas.topics import Role

fuzz = settings(
    max_examples=int(os.environ.get("FEDBUS_FUZZ_EXAMPLES", 6)),
    phases=[Phase.generate],  # The server remembers, so a smaller request need not fail again.
    suppress_health_check=list(HealthCheck),
)
OPEN = {"/healthz", "/federated/server-public-key"}
FOR_THE_OPERATOR = ("/members", "/federation", "/replies", "/admin", "/federated/admit")
SENT_BY_OUTSIDERS = [
    kind for kind in events.EVENT_TYPES.values() if kind.sender in (Role.MEMBER, Role.OPERATOR)
]
ODD = st.sampled_from(["", "\0", "\ud800", "..", "é" * 300, -1, 2**63, 10**30, 1e400, None, [], {}])


class Party:
    """Sends every credential that it has, or can make up."""

    def __init__(self, gateway, key, claims=None, headers=()):
        self.key, self.claims, self.federation = key, claims or public(key), gateway.charter.name
        url = gateway.address.url
        self.http = httpx.Client(base_url=url, headers={"Origin": url} | dict(headers), timeout=20)
        self.answers = Counter()

    def ask(self, method, path, signed=True, query="", body=b""):
        now = int(time.time())
        proof = signature(self.key, requesting(self.federation, method, path, now))
        own = {"Authorization": f"Fedbus {self.claims} {now} {proof}"} if signed else {}
        headers = own | {"Content-Type": "application/json"}
        answer = self.http.request(
            method, f"{escaped(path)}?{query}", headers=headers, content=body
        )
        self.answers[answer.status_code] += 1
        assert answer.status_code < 500, answer.text
        assert not answer.is_error or answer.json()["detail"]
        return answer

    def sign_in(self):
        cookie = self.http.get(self.ask("POST", "/console/tickets").json()).headers["set-cookie"]
        self.http.headers["Cookie"] = cookie.partition(";")[0]  # So it outlasts signing out.
        return self

    def seal(self, kind, data):
        header = {"version": 1, "federation": self.federation, "type": kind.type_name}
        header |= {"source": kind.sender, "time": datetime.now(UTC).isoformat(), "nonce": "n"}
        payload = json.dumps(header | {"data": data}).encode()
        proof = {"keyid": self.claims, "sig": signature(self.key, signed_bytes(payload))}
        return {"payloadType": TYPE, "payload": b64(payload), "signatures": [proof]}


def escaped(text):
    return quote(str(text), errors="surrogatepass")


def values(schema, real):
    """Objects that fit the schema, some with real names in them, and some with a field spoilt."""

    @st.composite
    def value(draw, fitting):
        drawn = draw(fitting)
        names = sorted(schema.get("properties", ()))
        drawn |= {name: real[name] for name in names if name in real and draw(st.integers(0, 3))}
        if names and not draw(st.integers(0, 2)):
            drawn[draw(st.sampled_from([*names, "\ud800"]))] = draw(ODD)
        return drawn

    return value(from_schema(schema))


def requests(path, operation, components, real):
    def place(where):
        wanted = [p for p in operation.get("parameters", ()) if p["in"] == where]
        properties = {p["name"]: p["schema"] for p in wanted}
        required = [p["name"] for p in wanted if p["required"]]
        if "wait" in properties:  # It would hold on, as it should.
            properties["wait"], required = {"enum": [0, 0.01, 31, "nan"]}, [*required, "wait"]
        schema = {"type": "object", "properties": properties, "required": required}
        return values(schema | {"additionalProperties": False}, real)

    body = st.just(b"")
    for media, content in operation.get("requestBody", {}).get("content", {}).items():
        body = st.binary()
        if media == "application/json":
            named = content["schema"].get("$ref", "").rpartition("/")[2]
            schema = components["schemas"].get(named, content["schema"])
            fitting = values(schema | {"components": components}, real).map(json.dumps)
            body = st.integers(0, 5).flatmap(lambda n, ok=fitting: ok if n < 5 else st.binary())

    def query(fields):
        return "&".join(f"{escaped(name)}={escaped(value)}" for name, value in fields.items())

    def filled(parts):
        """A part that is empty, dotted or holds a slash would make it another route."""
        texts = {n: str(v).encode(errors="replace").decode() for n, v in parts.items()}
        return path.format_map({n: t.replace("/", "|").strip(".") or "-" for n, t in texts.items()})

    return st.tuples(place("path").map(filled), place("query").map(query), body)


def fuzz_routes(description, parties, real, may):
    for path, operations in description["paths"].items():
        for method, operation in operations.items():

            @fuzz
            @given(request=requests(path, operation, description["components"], real))
            def each(method, path, request):
                filled, query, body = request
                for name, party in parties.items():
                    answer = party.ask(method, filled, name != "nobody", query, body)
                    assert not answer.is_success or may(name, path), name

            each(method.upper(), path)


def fuzz_events(parties, real, may):
    for kind in SENT_BY_OUTSIDERS:

        @fuzz
        @given(data=values(kind.model_json_schema(), real))
        def each(kind, data):
            for name, party in parties.items():
                for path in ("/events", "/enrolments", "/federated/update"):
                    if (name, kind) != ("member", events.Leave):
                        body = json.dumps(party.seal(kind, data))
                        answer = party.ask("POST", path, name != "nobody", body=body)
                        assert not answer.is_success or may(name, kind, data), (name, path)

        each(kind)


@pytest.mark.slow
def test_no_request_crashes_it_hangs_it_or_passes_as_another_s(own_server):
    console, gateway = own_server.console, own_server.console.gateway
    first = [own_server.member(name) for name in "abc"]
    own_server.finish(first, own_server.start("first", rounds=1))
    admitted, member = own_server.job("first").admitted, first[0]
    real = {"job": "first", "name": "first", "member": member.pseudonym, "round": 1, "number": 1}
    real |= {"digest": admitted.basis, "public_rows": admitted.public_rows, "reference_rows": None}
    real |= {"old": 2, "size": 9, "entry": 3, "participant_id": member.name, "max_n_samples": 9}
    outsiders = {
        "nobody": Party(gateway, PrivateKey.generate()),
        "stranger": Party(gateway, PrivateKey.generate(), None, {"X-LedgerLens-Admin-Key": "x"}),
        "forger": Party(gateway, PrivateKey.generate(), public(gateway.key)),
        "member": Party(gateway, member.gateway.key).sign_in(),
    }
    operator = Party(gateway, gateway.key, None, {"X-LedgerLens-Admin-Key": ADMIN_KEY}).sign_in()
    description = operator.ask("GET", "/openapi.json").json()

    def may_ask(name, path):
        acts = path.startswith("/console/actions") and not path.endswith("sign-out")
        return path in OPEN or (
            name == "member" and not (acts or path.startswith(FOR_THE_OPERATOR))
        )

    def may_send(name, kind, data):
        return (
            name == "member" and kind.sender is Role.MEMBER and data["member"] == member.pseudonym
        )

    def standing():
        return [view.member for view in console.members()], [j.admitted for j in console.jobs()]

    before = standing()
    fuzz_routes(description, outsiders, real, may_ask)
    fuzz_events(outsiders, real, may_send)
    assert standing() == before
    fuzz_routes(description, {"operator": operator}, real, lambda *_: True)
    del real["job"]  # So that plans get as far as being judged.
    fuzz_events(
        {"operator": operator}, real, lambda _, kind, data: issubclass(kind, events.Command)
    )
    print({name: dict(party.answers) for name, party in (outsiders | {"op": operator}).items()})
    assert operator.answers[200] and outsiders["member"].answers[200]

    own_server.operator.seal_log()  # Every command has then been read.
    own_server.close()
    last = [own_server.member(name) for name in "def"]
    own_server.finish(last, own_server.start("last", rounds=1))
    assert own_server.logged(events.RoundClosed, job="last", kind="train", succeeded=True)
    assert "Traceback" not in own_server.processes.log("server")
