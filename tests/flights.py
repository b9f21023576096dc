"""Flight's two ends on loopback, with real TLS, as threads of the test's own process."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from commands import free_port, until
from fedelm_sites.deployment import Deployment
from fedelm_sites.engines.flight import connect
from fedelm_sites.engines.flight.enrolment import Authority
from fedelm_sites.engines.flight.link import Link
from fedelm_sites.engines.flight.site import Caller
from federations import blobs
from hosted import Heard, config_of


class Loopback(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.address, self.heard = folder, f"127.0.0.1:{free_port()}", Heard()
        self.authority = Authority(folder / "authority", create=True)
        self.threads = self.enter_context(ThreadPoolExecutor(64))

    def enrol(self, name, **options):
        return self.authority.enrol(name, self.folder / f"{name}.enrolment", **options)

    def link(self, credentials):
        return Link(self.address, credentials)

    def site(self, credentials, table=None, observer=None, rules=None, **fields):
        """Serve for one run. The future holds how that ends."""
        config = config_of(
            self.folder, credentials.name, blobs() if table is None else table, rules, **fields
        )
        caller = Caller(config, self.link(credentials), observer or Heard(), once=True)
        self.callback(caller.stop)
        return self.threads.submit(caller.run)

    def coordinator(self, sites):
        where = {"address": self.address, "sites": sites, "authority": self.folder / "authority"}
        return connect([], Deployment(engine="flight", **where), self.heard)

    def says(self, text):
        until(lambda: text in self.heard.text, lambda: self.heard.text)
