"""A cluster's token and a host's TLS files, as the environment that Ray reads them from."""

import os
import secrets
import ssl
from pathlib import Path

from fedelm.errors import InputError, require
from fedelm_sites.deployment import Deployment

TOKEN_VARIABLE = "FEDELM_TOKEN"
DEFAULT_TOKEN_FILE = "~/.fedelm/token"
_TLS_FILES = {"RAY_TLS_SERVER_CERT": "cert.pem", "RAY_TLS_SERVER_KEY": "key.pem", "RAY_TLS_CA_CERT": "ca.pem"}


def token_file(deployment: Deployment) -> Path | None:
    """Where the token is kept, or None if it comes from the environment."""
    if deployment.token_file or not os.environ.get(TOKEN_VARIABLE):
        return deployment.token_file or Path(DEFAULT_TOKEN_FILE).expanduser()
    return None


def make_token(path: Path) -> None:
    try:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.touch(mode=0o600, exist_ok=False)
        path.write_text(f"{secrets.token_hex(32)}\n")
    except OSError as error:
        raise InputError(f"Cannot write a token to {path} ({error.strerror}): give --token-file.") from None


def throwaway() -> dict[str, str]:
    """Even on loopback, a cluster without a token would run code for any user of the host."""
    return {"RAY_AUTH_TOKEN": secrets.token_hex(32)}


def credentials(deployment: Deployment) -> dict[str, str]:
    environment = {"RAY_AUTH_TOKEN": _token(token_file(deployment))}
    if deployment.tls:
        paths = {name: str(deployment.tls.absolute() / file) for name, file in _TLS_FILES.items()}
        environment |= {"RAY_USE_TLS": "1", **paths}
    return environment


def tls_context(folder: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["h2"])
    return _loaded(context, folder)


def check_certificate(folder: Path, ip: str | None) -> None:
    """Shake hands with oneself, as the other nodes will with this one once its address is known."""
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    context = tls_context(folder)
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
    for file in _TLS_FILES.values():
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


def _token(path: Path | None) -> str:
    try:
        token = (path.read_text("utf-8-sig") if path else os.environ[TOKEN_VARIABLE]).strip()
    except (OSError, UnicodeError):
        raise InputError(
            f"No token can be read from {path}: copy the coordinator's there, or set {TOKEN_VARIABLE}."
        ) from None
    require(
        token and token.isascii() and token.isprintable(),
        f"{path or TOKEN_VARIABLE} must hold the cluster's token, as one line of plain text.",
    )
    return token
