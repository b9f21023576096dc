"""The actor that holds one site, or several local ones. Only it opens their data."""

import pickle
import socket
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray

from fedelm.events import Event, Notice
from fedelm_sites.engines import sharing_host
from fedelm_sites.engines.ray.orders import EVENTS_SOCKET, Closed, Closing, NameTaken, PlaceOnNodes
from fedelm_sites.hosting.site_log import logging_to

_ASIDE = "aside"

Configs = Mapping[str, bytes | Path | PlaceOnNodes]


class SiteActor:
    def __init__(self, configs: Configs, events: Path | None) -> None:
        from fedelm.federation.inline import InlineEngine
        from fedelm_sites.engines.lazy_host import LazyHost

        self._events, self._logging = events, ExitStack()
        self._logging.enter_context(logging_to(self._report))
        opened = [_opened(*entry) for entry in configs.items()]
        self._hosts = [LazyHost(config, self._report) for config in opened]
        self._engine = InlineEngine(self._hosts, local=not any(config.served for config in opened))

    def respond(self, request: bytes) -> list[bytes]:
        return self._engine.exchange(request)

    def finish(self, complete: bool) -> None:
        if complete:
            self._report(Closing())
            threading.Thread(target=self._close).start()
        else:
            self._close_hosts()

    def pulse(self) -> int:
        return sum(host.rows_read for host in self._hosts)

    def dismiss(self) -> None:
        self._report(NameTaken())

    def _close(self) -> None:
        self._close_hosts()
        self._report(Closed())

    def _close_hosts(self) -> None:
        for host in self._hosts:
            host.close()

    def _report(self, event: Event) -> None:
        """To the caller on this host or, on a labelled node, to a file there."""
        if self._events:
            with socket.socket(socket.AF_UNIX) as caller, suppress(OSError):
                caller.connect(str(self._events))
                caller.sendall(pickle.dumps(event))
        elif isinstance(event, Notice):
            _keep_on_node(event.text)


def _opened(name: str, config: bytes | Path | PlaceOnNodes) -> Any:
    if isinstance(config, bytes | Path):
        return pickle.loads(config if isinstance(config, bytes) else config.read_bytes())
    shared = sharing_host(pickle.loads(config.config), 1)
    return replace(shared, name=name, data=Path(str(shared.data).replace("{site}", name)))


def _keep_on_node(text: str) -> None:
    """A cluster forwards its workers' output through the head, so that is no place for a cell's value."""
    log = Path.home() / ".fedelm" / "site.log"
    log.parent.mkdir(mode=0o700, exist_ok=True)
    with log.open("a", encoding="utf-8") as file:
        file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n")


def aside(method: Any) -> Any:
    """Call an actor's method on its second thread, which answers even while a request is being worked on."""
    return method.options(concurrency_group=_ASIDE).remote()


def spawn(configs: Configs, **placement: Any) -> Any:
    """Ray starts the actor again if its process dies, and the next request then finds it restarted."""
    elsewhere = any(isinstance(config, PlaceOnNodes) for config in configs.values())
    events = None if elsewhere else Path.home() / EVENTS_SOCKET
    kind = ray.remote(num_cpus=0, max_restarts=-1, concurrency_groups={_ASIDE: 1})(SiteActor)
    return kind.options(**placement).remote(configs, events)
