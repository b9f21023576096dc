"""A Ray host's TLS files: the user's own, or else those that follow from the cluster's token.

Every host works out the same authority's key from the token, and signs its own certificate with it. So the
token is all that has to be handed round, and it is sent only to a host that has proved to hold it.
"""

import ssl
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from fedelm.errors import InputError, require
from fedelm_sites.engines.certificates import Certified, pem

SHORTEST_TOKEN = 20
"""Whoever reaches a port sees a certificate, and can test guesses of the token against it at leisure."""
FILES = {"RAY_TLS_SERVER_CERT": "cert.pem", "RAY_TLS_SERVER_KEY": "key.pem", "RAY_TLS_CA_CERT": "ca.pem"}
_DAYS = 3650
"""Before and after today, so that neither a wrong clock nor a long run matters."""


def certify(token: str, ip: str, folder: Path) -> Path:
    """Write a host's three files into a private folder, and return that."""
    authority = Certified.issue("fedelm cluster", None, _DAYS, key=_authority_key(token), earlier=_DAYS)
    addresses = [x509.IPAddress(ip_address(each)) for each in (ip, "127.0.0.1", "::1")]
    names = x509.SubjectAlternativeName([*addresses, x509.DNSName("localhost")])
    own = Certified.issue("fedelm host", authority, _DAYS, names, earlier=_DAYS)
    (folder / "ca.pem").write_bytes(pem(own.authority))
    (folder / "cert.pem").write_bytes(pem(own.certificate))
    (folder / "key.pem").write_bytes(own.key_pem)
    return folder


@lru_cache(maxsize=1)
def _authority_key(token: str) -> ec.EllipticCurvePrivateKey:
    require(
        len(token) >= SHORTEST_TOKEN,
        f"The cluster's token also encrypts its traffic, so it needs {SHORTEST_TOKEN} characters or more: "
        "use the one that the coordinator makes, or one from `openssl rand -hex 32`.",
    )
    # 31 bytes lie below the order of the curve.
    secret = Scrypt(salt=b"fedelm ray tls 1", length=31, n=2**14, r=8, p=1).derive(token.encode())
    return ec.derive_private_key(int.from_bytes(secret) + 1, ec.SECP256R1())


def client_context(folder: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["h2"])
    return _loaded(context, folder)


def check_certificate(folder: Path, ip: str | None) -> None:
    """Shake hands with oneself, as the other nodes will with this one once its address is known."""
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    context = client_context(folder)
    context.check_hostname = ip is not None
    client = context.wrap_bio(back, there, server_hostname=ip)
    server = _loaded(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), folder).wrap_bio(there, back, server_side=True)
    for end in (client, server, client):
        try:
            end.do_handshake()
        except ssl.SSLWantReadError:
            continue
        except ssl.SSLCertVerificationError as error:
            raise InputError(
                f"{folder / 'cert.pem'} would be refused ({error.verify_message}): "
                f"have the authority of ca.pem issue one for {ip or 'this host'}."
            ) from None


def _loaded(context: ssl.SSLContext, folder: Path) -> ssl.SSLContext:
    for file in FILES.values():
        require((folder / file).is_file(), f"The --tls folder {folder} has no {file}: put one there.")
    try:
        context.load_verify_locations(folder / "ca.pem")
        context.load_cert_chain(folder / "cert.pem", folder / "key.pem", password="")
    except OSError as error:
        raise InputError(
            f"The files in {folder} must be PEM, and key.pem the unlocked key of cert.pem: replace them.",
            str(error),
        ) from None
    return context
