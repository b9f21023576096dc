"""Mistakes that are caught before any Ray process starts."""

import shutil
import socket
import ssl
import threading
from contextlib import suppress

import pytest

import fedelm_sites
from certificates import tls_folder
from commands import free_port
from fedelm import InputError
from fedelm_sites.deployment import Deployment
from fedelm_sites.engines.ray.cluster import Cluster
from fedelm_sites.engines.ray.tls import certify, check_certificate


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("FEDELM_TOKEN", "token")


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return tls_folder(tmp_path_factory.mktemp("tls") / "ours")


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server
        server.shutdown(socket.SHUT_RDWR)


def answer(listener, reply):
    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as client, suppress(OSError):
                    reply(client)

    threading.Thread(target=serve, daemon=True).start()
    return f"127.0.0.1:{listener.getsockname()[1]}"


def coordinate(**options):
    fedelm_sites.train(**{"target": "y", "sites": 2, "address": f"127.0.0.1:{free_port()}"} | options)


def test_a_port_in_use_is_named(listener):
    address = answer(listener, lambda client: client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n"))
    with pytest.raises(InputError, match=r"in use by another program: choose another in address"):
        coordinate(address=address)
    port = listener.getsockname()[1]
    with pytest.raises(InputError, match=r"in use by another program: choose other ports"):
        coordinate(ports=f"{port}-{port + 9}")


def test_a_tls_head_needs_tls_from_the_same_authority(bench, listener, tls):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tls / "cert.pem", tls / "key.pem")
    address = answer(listener, lambda client: context.wrap_socket(client, server_side=True).close())
    with pytest.raises(InputError, match="uses TLS: give tls"):
        fedelm_sites.serve(bench.files[0], address=address)
    with pytest.raises(InputError, match=r"certificate of 127\.0\.0\.1.* was refused"):
        fedelm_sites.serve(bench.files[0], address=address, tls=tls_folder(bench.folder / "foreign"))


def test_off_loopback_only_a_head_that_holds_the_token_is_greeted(tmp_path, listener, monkeypatch):
    """Loopback stands in for a network here. `TestRayAcrossHosts` trains over a real one."""
    token, settings = "a" * 64, bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
    check_certificate(certify(token, "10.0.0.1", tmp_path), "10.0.0.1")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "ca.pem")
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    context.verify_mode, context.verify_flags, encrypting = ssl.CERT_REQUIRED, ssl.VERIFY_DEFAULT, [True]

    def greet(client):
        with context.wrap_socket(client, server_side=True) if encrypting else client as link:
            link.recv(100)
            link.sendall(settings)

    def answers(token, **options):
        monkeypatch.setenv("FEDELM_TOKEN", token)
        return Cluster(Deployment(address="10.0.0.1:6400", **options)).answers()

    answer(listener, greet)
    connect = socket.create_connection
    monkeypatch.setattr(socket, "create_connection", lambda _, seconds: connect(listener.getsockname()))
    assert answers(token)
    for wrong, problem in ("b" * 64, "does not hold this token"), ("short", "20 characters"):
        with pytest.raises(InputError, match=problem):
            answers(wrong)
    encrypting.clear()
    with pytest.raises(InputError, match=r"in the clear.*plaintext"):
        answers(token)
    assert answers(token, plaintext=True)


def test_faults_in_the_tls_folder_are_named(bench, tmp_path, tls):
    with pytest.raises(InputError, match=r"has no cert\.pem"):
        coordinate(tls=tmp_path)
    other = tls_folder(tmp_path / "other", ip="127.0.0.9")
    with pytest.raises(InputError, match=r"issue one for 127\.0\.0\.1"):
        coordinate(tls=other)
    shutil.copy(tls / "ca.pem", other)
    with pytest.raises(InputError, match="would be refused"):
        fedelm_sites.serve(bench.files[0], address=f"127.0.0.1:{free_port()}", tls=other)
    shutil.copy(tls / "key.pem", other)
    with pytest.raises(InputError, match=r"key of cert\.pem"):
        coordinate(tls=other)


def test_an_empty_token_file_is_refused_and_kept(tmp_path):
    (token := tmp_path / "token").write_text("\n")
    with pytest.raises(InputError, match="must hold the cluster's token"):
        coordinate(token_file=token)
    assert token.read_text() == "\n"


def test_the_address_must_be_one_that_sites_can_reach():
    with pytest.raises(InputError, match=r"Sites cannot reach 0\.0\.0\.0"):
        coordinate(address="0.0.0.0:6400")


def test_labelled_nodes_need_a_running_cluster():
    with pytest.raises(InputError, match="needs a running Ray cluster"):
        coordinate(node_data="/data/table.csv")
