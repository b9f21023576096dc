"""This host's way into a cluster. Ray meets most mistakes in addresses, ports and TLS with silence."""

import errno
import ipaddress
import os
import secrets
import socket
import ssl
import tempfile
from pathlib import Path

from fedelm.errors import InputError, require
from fedelm_sites.deployment import Deployment, host_and_port, port_range
from fedelm_sites.engines.ray import tls
from fedelm_sites.engines.ray.process import Node

TOKEN_VARIABLE = "FEDELM_TOKEN"
PROBE_SECONDS = 3.0
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_HTTP2_SETTINGS = b"\x04"


class Cluster:
    """The one at `--address`, which need not be running."""

    def __init__(self, deployment: Deployment) -> None:
        host, port = host_and_port(deployment.address or "")
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (socket.gaierror, UnicodeError):
            raise InputError(
                f"The host {host} is unknown: check --address, or give its IP address."
            ) from None
        ip = ipaddress.ip_address(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])
        require(
            not ip.is_unspecified,
            f"Sites cannot reach {host}: give --address the coordinator's own name or IP address.",
        )
        self._deployment, self._head = deployment, (str(ip), port)
        self._tls_by_token = not (deployment.tls or deployment.plaintext or ip.is_loopback)
        usual = None if os.environ.get(TOKEN_VARIABLE) else Path("~/.fedelm/token").expanduser()
        self.token_file = deployment.token_file or usual
        """None if the token comes from the environment."""

    def token(self) -> str:
        path = self.token_file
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

    def answers(self) -> bool:
        """Whether a gRPC server, as Ray's head is, listens there. One that differs over TLS is an error."""
        where, own = f"{self._head[0]}:{self._head[1]}", self._deployment.tls
        try:
            if not self._greets(None):
                return self._greets(self._tls_context())
        except ssl.SSLCertVerificationError as error:
            require(
                not self._tls_by_token,
                f"The server at {where} does not hold this token: give its own, with --token-file or "
                "FEDELM_TOKEN. If it runs with --tls or --engine flight, give that too.",
            )
            require(not self._deployment.plaintext, f"The server at {where} uses TLS: leave out --plaintext.")
            require(
                own,
                f"The server at {where} uses TLS: give --tls, or --engine flight if it runs that. "
                "A head that serves other hosts is reached at the address that they use.",
            )
            cause = f"The certificate of {where} was refused ({error.verify_message})"
            raise InputError(f"{cause}: check it, and ca.pem in --tls.") from None
        except OSError:
            return False
        require(
            not self._tls_by_token,
            f"The head at {where} does not use TLS, so the token would cross the network in the clear. "
            "Start it with this fedelm, or accept that with --plaintext on all hosts.",
        )
        require(not own, f"The head at {where} does not use TLS: give --tls on all hosts, or on none.")
        return True

    def node(self, *, head: bool) -> Node:
        """This host's, once its address, ports and certificate are known to be usable."""
        deployment, (head_ip, head_port) = self._deployment, self._head
        ip = head_ip if head else deployment.node_address or self._route()
        if head:
            _check_free(
                ip, head_port, "no Ray cluster answers there: check --address", "choose another in --address"
            )
        ports = (
            [port for port in port_range(deployment.ports) if port != head_port] if deployment.ports else []
        )
        for port in (0, *ports):
            _check_free(ip, port, "Ray cannot listen there: check --node-address", "choose other --ports")
        if deployment.tls:
            tls.check_certificate(deployment.tls, ip)
        return Node(
            ip, head, head_ip, head_port, tuple(ports), self.token(), deployment.tls, self._tls_by_token
        )

    def _tls_context(self) -> ssl.SSLContext:
        if self._tls_by_token:
            with tempfile.TemporaryDirectory() as folder:
                return tls.client_context(tls.certify(self.token(), self._head[0], Path(folder)))
        # With no authority to trust, any server that speaks TLS fails verification.
        own = self._deployment.tls
        return tls.client_context(own) if own else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def _greets(self, context: ssl.SSLContext | None) -> bool:
        with socket.create_connection(self._head, PROBE_SECONDS) as plain:
            try:
                with context.wrap_socket(plain, server_hostname=self._head[0]) if context else plain as link:
                    link.sendall(_HTTP2_GREETING)
                    return link.recv(9)[3:4] == _HTTP2_SETTINGS
            except ConnectionError:
                return False

    def _route(self) -> str:
        """Connecting a datagram socket sends nothing, and picks the interface."""
        with socket.socket(_family(self._head[0]), socket.SOCK_DGRAM) as probe:
            probe.connect(self._head)
            return str(probe.getsockname()[0])


def make_token(path: Path) -> None:
    try:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.touch(mode=0o600, exist_ok=False)
        path.write_text(f"{secrets.token_hex(32)}\n")
    except OSError as error:
        raise InputError(f"Cannot write a token to {path} ({error.strerror}): give --token-file.") from None


def _check_free(ip: str, port: int, if_foreign: str, if_taken: str) -> None:
    try:
        socket.create_server((ip, port), family=_family(ip)).close()
    except OSError as error:
        require(error.errno != errno.EADDRINUSE, f"Port {port} is in use by another program: {if_taken}.")
        require(error.errno != errno.EACCES, f"Port {port} needs privileges: {if_taken}.")
        raise InputError(f"{ip} is not an address of this host, and {if_foreign}.") from None


def _family(ip: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in ip else socket.AF_INET
