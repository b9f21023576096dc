from functools import cached_property

import pytest

from certificates import tls_folder
from commands import FEDELM, MPIRUN
from engine_contract import AcrossHosts, Contract, Remote, RemoteContract


class TestInline(Contract):
    @pytest.fixture
    def launch(self, bench):
        return lambda *arguments: bench.fedelm(*arguments, *bench.files, "--engine", "inline")


class TestEmbeddedRay(Contract):
    @pytest.fixture
    def launch(self, bench):
        return lambda *arguments: bench.fedelm(*arguments, *bench.files, "--engine", "ray")


class TestMpi(Contract):
    @pytest.fixture
    def launch(self, bench):
        return lambda *arguments: bench.start(
            MPIRUN, "-n", 4, FEDELM, *arguments, *bench.files, "--engine=mpi"
        )


class RayWithTls(Remote):
    """The sites find the token that the coordinator makes, since they share its HOME."""

    @cached_property
    def tls(self):
        return tls_folder(self.bench.folder / "tls")

    def coordinator_flags(self):
        return ["--tls", self.tls]

    def site_flags(self, name):
        return ["--tls", self.tls]


class TestRemoteRay(RemoteContract):
    remote = RayWithTls


class RayOnFixedPorts(Remote):
    coordinator_ports = site_ports = ("7000-7009",)

    def coordinator_flags(self):
        return ["--token-file", "token", "--ports", *self.coordinator_ports]

    def site_flags(self, name):
        return self.coordinator_flags()


class TestRayAcrossHosts(AcrossHosts):
    remote = RayOnFixedPorts
