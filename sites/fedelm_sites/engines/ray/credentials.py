"""A cluster's token and a host's TLS files, as the environment that Ray reads them from."""

import os
import secrets
from pathlib import Path

from fedelm.errors import InputError, require
from fedelm_sites.deployment import Deployment
from fedelm_sites.engines.ray import tls

TOKEN_VARIABLE = "FEDELM_TOKEN"
DEFAULT_TOKEN_FILE = "~/.fedelm/token"
RAY_TOKEN = "RAY_AUTH_TOKEN"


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
    return {RAY_TOKEN: secrets.token_hex(32)}


def credentials(deployment: Deployment) -> dict[str, str]:
    return {RAY_TOKEN: token_of(deployment)} | (tls.environment(deployment.tls) if deployment.tls else {})


def token_of(deployment: Deployment) -> str:
    path = token_file(deployment)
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
