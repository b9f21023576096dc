"""Sites and coordinators that join a running Ray cluster, rightly and wrongly."""

import shlex
import shutil
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import manual
from certificates import tls_folder
from commands import QUICK, SECRET, SOUND, free_port, write_outcomes
from fedelm_sites.engines.ray.__main__ import command_line
from ray_clusters import StandingCluster
from streams import GRANTED, NO_CUES, append, line


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with StandingCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def join(bench, cluster):
    def command(name, *arguments, **environment):
        return bench.fedelm(name, "--address", cluster.address, *cluster.flags, *arguments, **environment)

    return command


def test_the_manuals_example_runs_and_a_namesake_by_the_printed_line_is_turned_away(bench):
    (coordinate,), (north, south, _) = manual.opening("docs/deployment.md")
    here = ["--address", f"localhost:{free_port()}"]
    for seed, site in enumerate([north, south]):
        write_outcomes(bench.folder / site[1], seed)
    run = bench.fedelm(*coordinate, *here, "--sites=2", *QUICK)
    run.says("Waiting for the sites")
    token = bench.folder / ".fedelm" / "token"
    assert token.stat().st_mode & 0o077 == 0 and token.read_text().strip() not in run.err
    shutil.copy(token, bench.folder)
    first = bench.fedelm(*north, *here, "--once", "--policy", bench.of_two)
    run.says("Site north has arrived (1 of 2)")

    line = shlex.split(next(line for line in run.err.splitlines() if "fedelm serve-site" in line))
    namesake = bench.fedelm(*(north[1] if word == "DATA" else word for word in line[1:]))
    assert "already called north" in namesake.error(2)
    second = bench.fedelm(*south, *here, "--once", "--policy", bench.of_two)
    assert run.json["site_names"] == ["north", "south"] and "A second site called north" in run.err
    assert (first.status, second.status) == (0, 0)
    assert not (run.processes() or first.processes() or second.processes())
    assert list((bench.folder / "fedelm-models").iterdir())


def test_a_wrong_token_is_named(bench, cluster):
    site = bench.fedelm("serve-site", bench.files[0], "--address", cluster.address, FEDELM_TOKEN="guess")
    assert "refused this token" in site.error(2)


def test_another_ray_version_is_named(bench, join):
    assert "this host Ray 2.0.0" in join("serve-site", bench.files[0], OTHER_RAY="2.0.0").error(2)


def test_tls_on_one_side_only_is_named(bench, join):
    site = join("serve-site", bench.files[0], "--tls", tls_folder(bench.folder / "tls"))
    assert "does not use TLS" in site.error(2)


def stops(site, number):
    assert len(site.processes()) > 1
    site.process.send_signal(number)
    return site.status == 128 + number and not site.processes()


def test_another_protocol_is_named_and_ctrl_c_ends_a_site(bench, join):
    site = join("serve-site", bench.files[1], OTHER_PROTOCOL=1)
    assert "Site b: It speaks protocol" in join("coordinate", "--sites=1", *SOUND).error(1)
    assert stops(site, signal.SIGINT)


def test_a_stream_takes_a_newcomer_and_goes_on_without_a_site_that_has_stopped(bench, join):
    (bench.folder / "rules.toml").write_text(f"{GRANTED}\nmin_sites = 1\nrequire_masking = false")
    for seed, name in enumerate("pq"):
        append(bench.folder / f"{name}.csv", line(20, seed))
    first = join("serve-site", "p.csv", "--follow", "--policy=rules.toml", **NO_CUES)
    quick = ["--target=y", "--layer=linear", "--C=1", "--no-calibrate"]
    run = join("coordinate", *quick, "--follow", "--sites=1", "--min-sites=1", "--wait=0")
    run.prints("Wrote model.parquet")
    second = join("serve-site", "q.csv", "--follow", "--policy=rules.toml", **NO_CUES)
    assert "Now 40 training rows" in run.prints("Joined: q")
    assert stops(first, signal.SIGTERM)
    append(bench.folder / "q.csv", line(10, 2))
    assert "Now 30 training rows" in run.prints("Left: p")
    assert stops(run, signal.SIGTERM) and stops(second, signal.SIGTERM)


def test_each_labelled_node_reads_its_own_path(bench, cluster, join):
    """Node a is started as `ray up` starts it, and outlives its command."""
    launcher = "-m", "fedelm_sites.engines.ray", "start", "--address", cluster.address, "--name=a"
    first = bench.start(sys.executable, *launcher, FEDELM_TOKEN=cluster.token.read_text())
    with ExitStack() as stack, cluster.labelled_node("b") as node:
        stack.callback(first.signal_all, signal.SIGTERM)
        assert first.status == 0, first.err
        flags = ["--node-data", bench.folder / "{site}", "--sites=2", *SOUND]
        assert join("coordinate", *flags).json["site_names"] == ["a", "b"]
        failed = join("coordinate", *(flag for flag in flags if flag != "--ignore=note"))
        assert "note" in failed.error(2) and SECRET not in failed.err
        assert SECRET in (node.home / ".fedelm" / "site.log").read_text()


def test_a_terminated_site_leaves_and_a_coordinator_stops_when_the_head_does(bench):
    with StandingCluster(bench.folder) as cluster:
        flags = ["--address", cluster.address, *cluster.flags]
        run = bench.fedelm("coordinate", *flags, "--sites=2", *SOUND)
        site = bench.fedelm("serve-site", bench.files[0], *flags)
        run.says("Site a has arrived")
        assert stops(site, signal.SIGTERM)
    assert "Ray" in run.error(1)


def test_the_cluster_file_follows_rays_schema_and_starts_fedelms_launcher(bench):
    """`scripts/launch.py` runs it for real."""
    check = (
        "import json, sys, yaml\n"
        "from ray.autoscaler._private.util import prepare_config, validate_config\n"
        "config = prepare_config(yaml.safe_load(open(sys.argv[1])))\n"
        "validate_config(config)\n"
        "print(json.dumps(config))"
    )
    file = Path(__file__).parents[2] / "scripts" / "ray-cluster.yaml"
    config = bench.start(sys.executable, "-c", check, file).json
    assert config["max_workers"] == len(config["provider"]["worker_ips"])
    assert config["auth"]["ssh_private_key"] and config["auth_mode"] == "disabled"

    def arguments(kind):
        (command,) = config[f"{kind}_start_ray_commands"]
        words = command.replace("$(hostname -s)", "north").partition(" -m fedelm_sites.engines.ray ")[2]
        return command_line().parse_args(shlex.split(words))

    assert arguments("head").autoscaling_config
    assert (arguments("worker").name, arguments("worker").address) == ("north", "$RAY_HEAD_IP:6379")
