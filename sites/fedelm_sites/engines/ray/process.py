"""The caller's hold on a Ray node and its driver. Ray starts only here, with outside contact off."""

import os
import pickle
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from fedelm.errors import FedelmError, RunError
from fedelm.events import Event, Observer, ignore
from fedelm_sites.engines.ray import keeper, tls

SITE_LABEL = "fedelm/site"
"""The node label that marks a site on a running cluster. Its value is the site's name."""
MAX_LOCAL_ACTORS = 4
"""Each is a process of some 120 MB. Its sites work on threads, so a few actors still fill every core."""
EVENTS_SOCKET = "events"
"""In the caller's private folder. Actors on this host report there."""
MAX_TEMP_PATH = 20
"""Ray puts sockets some levels down, and a socket's whole path must fit in about 100 bytes."""
LEAVE_SECONDS = 2.0
"""A node gets this long to sign off from a head that lives on."""
DIRECT_BYTES = 400 * 2**20
"""Messages up to this size go straight from process to process, which is quicker than the object store."""

_LOG = "driver.log"
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    # Otherwise each process finds its address through a socket aimed at a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Otherwise `uv run` uploads the working directory, data and all.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    # Workers stay in the process group that the keeper ends.
    "RAY_process_group_cleanup_enabled": "0",
    # The driver decides when the head is gone, so that a site can finish scoring its model without one.
    "RAY_gcs_rpc_server_reconnect_timeout_s": "3600",
    "RAY_max_direct_call_object_size": str(DIRECT_BYTES),
    "RAY_task_rpc_inlined_bytes_limit": str(DIRECT_BYTES),
}


@dataclass(frozen=True)
class Node:
    """The Ray node to start. The defaults make a head on loopback."""

    ip: str = "127.0.0.1"
    head: bool = True
    head_ip: str = "127.0.0.1"
    head_port: int = 0
    ports: tuple[int, ...] = ()
    token: str = field(default_factory=secrets.token_hex, repr=False)
    """Even on loopback, a cluster without one would run code for any user of the host."""
    tls: Path | None = None
    tls_by_token: bool = False
    workers: int = 0
    """How many worker processes to start ahead."""
    labels: dict[str, str] = field(default_factory=dict)
    autoscaling_config: Path | None = None
    """For the head of `ray up`, which starts the other nodes from it."""


@dataclass(frozen=True)
class Complete(Event):
    """A served site's actor says this of a run, and again once the site has `scored` its model."""

    scored: bool


class Driver:
    """Nothing that passes here crosses the network. An order is the name of a function in `driver.main`."""

    def __init__(self, channel: "Connection[Any, Any]", events: socket.socket, home: Path) -> None:
        self._channel, self._events, self.home = channel, events, home

    def put(self, configs: object) -> Path:
        """For an actor on this host. Its arguments go through the head, and a query or password must not."""
        (path := self.home / f"{secrets.token_hex(8)}.pickle").write_bytes(pickle.dumps(configs))
        return path

    def send(self, *order: object) -> None:
        with suppress(ConnectionError):  # `receive` will say why.
            self._channel.send(order)

    def receive(self) -> Any:
        """An event, or an order's result. What an actor reports precedes its reply."""
        message = Event()
        if self._events in wait([self._events, self._channel]):
            with self._events.accept()[0] as actor, actor.makefile("rb") as stream, suppress(EOFError):
                message = pickle.load(stream)
        else:
            try:
                message = self._channel.recv()
            except (EOFError, ConnectionError):
                last = (self.home / _LOG).read_text(errors="replace").strip().splitlines()[-3:]
                text = "Ray stopped unexpectedly. Check the host's free memory and disk, and run again."
                raise RunError(text, "\n".join(last)) from None
        if isinstance(message, FedelmError):
            raise message
        return message

    def ask(self, *order: object, observer: Observer = ignore) -> Any:
        self.send(*order)
        while isinstance(message := self.receive(), Event):
            observer(message)
        return message


@contextmanager
def started(node: Node, shown: Iterable[Path] = ()) -> Iterator[Driver]:
    """Every process and file of the node goes when the block ends, or when this process dies.

    The node has a home of its own, with a link to each path that is `shown`.
    """
    short = len(tempfile.gettempdir()) <= MAX_TEMP_PATH
    with ExitStack() as stack:
        folder = tempfile.TemporaryDirectory(prefix="fedelm-", dir=None if short else "/tmp")
        home = Path(stack.enter_context(folder))
        # With this file in its HOME, Ray does not ask the clouds' metadata addresses where it runs.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        for path in shown:
            (home / path.name).symlink_to(path)
        events = stack.enter_context(socket.socket(socket.AF_UNIX))
        events.bind(str(home / EVENTS_SOCKET))
        events.listen()
        ours, theirs = Pipe()
        stack.enter_context(ours)
        grace, descriptor = 0 if node.head else LEAVE_SECONDS, theirs.fileno()
        driver = [sys.executable, "-m", f"{__package__}.driver", str(descriptor)]
        with theirs, (home / _LOG).open("wb") as log:
            process = subprocess.Popen(
                [sys.executable, "-I", keeper.__file__, str(home), str(grace), str(descriptor), *driver],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[descriptor],
                cwd=home,
                env=_environment(node, home),
                start_new_session=True,
            )
        # A byte, and not only the close, since a fork of this process may hold the pipe open.
        stack.callback(process.communicate, b".")
        handle = Driver(ours, events, home)
        handle.send(node)
        yield handle


def _environment(node: Node, home: Path) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    # The new HOME and working directory would hide packages that the caller can import.
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    # A head that found an earlier one's notes in RAY_TMPDIR would take that one's workers for its own.
    own = {"HOME": str(home), "RAY_TMPDIR": str(home), "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"}
    if folder := tls.certify(node.token, node.ip, home) if node.tls_by_token else node.tls:
        own |= {"RAY_USE_TLS": "1"} | {
            name: str(folder.absolute() / file) for name, file in tls.FILES.items()
        }
    return inherited | _SETTINGS | own | {"RAY_AUTH_TOKEN": node.token}
