"""A Ray cluster on loopback that outlives its coordinators."""

from contextlib import ExitStack
from dataclasses import replace

from commands import free_port, until
from fedelm_sites.deployment import Deployment
from fedelm_sites.engines.ray.cluster import Cluster, make_token
from fedelm_sites.engines.ray.process import SITE_LABEL, started


class StandingCluster(ExitStack):
    def __init__(self, folder, tls=None):
        super().__init__()
        self.address, self.token = f"127.0.0.1:{free_port()}", folder / "cluster-token"
        self.flags = ["--token-file", self.token, *(["--tls", tls] if tls else [])]
        make_token(self.token)
        self._cluster = Cluster(Deployment(address=self.address, token_file=self.token, tls=tls))
        self.enter_context(started(self._cluster.node(head=True)))
        until(self._cluster.answers)

    def labelled_node(self, name):
        return started(replace(self._cluster.node(head=False), labels={SITE_LABEL: name}))
