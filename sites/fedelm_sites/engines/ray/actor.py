"""The actor that holds one site, or several local ones. Only it opens their data."""

import math
import pickle
import socket
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray

from fedelm.errors import InputError
from fedelm.events import Notice
from fedelm.threads import cores
from fedelm_sites.engines import sharing_host
from fedelm_sites.engines.ray.process import EVENTS_SOCKET, MAX_LOCAL_ACTORS, Complete
from fedelm_sites.hosting.site_log import logging_to

_ASIDE = "aside"


class SiteActor:
    def __init__(self, sites: Path | tuple[str, bytes]) -> None:
        """A file that the caller on this host has `put`, or a node's label and the config for all nodes."""
        from fedelm.federation.inline import InlineEngine
        from fedelm_sites.engines.lazy_host import LazyHost

        if isinstance(sites, Path):
            configs = pickle.loads(sites.read_bytes())
        else:
            name, config = sites[0], sharing_host(pickle.loads(sites[1]), 1)
            configs = [replace(config, name=name, data=Path(str(config.data).replace("{site}", name)))]
        self._caller, self._logging = isinstance(sites, Path) and sites.with_name(EVENTS_SOCKET), ExitStack()
        self._logging.enter_context(logging_to(self._report))
        self._hosts = [LazyHost(config, self._report) for config in configs]
        local, threads = not any(config.served for config in configs), math.ceil(cores() / MAX_LOCAL_ACTORS)
        self._engine = InlineEngine(self._hosts, local=local, threads=threads)

    def respond(self, request: bytes) -> list[bytes]:
        return self._engine.exchange(request)

    def finish(self, complete: bool) -> None:
        """For a served site."""
        if complete:
            self._report(Complete(scored=False))
            threading.Thread(target=self._close).start()
        else:
            self._hosts[0].close()

    def pulse(self) -> int:
        return sum(host.rows_read for host in self._hosts)

    def dismiss(self, name: str) -> None:
        self._report(InputError(f"Another site is already called {name}: give this one its own --name."))

    def _close(self) -> None:
        self._hosts[0].close()
        self._report(Complete(scored=True))

    def _report(self, message: object) -> None:
        if self._caller:
            with socket.socket(socket.AF_UNIX) as caller, suppress(OSError):
                caller.connect(str(self._caller))
                caller.sendall(pickle.dumps(message))
        elif isinstance(message, Notice):
            # A cluster forwards its workers' output through the head, so that is no place for a cell's value.
            log = Path.home() / ".fedelm" / "site.log"
            log.parent.mkdir(mode=0o700, exist_ok=True)
            with log.open("a", encoding="utf-8") as file:
                file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message.text}\n")


def aside(method: Any, *arguments: object) -> Any:
    """Call an actor's method on its second thread, which answers even while a request is being worked on."""
    return method.options(concurrency_group=_ASIDE).remote(*arguments)


def spawn(sites: Path | tuple[str, bytes], **placement: Any) -> Any:
    """Ray starts the actor again if its process dies, and the next request then finds it restarted."""
    kind = ray.remote(num_cpus=0, max_restarts=-1, concurrency_groups={_ASIDE: 1})(SiteActor)
    return kind.options(**placement).remote(sites)
