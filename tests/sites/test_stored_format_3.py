"""What version 0.2.0 stores, from generated rows. Never write these files again: users hold their like."""

import json
import pickle
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest

import fedelm
import fedelm_sites
from fedelm.errors import PolicyError
from fedelm.events import Tried, ignore
from fedelm.tables.readers.sources import open_source
from fedelm_sites.hosting.config import SiteConfig
from fedelm_sites.hosting.ledger import Ledger
from fedelm_sites.hosting.policy import Policy, read_policy
from fedelm_sites.hosting.state import sample_of, site_folder
from studies import Approved

STORED = Path(__file__).with_name("stored") / "format-3"
EXPECTED = json.loads((STORED / "expected.json").read_text())
FILES = ["north.csv", "south.csv"]
LATER = pd.read_csv(STORED / "later.csv")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(STORED, tmp_path / "stored"))
    return folder


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_a_model_predicts_as_it_did(name):
    scores = fedelm.load(STORED / f"{name}.parquet").decision_function(LATER[:8])
    np.testing.assert_allclose(scores, EXPECTED["models"][name], rtol=1e-6)


def test_a_pickled_estimator_predicts_as_it_did_and_goes_on_learning():
    estimator, X = pickle.loads((STORED / "regressor.pickle").read_bytes()), LATER[["a", "b", "ward"]]
    np.testing.assert_allclose(estimator.predict(X[:8]), EXPECTED["estimator"], rtol=1e-9)
    assert estimator.partial_fit(X, LATER["cost"]).model_.summary.rows.training == 2 * len(X)


def test_a_checkpoint_resumes_with_its_forest(stored):
    events = []
    model = fedelm_sites.train(
        FILES, out="run.parquet", resume=True, observer=events.append, **EXPECTED["options"]
    )
    assert not any(isinstance(event, Tried) for event in events)
    np.testing.assert_allclose(model.decision_function(LATER[:8]), EXPECTED["models"]["forest"], atol=0.05)


def test_a_stream_goes_on(stored, monkeypatch):
    monkeypatch.chdir("live")
    LATER.to_csv(FILES[1], mode="a", header=False, index=False)
    options = {"out": "model.parquet", "resume": True, "observer": ignore} | EXPECTED["stream"]
    with closing(fedelm_sites.follow(FILES, **options)) as models:
        summary = next(models).summary
    assert (summary.update.number, summary.rows.training) == (2, 256 + len(LATER))


def test_a_site_remembers_its_rows_and_its_studys_run(stored):
    folder = stored / "study"
    sample = sample_of(lambda: open_source(stored / "later.csv"))
    assert site_folder(folder / "state", "renamed", sample) == folder / "state" / "s0"
    tables = [pyarrow.csv.read_csv(name) for name in ("later.csv", *FILES)]
    approved = Approved(folder, (folder / "study.toml").read_text(), tables)
    assert approved.study.fingerprint == EXPECTED["fingerprint"]
    with pytest.raises(PolicyError, match="all been used"):
        approved.train()


def test_a_policy_keeps_its_rules_and_a_site_its_budget(stored):
    folder = stored / "budget"
    rules = read_policy(folder / "a.toml", Policy())
    assert (rules.total_epsilon, rules.allow_survival, rules.allow_sandwich) == (2, False, True)
    config = SiteConfig(name="a", data=stored / "later.csv", served=True)
    assert replace(config, memory=folder / "a").rules().total_epsilon == 2
    assert Ledger(folder / "a" / "budget.ledger", 2, 1e-6).balance().spent == EXPECTED["spent"]
