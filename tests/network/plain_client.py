"""A member written from docs/http.md alone. It imports nothing of fedbus."""

import hashlib
import json
import os
import ssl
import time
from base64 import b64decode, b64encode, urlsafe_b64decode
from datetime import UTC, datetime

import httpx
import safetensors.numpy
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

TYPE = "application/vnd.fedbus.event+json"


def b64(data):
    return b64encode(data).decode()


def signed_bytes(payload):
    return f"DSSEv1 {len(TYPE)} {TYPE} {len(payload)} ".encode() + payload


class PlainClient:
    def __init__(self, invitation):
        self.invitation, self.key = invitation, Ed25519PrivateKey.generate()
        self.pinned = json.loads(urlsafe_b64decode(invitation))
        trust = ssl.create_default_context(cadata=self.pinned["address"]["ca"])
        self.http = httpx.Client(base_url=self.pinned["address"]["url"], verify=trust, timeout=60)
        self.public = b64(self.key.public_key().public_bytes_raw())

    def register(self, headers=None, **changes):
        der = self.key.public_key().public_bytes(
            serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        body = {"participant_id": self.pinned["name"], "public_key_der_b64": b64(der)}
        body |= {"invitation": self.invitation} | changes
        return self.http.post("/federated/register", json=body, headers=headers)

    def get(self, path, skew=0, **query):
        now, federation = int(time.time()) + skew, self.pinned["charter"]["name"]
        proof = self.key.sign(f"fedbus request v1\n{federation}\nGET {path}\n{now}".encode())
        headers = {"Authorization": f"Fedbus {self.public} {now} {b64(proof)}"}
        return self.http.get(path, params=query, headers=headers)

    def send(self, kind, data, tensors=None):
        extra = {}
        if tensors:
            file = safetensors.numpy.save(tensors)
            data, extra = (
                data | {"tensors": hashlib.sha256(file).hexdigest()},
                {"tensors_b64": b64(file)},
            )
        message = {
            "version": 1,
            "federation": self.pinned["charter"]["name"],
            "type": kind,
            "source": "member",
            "time": datetime.now(UTC).isoformat(),
            "nonce": os.urandom(16).hex(),
            "data": data | {"member": self.pinned["member"]},
        }
        payload = json.dumps(message).encode()
        signature = {"keyid": self.public, "sig": b64(self.key.sign(signed_bytes(payload)))}
        envelope = {"payloadType": TYPE, "payload": b64(payload), "signatures": [signature]}
        return self.http.post("/federated/update", json=envelope | extra)

    def verify(self, record):
        """Both signatures: the gateway's over the record, and aggregation's over its decision."""
        der = self.http.get("/federated/server-public-key").json()["public_key_der_b64"]
        fields = {name: value for name, value in record.items() if name != "_signature_hex"}
        serialization.load_der_public_key(b64decode(der)).verify(
            bytes.fromhex(record["_signature_hex"]), json.dumps(fields, sort_keys=True).encode()
        )
        envelope, pinned = record["envelope"], self.pinned["charter"]["keys"]["robust-aggregation"]
        payload = b64decode(envelope["payload"])
        Ed25519PublicKey.from_public_bytes(b64decode(pinned)).verify(
            b64decode(envelope["signatures"][0]["sig"]), signed_bytes(payload)
        )
        return json.loads(payload)["data"]
