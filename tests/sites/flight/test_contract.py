import pytest

from commands import SOUND
from engine_contract import AcrossHosts, Remote, RemoteContract
from fedelm_sites.engines.flight.enrolment import Authority


class Flight(Remote):
    def __init__(self, bench, *where):
        super().__init__(bench, *where)
        authority = Authority(bench.folder / "authority", create=True)
        for name in bench.names:
            authority.enrol(name, bench.folder / f"{name}.enrolment")

    def coordinator_flags(self):
        return ["--engine=flight", "--authority=authority"]

    def site_flags(self, name):
        return ["--engine=flight", f"--enrolment={name}.enrolment"]


class TestFlight(RemoteContract):
    remote, sites = Flight, 3

    @pytest.mark.parametrize(("cue", "cause"), [("nan", "NaN or infinite"), ("shape", "wrong shape")])
    def test_a_bad_reply_never_reaches_the_model(self, bench, launch, cue, cause):
        bench.cues.give("b", cue)
        try:
            message = launch("coordinate", *SOUND, "--out", f"{cue}.parquet").error(1)
        finally:
            bench.cues.withdraw("b")
        assert "Site b" in message and cause in message
        assert not (bench.folder / f"{cue}.parquet").exists()


class TestFlightAcrossHosts(AcrossHosts):
    """The sites' firewalls drop every inbound connection."""

    remote, sites = Flight, 3

    def test_a_site_trains_without_listening_on_any_port(self, bench, hosts):
        hosts.serve_all()
        assert (
            hosts.coordinator("coordinate", *SOUND).json["objective"] == bench.undisturbed.summary.objective
        )
        for name, host in hosts.network.sites.items():
            hosts.sites[name].says("which are not sent")
            assert hosts.sites[name].process.poll() is None
            assert host.run("ss --no-header --listening --tcp --udp") == ""
