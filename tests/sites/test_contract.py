import pytest

from certificates import tls_folder
from engine_contract import AcrossHosts, Contract, Remote, RemoteContract
from ray_clusters import StandingCluster


class TestInline(Contract):
    @pytest.fixture
    def launch(self, bench):
        return lambda *arguments: bench.fedelm(*arguments, *bench.files, "--engine", "inline")


class TestEmbeddedRay(Contract):
    sites = 3

    @pytest.fixture
    def launch(self, bench):
        return lambda *arguments: bench.fedelm(*arguments, *bench.files, "--engine", "ray")


class TestMpi(Contract):
    @pytest.fixture
    def launch(self, bench):
        return lambda *arguments: bench.mpi(3, *arguments, *bench.files)


class Ray(Remote):
    coordinator_ports = site_ports = ("7000-7009",)
    flags = ("--token-file", "token", "--ports", *site_ports)

    def coordinator_flags(self):
        return self.flags

    def site_flags(self, name):
        return self.flags


class TestRayClusterWithTls(RemoteContract):
    @pytest.fixture(scope="class")
    @classmethod
    def launch(cls, bench):
        with StandingCluster(bench.folder, tls_folder(bench.folder / "tls")) as cluster:
            remote = Ray(bench, cluster.address)
            remote.flags = cluster.flags
            remote.serve_all()
            yield remote.coordinator
            bench.end_commands()


class TestRayAcrossHosts(AcrossHosts):
    """Each coordinator starts a head of its own, which the sites then join."""

    remote = Ray
