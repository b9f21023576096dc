"""A study that sets a privacy budget, and the audit log's account of it."""

import json
import re
from pathlib import Path

import pyarrow.csv
import pytest

import fedelm_sites
from commands import NAMES, Workbench, free_port
from fedelm.errors import InputError
from fedelm_cli.main import main
from fedelm_sites.hosting.policy import Policy
from fedelm_sites.hosting.study import read_study
from manual import blocks
from private_runs import dictionary, patients

(STUDY,) = blocks("docs/site.md", "toml")


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("columns.json").write_text(json.dumps(dictionary("age", "ward", "ill")))


def study_of(text):
    Path("study.toml").write_text(text)
    return read_study(Path("study.toml"))


def test_over_flight_a_study_spends_its_budget_and_the_log_shows_the_rest(tmp_path, capsys):
    study_of(re.sub(r"site = .*", 'site = ["a", "b", "c"]', STUDY))
    where = ["--engine=flight", f"--address=127.0.0.1:{free_port()}"]
    authority = fedelm_sites.Authority("fedelm-authority", create=True)

    def coordinator(command, *flags):
        return main([command, "--config=study.toml", *where, *flags]), capsys.readouterr().err

    with Workbench(tmp_path) as bench:
        for seed, name in enumerate(NAMES):
            pyarrow.csv.write_csv(patients(40, seed), f"{name}.csv")
            authority.enrol(name, f"{name}.enrolment")
            own = [f"--enrolment={name}.enrolment", f"--audit={name}.jsonl", "--study=study.toml"]
            bench.fedelm("serve-site", f"{name}.csv", *where, *own)
        assert "`epsilon = 1`, and this run has 1.5" in coordinator("coordinate", "--epsilon=1.5")[1]
        for command in ["coordinate"], ["describe"], ["evaluate", "model.parquet"]:
            status, shown = coordinator(*command)
            assert status == 0, shown
        assert "`total_epsilon` refuses: 82%" in coordinator("describe")[1]
        assert coordinator("describe", "--epsilon=0.5")[0] == 0
    book = fedelm_sites.audit("a.jsonl")
    assert [round(run.budget.share_spent, 1) for run in book.runs] == [0, 0.3, 0.5, 0.8, 0.8, 0.9]
    assert main(["audit", "a.jsonl"]) == 0
    told = " ".join(capsys.readouterr().out.split())
    assert re.search(r"At site a, as of .* the rest pays for one run at epsilon 0\.6", told)
    assert main(["serve-site", "a.csv", "--engine=flight", "--study=study.toml", "--dry-run"]) == 0
    listed = set(re.findall(r"^  ([A-Z]\w+): ", "".join(capsys.readouterr()), re.MULTILINE))
    assert listed == {kind for run in book.runs for kind in run.replies}


def test_a_private_study_always_has_a_budget_and_never_widens_the_sites_own():
    own = Path("own.toml")
    own.write_text('total_epsilon = 1.5\nunit = ["patient"]')
    rules = study_of(STUDY + "honest_sites = 2\ntotal_delta = 1e-3").policy(own, Policy())
    assert (rules.total_epsilon, rules.total_delta, rules.honest_sites) == (1.5, 1e-6, 1)
    assert rules.unit == ("patient",)
    assert study_of(STUDY.split("[study]")[0]).policy(None, Policy()).total_epsilon == 1
    assert not study_of('target = "ill"').policy(None, Policy()).allow_private


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (STUDY + 'ledger = "fresh"', "name its ledger"),
        ("holdout = 0.2\n" + STUDY, "holdout cannot go with"),
        (STUDY.replace("\nepsilon = 1", ""), "needs a line like epsilon"),
        (STUDY.replace('"describe"', '"explain"'), "can be private"),
        (STUDY.replace('dictionary = "columns.json"', ""), "dictionary"),
    ],
    ids=range(5),
)
def test_a_study_that_cannot_be_private_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        study_of(text)
