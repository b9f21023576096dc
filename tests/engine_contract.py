"""What every engine must do, checked through the real commands.

To add an engine, subclass `Contract` with a `launch` fixture. If its sites are remote, subclass `Remote`,
and set it as the `remote` of a subclass of `RemoteContract` and of `AcrossHosts`.
"""

import signal
import time

import numpy as np
import pytest

import fedelm
import fedelm_sites
from commands import FEDELM, FLAGS, SECRET, SILENCE, SOUND, Workbench, free_port
from namespaces import Network


class Remote:
    """How to run one engine's two commands. It keeps each site's latest command in `sites`."""

    coordinator_ports = ()
    site_ports = ()
    """The inbound ports, besides the address's, that a firewall must leave open."""

    def __init__(self, bench, address, network=None):
        self.bench, self.address, self.network, self.sites = bench, address, network, {}

    def coordinator_flags(self):
        raise NotImplementedError

    def site_flags(self, name):
        raise NotImplementedError

    def coordinator(self, command, *arguments, **environment):
        prefix = self.network.coordinator.prefix if self.network else []
        where = ["--address", self.address, "--sites", len(self.bench.names), *self.coordinator_flags()]
        return self.bench.start(*prefix, FEDELM, command, *where, *arguments, **environment)

    def serve(self, name, *arguments):
        prefix = self.network.sites[name].prefix if self.network else []
        data = self.bench.files[self.bench.names.index(name)]
        where = ["--address", self.address, *self.site_flags(name), "--policy", self.bench.of_two]
        self.sites[name] = self.bench.start(*prefix, FEDELM, "serve-site", data, *where, *arguments)
        return self.sites[name]

    def serve_all(self):
        for name in self.bench.names:
            if name not in self.sites or self.sites[name].process.poll() is not None:
                self.serve(name)


class OnBench:
    sites = 2

    @pytest.fixture(scope="class")
    @classmethod
    def bench(cls, tmp_path_factory):
        with Workbench(tmp_path_factory.mktemp("bench"), cls.sites) as bench:
            yield bench


class Contract(OnBench):
    """`launch(command, *arguments)` starts `coordinate` or `evaluate` on the bench's sites."""

    def site_output(self, launch):
        """What site b has shown, if it has a terminal of its own."""

    def test_the_model_is_the_same_bit_for_bit(self, bench, launch):
        run = launch("coordinate", *SOUND, "--out", "same.parquet")
        assert run.json["sites"] == len(bench.names)
        model, expected = fedelm.load(bench.folder / "same.parquet"), bench.undisturbed
        assert np.array_equal(model.weights, expected.weights)
        assert model.summary.gaps == expected.summary.gaps
        assert model.summary.holdout == expected.summary.holdout
        assert model.summary.site_names == bench.names
        assert model.summary.masked
        assert {path.name for path in bench.folder.glob("*same.parquet.*")} <= {"same.parquet.own"}
        run.leaves_nothing()

    def test_a_model_is_scored_on_the_sites(self, bench, launch):
        bench.undisturbed.save(bench.folder / "old.parquet")
        record = launch("evaluate", "old.parquet", "--json").json
        expected = fedelm_sites.evaluate(bench.undisturbed, bench.files)
        assert (record["rows"], record["accuracy"]) == (600, expected.accuracy)

    def test_a_bad_cell_is_named_and_shown_only_where_the_data_is(self, bench, launch):
        run = launch("coordinate", *FLAGS, "--out", "bad.parquet")
        message = run.error(2).splitlines()[0]
        assert "Site b" in message and "note" in message and SECRET not in message
        if (at_site := self.site_output(launch)) is None:
            assert SECRET in run.err
        else:
            assert SECRET not in run.err
            at_site.says(SECRET)
        assert not list(bench.folder.glob("*bad.parquet*"))
        run.leaves_nothing()


class RemoteContract(Contract):
    """The sites start before the coordinator, and serve one run after another."""

    remote = Remote

    @pytest.fixture(scope="class")
    @classmethod
    def launch(cls, bench):
        remote = cls.remote(bench, f"127.0.0.1:{free_port()}")
        remote.serve_all()
        return remote.coordinator

    def site_output(self, launch):
        return launch.__self__.sites["b"]


class AcrossHosts(OnBench):
    """Hosts behind firewalls, where no site can reach another. Site b fails in mid-round."""

    remote = Remote

    @pytest.fixture(scope="class")
    @classmethod
    def hosts(cls, bench):
        with Network([file.parent for file in bench.files]) as network:
            remote = cls.remote(bench, f"{network.COORDINATOR}:6400", network)
            network.coordinator.admit_only(["6400", *remote.coordinator_ports])
            for host in network.sites.values():
                host.admit_only(remote.site_ports)
            yield remote

    @pytest.fixture
    def in_mid_round(self, bench, hosts):
        runs = []

        def start(*arguments):
            bench.cues.give("b", "hold")
            runs.append(hosts.coordinator("coordinate", *SOUND, *arguments, SILENCE=SILENCE))
            hosts.serve_all()
            bench.cues.holding("b", runs[-1])
            return runs[-1]

        yield start
        bench.cues.withdraw("b")
        for run in runs:
            run.end()

    def test_each_host_sees_only_its_own_data_and_has_no_way_out(self, bench, hosts):
        seen = f"find '{bench.folder}' -name '*.csv'; ip route show default"
        assert hosts.network.coordinator.run(seen) == ""
        assert [host.run(seen).strip() for host in hosts.network.sites.values()] == list(
            map(str, bench.files)
        )

    def test_a_run_outlasts_a_killed_site_a_cut_link_and_a_killed_coordinator(
        self, bench, hosts, in_mid_round
    ):
        run = in_mid_round("--out", "killed.parquet")
        hosts.sites["b"].process.kill()
        run.says("Warning: Site b")
        hosts.sites["b"].leaves_nothing()
        bench.cues.give("b", "hold")
        hosts.serve("b")
        bench.cues.holding("b", run)
        losses = run.err.count("Warning: Site b")
        hosts.network.cut("b")
        try:
            bench.cues.give("b", "hold")
            run.says("Warning: Site b", times=losses + 1)
        finally:
            hosts.network.mend("b")
        bench.cues.holding("b", run)
        assert run.err.count("All the sites are back") >= 2
        run.process.kill()
        run.leaves_nothing()
        bench.cues.withdraw("b")
        resumed = hosts.coordinator("coordinate", *SOUND, "--out", "killed.parquet", "--resume")
        assert bench.ends_as_undisturbed(resumed)
        assert fedelm.load(bench.folder / "killed.parquet").summary.gaps == bench.undisturbed.summary.gaps
        assert not (bench.folder / "killed.parquet.checkpoint").exists()

    def test_a_slow_site_is_kept_and_a_hung_one_stops_the_run(self, bench, hosts, in_mid_round):
        run = in_mid_round("--out", "hung.parquet", "--wait", 1)
        time.sleep(SILENCE + 2)
        assert run.process.poll() is None and "Waiting up to" not in run.err
        hosts.sites["b"].signal_all(signal.SIGSTOP)
        try:
            message = run.error(1)
        finally:
            hosts.sites["b"].signal_all(signal.SIGCONT)
        assert all(words in message for words in ("Site b", "--resume", "without that site"))
        assert [path.name for path in bench.folder.glob("hung.*")] == ["hung.parquet.checkpoint"]
        run.leaves_nothing()
