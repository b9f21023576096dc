"""The examples of docs/flight.md."""

import shutil

import manual
from commands import FEDELM, QUICK, free_port, write_outcomes
from fedelm_cli.main import main
from fedelm_sites.hosting.config import SiteConfig
from fedelm_sites.hosting.policy import read_policy


def test_the_opening_commands_train_a_model(bench, monkeypatch, capsys):
    (*enrolments, coordinate), (preview, serve) = manual.opening("docs/flight.md")
    here, sites = ["--address", f"127.0.0.1:{free_port()}"], []
    monkeypatch.chdir(bench.folder)
    for seed, (enrol, name) in enumerate(enrolments):
        assert main([enrol, name]) == 0
        (own := bench.folder / name).mkdir()
        write_outcomes(own / "ward.csv", seed)
        shutil.move(f"{name}.enrolment", own / "lakeside.enrolment")
        sites.append(bench.start("env", "-C", own, FEDELM, *serve, *here, "--once"))
    run = bench.fedelm(*coordinate, *here, *QUICK)
    assert run.json["site_names"] == ["lakeside", "north", "west"]
    assert all(site.status == 0 and "which are not sent" in site.err for site in sites)
    monkeypatch.chdir("lakeside")
    assert main(preview) == 0 and "outcome" in "".join(capsys.readouterr())


def test_the_policy_shown_changes_no_default(tmp_path):
    (rules := tmp_path / "rules.toml").write_text(manual.blocks("docs/flight.md", "toml")[0])
    defaults = SiteConfig(name="a", data=tmp_path, served=True).defaults
    assert read_policy(rules, defaults) == defaults
