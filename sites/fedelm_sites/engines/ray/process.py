"""The caller's hold on a Ray node and its driver. Ray starts only here, with outside contact off."""

import os
import pickle
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from fedelm.errors import FedelmError, RunError
from fedelm.events import Event, Observer
from fedelm_sites.engines.ray import keeper, tls
from fedelm_sites.engines.ray.credentials import RAY_TOKEN
from fedelm_sites.engines.ray.orders import EVENTS_SOCKET, Node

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


class Driver:
    def __init__(self, channel: "Connection[Any, Any]", events: socket.socket, home: Path) -> None:
        self._channel, self._events, self.home = channel, events, home

    def send(self, order: object) -> None:
        with suppress(ConnectionError):  # `receive` will say why.
            self._channel.send(order)

    def receive(self) -> object:
        """The next message of the driver or an actor. What an actor reports precedes its reply."""
        if self._events in wait([self._events, self._channel]):
            with self._events.accept()[0] as actor, actor.makefile("rb") as stream, suppress(EOFError):
                return pickle.load(stream)
            return Event()
        try:
            return self._channel.recv()
        except (EOFError, ConnectionError):
            last = (self.home / _LOG).read_text(errors="replace").strip().splitlines()[-3:]
            raise RunError(
                "Ray stopped unexpectedly. Check the host's free memory and disk, and run again.",
                "\n".join(last),
            ) from None

    def ask(self, order: object, observer: Observer) -> Any:
        self.send(order)
        while isinstance(message := self.receive(), Event):
            observer(message)
        if isinstance(message, FedelmError):
            raise message
        return message


@contextmanager
def started(node: Node, credentials: Mapping[str, str], shown: Iterable[Path] = ()) -> Iterator[Driver]:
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
        if node.tls_by_token:
            credentials = {
                **credentials,
                **tls.environment(tls.certify(credentials[RAY_TOKEN], node.ip, home)),
            }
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
                env={**_environment(home), **credentials},
                start_new_session=True,
            )
        # A byte, and not only the close, since a fork of this process may hold the pipe open.
        stack.callback(process.communicate, b".")
        handle = Driver(ours, events, home)
        handle.send(node)
        yield handle


def _environment(home: Path) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    # The new HOME and working directory would hide packages that the caller can import.
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    # A head that found an earlier one's notes in RAY_TMPDIR would take that one's workers for its own.
    own = {"HOME": str(home), "RAY_TMPDIR": str(home), "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"}
    return inherited | _SETTINGS | own
