"""A study, a site's memory, a policy of version 2 and a log with its head. Never write them again."""

import shutil
from pathlib import Path

import pyarrow.csv
import pytest

import fedelm_sites
from fedelm.errors import PolicyError
from fedelm_sites.hosting.ledger import Statement
from fedelm_sites.hosting.policy import Policy, read_policy
from fedelm_sites.hosting.study import read_study
from private_runs import patients
from studies import Approved

STORED = Path(__file__).with_name("stored")


def test_a_policy_sets_the_same_rules():
    assert read_policy(STORED / "policy-2.toml", Policy()) == Policy(
        min_rows=20,
        allow_growth=False,
        allow_renewal=False,
        allow_adjustment=False,
        allow_survival=False,
        allow_sandwich=False,
        allow_review=False,
        allow_units=False,
        allow_where=True,
        allow_by_site=True,
        allow_differences=True,
        total_epsilon=3,
        total_delta=1e-7,
        honest_sites=2,
        unit=("patient",),
        ledger=str(STORED / "ward.ledger"),
    )


def test_a_study_keeps_its_fingerprint_and_its_terms():
    """Another fingerprint would give the study all its runs again."""
    study = read_study(STORED / "study-1" / "study.toml")
    assert study.fingerprint == "57fdbc04dbbf40f2"
    assert (study.terms.analyses, study.terms.runs, study.terms.until.year) == (
        ("train", "evaluate"),
        2,
        2999,
    )
    assert study.policy(None, Policy()).min_rows == 12


def test_a_site_still_remembers_its_run_its_partners_and_its_rows(tmp_path):
    folder = shutil.copytree(STORED / "study-1", tmp_path / "site")
    text, own = (folder / "study.toml").read_text(), pyarrow.csv.read_csv(folder / "s0.csv")
    others = [patients(30, seed).select(own.column_names) for seed in (1, 2, 3)]
    swapped = pyarrow.concat_tables([own[1:], others[2][:1]])
    with pytest.raises(PolicyError, match="rows may differ"):
        Approved(folder, text, [swapped, *others[:2]]).train()
    with pytest.raises(PolicyError, match="all been used"):
        Approved(folder, text, [own, *others[:2]]).train()
    with pytest.raises(PolicyError, match="only by 's3'"):
        Approved(folder, text.replace('"s2"', '"s2", "s3"'), [own, *others]).train()
    assert Approved(folder, text.replace("runs = 2", ""), [own, *others[:2]]).train().summary.converged


def test_a_log_gives_its_budget_and_its_head_shows_a_lost_end(tmp_path):
    log = shutil.copytree(STORED / "audit-2", tmp_path / "log") / "budget.jsonl"
    book = fedelm_sites.audit(log)
    assert not (book.problems or book.notes)
    assert book.runs[0].budget == Statement(2, 1e-6, pytest.approx(0.27, abs=0.01), pytest.approx(1.68))
    log.write_bytes(b"".join(log.read_bytes().splitlines(keepends=True)[:-1]))
    assert "The end is missing" in fedelm_sites.audit(log).problems[0]
