"""The federation's own certificate authority, for TLS with the broker and the gateway."""

import ipaddress
from base64 import b64decode
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedbus.runtime.files import write_whole
from fedbus.runtime.keys import private_pem

MEMBER_DAYS = 30
OWN_DAYS = 730
_AUTHORITY_DAYS = 7300

PublicKey = ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey


def principal(member: str, key: str) -> str:
    """A member's name at the broker. It is the key's too, so a replaced key loses its access."""
    return f"{member[:32]}.{sha256(key.encode()).hexdigest()[:24]}"


def expiry(pem: bytes) -> datetime:
    return x509.load_pem_x509_certificates(pem)[0].not_valid_after_utc


class Authority:
    def __init__(self, path: Path) -> None:
        """Creates one at `path`, unless it is there."""
        if not path.exists():
            # The broker's PEM reader takes no Ed25519 key.
            new = ec.generate_private_key(ec.SECP256R1())
            name = _name("fedbus authority")
            usage = x509.KeyUsage(
                digital_signature=False,
                content_commitment=False,
                key_encipherment=False,
                data_encipherment=False,
                key_agreement=False,
                key_cert_sign=True,
                crl_sign=True,
                encipher_only=False,
                decipher_only=False,
            )
            builder = (
                _builder(name, name, new.public_key(), _AUTHORITY_DAYS)
                .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
                .add_extension(usage, critical=True)
            )
            write_whole(path, private_pem(new) + _pem(builder.sign(new, hashes.SHA256())))
        key = serialization.load_pem_private_key(path.read_bytes(), password=None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self._key, self._certificate = key, x509.load_pem_x509_certificate(path.read_bytes())

    @property
    def pem(self) -> bytes:
        return _pem(self._certificate)

    def for_member(self, member: str, key: str) -> str:
        """Certifies the key that the member enrolled, whose private half never left it."""
        public = ed25519.Ed25519PublicKey.from_public_bytes(b64decode(key))
        return self._issue(principal(member, key), public, MEMBER_DAYS, ()).decode()

    def provide(self, home: Path, name: str, hosts: Iterable[str] = ()) -> None:
        """Gives one of our own parties `ca.pem`, and a `tls.pem` unless it has a good one."""
        write_whole(home / "ca.pem", self.pem)
        path, names = home / "tls.pem", [_host(host) for host in sorted(set(hosts))]
        if path.exists():
            old = x509.load_pem_x509_certificate(path.read_bytes())
            extensions = (e.value for e in old.extensions)
            had = [n for e in extensions if isinstance(e, x509.SubjectAlternativeName) for n in e]
            if had == names and (old.not_valid_after_utc - datetime.now(UTC)).days > OWN_DAYS / 2:
                return
        key = ec.generate_private_key(ec.SECP256R1())
        write_whole(path, private_pem(key) + self._issue(name, key.public_key(), OWN_DAYS, names))

    def _issue(
        self, name: str, key: PublicKey, days: int, hosts: Iterable[x509.GeneralName]
    ) -> bytes:
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        builder = _builder(_name(name), self._certificate.subject, key, days)
        uses = [ExtendedKeyUsageOID.CLIENT_AUTH]
        if hosts:
            uses.append(ExtendedKeyUsageOID.SERVER_AUTH)
            builder = builder.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        builder = builder.add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        return _pem(builder.add_extension(issuer, critical=False).sign(self._key, hashes.SHA256()))


def _builder(
    subject: x509.Name, issuer: x509.Name, key: PublicKey, days: int
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    valid = now - timedelta(hours=1), now + timedelta(days=days)
    builder = x509.CertificateBuilder(issuer, subject, key, x509.random_serial_number(), *valid)
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)


def _name(common: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _pem(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.PEM)
