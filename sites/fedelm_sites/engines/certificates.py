"""Keys and X.509 certificates, for Flight's enrolments and Ray's hosts."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


@dataclass(frozen=True)
class Certified:
    """A private key, its certificate, and the certificate of the authority that signed it."""

    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate
    authority: x509.Certificate

    @classmethod
    def issue(
        cls,
        name: str,
        issuer: "Certified | None",
        days: int,
        *extensions: x509.ExtensionType,
        key: ec.EllipticCurvePrivateKey | None = None,
        serial: int | None = None,
        earlier: int = 1,
    ) -> Self:
        """Without an issuer, it is an authority. For slow clocks, it also holds so many days `earlier`."""
        key, now = key or ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        builder = x509.CertificateBuilder(
            issuer_name=issuer.certificate.subject if issuer else subject,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=serial or x509.random_serial_number(),
            not_valid_before=now + timedelta(min(days, 0) - earlier),
            not_valid_after=now + timedelta(days),
        ).add_extension(
            x509.BasicConstraints(ca=not issuer, path_length=None if issuer else 0), critical=True
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=False)
        certificate = builder.sign(issuer.key if issuer else key, hashes.SHA256())
        return cls(key, certificate, issuer.certificate if issuer else certificate)

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def pem(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(Encoding.PEM)
