"""Every parser of ours gets damaged input. It may refuse, but not crash or accept a forgery."""

import json
import shutil
from base64 import b64decode, urlsafe_b64encode
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from plain_client import TYPE, b64, signed_bytes

import fedbus
from fedbus.auditor.verify import decisions
from fedbus.planning import _FIELDS, make_plan
from fedbus.runtime.blobs import BlobStore, digest_of
from fedbus.runtime.invitation import Invitation
from fedbus.runtime.kafka import wire
from fedbus.runtime.keys import PrivateKey, public, signature
from fedbus.runtime.records import Record
from fedbus.runtime.signing import Rejection, authorise, unseal
from fedbus.runtime.stored_rounds import check_stored
from fedbus.tensors import TensorFile, to_bytes
from fedbus_schemas.envelope import Message
from fedbus_schemas.events import EVENT_TYPES, Charter, History, Limits, RoundOpened, UpdateJudged

fuzz = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
SPLINTERS = st.binary(max_size=4) | st.sampled_from(
    [b"\n", b'"', b"null", b"-1", b"1e999", b"9" * 30, b"\\ud800", b"\\u0000", b"[" * 3000, b"="]
)
DAMAGE = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), SPLINTERS), min_size=1, max_size=3)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=2)
    ),
    max_leaves=4,
)
CHARTER = Charter(name="one", keys={}, limits=Limits())


def sealed(payload):
    key = PrivateKey.generate()
    proof = {"keyid": public(key), "sig": signature(key, signed_bytes(payload))}
    return json.dumps(
        {"payloadType": TYPE, "payload": b64(payload), "signatures": [proof]}
    ).encode()


def damaged(data, damage):
    for share, cut, splinter in damage:
        at = int(share * len(data))
        data = data[:at] + splinter + data[at + cut :]
    return data


@pytest.fixture(scope="module")
def log(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    files = [shutil.copy(run / name, folder) for name in ("audit.jsonl", "audit.pub")]
    return (run / "audit.jsonl").read_bytes(), files[1], fedbus.prove(*files, entry=9)


@given(DAMAGE)
def test_an_envelope(log, damage):
    envelope = log[2].envelope.model_dump_json().encode()
    with suppress(Rejection):
        assert unseal(damaged(envelope, damage)).id == unseal(envelope).id


@fuzz
@given(damage=DAMAGE)
def test_a_log_a_key_and_a_proof(log, tmp_path, damage):
    whole, key, proof = log
    (file := tmp_path / "file").write_bytes(damaged(whole, damage))
    with suppress(fedbus.FedbusError):
        assert fedbus.verify_log(file, key).root == json.loads(whole.splitlines()[-2])["root"]
    with suppress(fedbus.FedbusError):
        assert fedbus.prove(file, key, entry=9) == proof
    file.write_bytes(damaged(proof.model_dump_json().encode(), damage))
    with suppress(fedbus.FedbusError):
        assert fedbus.check_proof(file, key).startswith("Entry 9, ")
    with pytest.raises(fedbus.FedbusError):
        fedbus.verify_log(file, file)


@given(
    kind=st.sampled_from(sorted(EVENT_TYPES)),
    fields=st.dictionaries(st.sampled_from(sorted(Message.model_fields)), VALUES, max_size=1),
    damage=DAMAGE,
)
def test_a_payload_that_a_stranger_has_signed(log, kind, fields, damage):
    """Anyone can sign, so a good signature says nothing of what is under it."""
    message = json.loads(b64decode(log[2].envelope.payload))
    changed = json.dumps(message | {"type": kind} | fields).encode()
    charter = CHARTER.model_copy(update={"name": message["federation"]})
    for payload in (changed, damaged(json.dumps(message).encode(), damage)):
        with pytest.raises(Rejection):
            authorise(unseal(sealed(payload)), charter)


@pytest.fixture(scope="module")
def answered(run):
    """A training round's opening, and an update that it included."""
    logged = [signed.event for signed in decisions(run / "audit.jsonl", run / "audit.pub")]
    opening = next(e for e in logged if isinstance(e, RoundOpened) and e.kind == "train")
    verdict = next(e for e in logged if isinstance(e, UpdateJudged) and e.round == opening.round)
    return opening, unseal(verdict.evidence.update)


@given(data=st.data())
def test_an_update_s_manifest(run, answered, data):
    opening, update = answered
    digests = st.sampled_from(["0" * 64, *sorted(path.name for path in (run / "blobs").iterdir())])
    odd = {
        "n_samples": st.integers(-(2**53) - 1, 2**53 + 1) | st.integers(-1, 3),
        "tensors": digests | st.none(),
        "base_model": digests | st.none(),
        "declined": st.text(max_size=3),
        "last": VALUES,
    }
    name = data.draw(st.sampled_from(sorted(odd)))
    message = json.loads(update.payload)
    message["data"][name] = data.draw(odd[name])
    with suppress(Rejection):
        sent = unseal(sealed(json.dumps(message).encode())).event
        judged = check_stored(BlobStore(run / "blobs"), opening, sent, History(), Limits())
        if judged.outcome == "included":
            assert sent.base_model == opening.base_model and sent.declined is None
            assert 0 < judged.n_samples <= opening.roster[sent.member].max_n_samples
            assert TensorFile(run / "blobs" / sent.tensors).shapes == opening.terms.shapes
        else:
            assert any(finding.action == "refused" for finding in judged.findings)


@given(DAMAGE)
def test_an_invitation(damage):
    whole = Invitation(name="a", member="0" * 64, secret="1" * 64, charter=CHARTER)
    outside = damaged(whole.encode().encode(), damage)
    inside = urlsafe_b64encode(damaged(whole.model_dump_json().encode(), damage))
    for text in (outside, inside):
        with suppress(fedbus.InputError):
            assert Invitation.decode(text.decode(errors="replace")).key


@fuzz
@given(damage=DAMAGE, keys=st.dictionaries(st.sampled_from(sorted(_FIELDS)), VALUES, max_size=2))
def test_a_plan(tmp_path, damage, keys):
    text = b'rounds = 3\ncolumns = [{name = "a"}]\nbounds = [0, 1]\n[privacy]\nepsilon = 1\n'
    (file := tmp_path / "plan.toml").write_bytes(damaged(text, damage))
    for source in ((file, {}), (None, keys)):
        with suppress(fedbus.InputError):
            assert make_plan(*source).model_dump_json()


@fuzz
@given(damage=DAMAGE)
def test_an_update_s_tensors(tmp_path, damage):
    (file := tmp_path / "update").write_bytes(damaged(to_bytes({"a": np.ones((2, 3))}), damage))
    with suppress(ValueError):
        tensors = TensorFile(file)
        assert {name: t.shape for name, t in tensors.mapped().items()} == tensors.shapes


@fuzz
@given(
    chunks=st.lists(
        st.tuples(st.sampled_from([b"ab", b"cd", b"x"]), st.integers(0, 2), st.integers(0, 3))
    )
)
def test_chunks_store_their_blob_or_nothing(tmp_path, chunks):
    assembler, digest = (
        wire.Assembler(blobs := BlobStore(tmp_path, durable=False)),
        digest_of(b"abcd"),
    )
    for offset, (value, index, count) in enumerate(chunks):
        assembler.add(Record("updates.a", 0, offset, value), digest, index, count)
    assembler.close()
    assert [blobs.get(path.name) for path in tmp_path.iterdir()] in ([], [b"abcd"])
