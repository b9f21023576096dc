"""A Ray cluster on loopback that outlives its coordinators."""

from contextlib import ExitStack

from commands import free_port, until
from fedelm_sites.deployment import Deployment
from fedelm_sites.engines.ray.credentials import credentials, make_token
from fedelm_sites.engines.ray.network import head_answers
from fedelm_sites.engines.ray.orders import SITE_LABEL, Node
from fedelm_sites.engines.ray.process import started


class StandingCluster(ExitStack):
    def __init__(self, folder, tls=None):
        super().__init__()
        self.port, self.token = free_port(), folder / "cluster-token"
        self.address = f"127.0.0.1:{self.port}"
        self.flags = ["--token-file", self.token, *(["--tls", tls] if tls else [])]
        make_token(self.token)
        deployment = Deployment(address=self.address, token_file=self.token, tls=tls)
        self._credentials = credentials(deployment)
        self.enter_context(started(Node(head_port=self.port), self._credentials))
        until(lambda: head_answers(("127.0.0.1", self.port), deployment))

    def labelled_node(self, name):
        return started(Node(head=False, head_port=self.port, labels={SITE_LABEL: name}), self._credentials)
