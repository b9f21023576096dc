"""Checks before Ray starts, since Ray meets most mistakes in addresses, ports and TLS with silence."""

import errno
import ipaddress
import socket
import ssl
import tempfile
from pathlib import Path

from fedelm.errors import InputError, require
from fedelm_sites.deployment import Deployment, host_and_port, port_range
from fedelm_sites.engines.ray import tls
from fedelm_sites.engines.ray.credentials import token_of
from fedelm_sites.engines.ray.orders import Node

PROBE_SECONDS = 3.0
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_HTTP2_SETTINGS = b"\x04"


def head_of(deployment: Deployment) -> tuple[str, int]:
    host, port = host_and_port(deployment.address or "")
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError):
        raise InputError(f"The host {host} is unknown: check --address, or give its IP address.") from None
    ip = str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])
    require(
        not ipaddress.ip_address(ip).is_unspecified,
        f"Sites cannot reach {host}: give --address the coordinator's own name or IP address.",
    )
    return ip, port


def head_answers(head: tuple[str, int], deployment: Deployment) -> bool:
    """Whether a gRPC server, as Ray's head is, listens there. One that differs over TLS is an error."""
    where, by_token = f"{head[0]}:{head[1]}", _encrypts_by_token(deployment, head)
    try:
        if _greets(head, None):
            require(
                not by_token,
                f"The head at {where} does not use TLS, so the token would cross the network in the clear. "
                "Start it with this fedelm, or accept that with --plaintext on all hosts.",
            )
            require(
                not deployment.tls,
                f"The head at {where} does not use TLS: give --tls on all hosts, or on none.",
            )
            return True
        if by_token:
            with tempfile.TemporaryDirectory() as folder:
                context = tls.client_context(tls.certify(token_of(deployment), head[0], Path(folder)))
            return _greets(head, context)
        if deployment.tls:
            return _greets(head, tls.client_context(deployment.tls))
        # With no authority to trust, any server that speaks TLS fails verification.
        return _greets(head, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    except ssl.SSLCertVerificationError as error:
        require(
            not by_token,
            f"The server at {where} does not hold this token: give its own, with --token-file or "
            "FEDELM_TOKEN. If it runs with --tls or --engine flight, give that too.",
        )
        require(not deployment.plaintext, f"The server at {where} uses TLS: leave out --plaintext.")
        require(
            deployment.tls,
            f"The server at {where} uses TLS: give --tls, or --engine flight if it runs that. "
            "A head that serves other hosts is reached at the address that they use.",
        )
        raise InputError(
            f"The certificate of {where} was refused ({error.verify_message}): check it, and ca.pem in --tls."
        ) from None
    except OSError:
        return False


def _encrypts_by_token(deployment: Deployment, head: tuple[str, int]) -> bool:
    return not (deployment.tls or deployment.plaintext or ipaddress.ip_address(head[0]).is_loopback)


def planned(deployment: Deployment, head: tuple[str, int], *, is_head: bool) -> Node:
    """This host's node, once its address, ports and certificate are known to be usable."""
    ip = head[0] if is_head else deployment.node_address or _route_to(head)
    if is_head:
        _check_free(*head, "no Ray cluster answers there: check --address", "choose another in --address")
    ports = [port for port in port_range(deployment.ports) if port != head[1]] if deployment.ports else []
    for port in (0, *ports):
        _check_free(ip, port, "Ray cannot listen there: check --node-address", "choose other --ports")
    if deployment.tls:
        tls.check_certificate(deployment.tls, ip)
    by_token = _encrypts_by_token(deployment, head)
    return Node(
        ip=ip, head=is_head, head_ip=head[0], head_port=head[1], ports=tuple(ports), tls_by_token=by_token
    )


def _greets(head: tuple[str, int], context: ssl.SSLContext | None) -> bool:
    with socket.create_connection(head, PROBE_SECONDS) as plain:
        try:
            with context.wrap_socket(plain, server_hostname=head[0]) if context else plain as link:
                link.sendall(_HTTP2_GREETING)
                return link.recv(9)[3:4] == _HTTP2_SETTINGS
        except ConnectionError:
            return False


def _route_to(head: tuple[str, int]) -> str:
    """Connecting a datagram socket sends nothing, and picks the interface."""
    with socket.socket(_family(head[0]), socket.SOCK_DGRAM) as probe:
        probe.connect(head)
        return str(probe.getsockname()[0])


def _check_free(ip: str, port: int, if_foreign: str, if_taken: str) -> None:
    try:
        socket.create_server((ip, port), family=_family(ip)).close()
    except OSError as error:
        require(error.errno != errno.EADDRINUSE, f"Port {port} is in use by another program: {if_taken}.")
        require(error.errno != errno.EACCES, f"Port {port} needs privileges: {if_taken}.")
        raise InputError(f"{ip} is not an address of this host, and {if_foreign}.") from None


def _family(ip: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in ip else socket.AF_INET
