"""A site as another process's engine sees it."""

from fedelm.events import Observer
from fedelm.federation.protocol import wire
from fedelm.federation.site.outlet import Outlets
from fedelm.federation.site.responder import fault_of
from fedelm_sites.hosting.config import SiteConfig
from fedelm_sites.hosting.host import Host


class LazyHost:
    """Opens the site at its first request, and never raises: an exception's text may quote a cell."""

    def __init__(self, config: SiteConfig, observer: Observer) -> None:
        self.name, self._config, self._observer = config.name, config, observer
        self._host: Host | None = None

    @property
    def rows_read(self) -> int:
        return self._host.rows_read if self._host else 0

    @property
    def has_final_model(self) -> bool:
        return self._host is not None and self._host.delivery.final

    def respond(self, data: bytes, outlets: Outlets | None = None) -> bytes:
        try:
            self._host = self._host or Host(self._config, self._observer)
            return self._host.respond(data, outlets)
        except Exception as error:
            return wire.encode(fault_of(error, self.name))

    def close(self, *, wait: bool = True) -> None:
        """End a run. The next one opens the data afresh."""
        host, self._host = self._host, None
        if host:
            host.close()
            if wait:
                host.wait()
