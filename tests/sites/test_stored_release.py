"""All that commit fc452a3 stored, from generated rows. Never write these files again: users hold their like.

`expected.json` has what that release gave. `numbers`, `ridge` and the study set a number of the problem and
name no layer, which there meant the random layer and squared loss.
"""

import json
import pickle
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
from sklearn.base import clone

import fedelm
import fedelm_sites
from fedelm.errors import PolicyError
from fedelm.events import ignore
from fedelm_sites.hosting.ledger import Ledger
from studies import Approved

STORED = Path(__file__).with_name("stored") / "fc452a3"
EXPECTED = json.loads((STORED / "expected.json").read_text())
FILES = ["north.csv", "south.csv"]
LATER = pd.read_csv(STORED / "later.csv")
X = LATER[["a", "b", "ward"]]


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(STORED, tmp_path / "stored"))
    return folder


def unpickled(name):
    return pickle.loads((STORED / f"{name}.pickle").read_bytes())


def kind(model):
    return [model.summary.options.layer, model.summary.options.loss]


def scores(model, target, rows=X[:8]):
    return model.predict_proba(rows) if target == "ill" else model.predict(rows)


def has_learnt(model, target):
    predicted = scores(model, target, X)
    return np.corrcoef(predicted[:, 1] if target == "ill" else predicted, LATER[target])[0, 1] > 0.5


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_a_model_predicts_as_it_did_and_is_saved_whole(name, tmp_path):
    expected, model = EXPECTED["models"][name], fedelm.load(STORED / f"{name}.parquet")
    model.save(tmp_path / "again.parquet")
    again = fedelm.load(tmp_path / "again.parquet")
    assert (kind(model), again.summary) == (expected["kind"], model.summary)
    for each in model, again:
        np.testing.assert_allclose(scores(each, expected["target"]), expected["scores"], rtol=1e-9)


def test_a_model_keeps_its_findings_in_a_file_and_in_a_pickle():
    model, pickled = fedelm.load(STORED / "reported.parquet"), unpickled("model")
    assert model.summary.findings and model.summary.holdout and pickled.summary == model.summary
    np.testing.assert_array_equal(pickled.predict_proba(X), model.predict_proba(X))
    assert fedelm.load(STORED / "odds.parquet").summary.coefficients


@pytest.mark.parametrize("name", EXPECTED["estimators"])
def test_a_pickled_estimator_predicts_as_it_did_and_goes_on_learning(name):
    expected = EXPECTED["estimators"][name]
    target, estimator = expected["target"], pickle.loads(pickle.dumps(unpickled(name)))
    np.testing.assert_allclose(scores(estimator, target), expected["scores"], rtol=1e-9)
    model = estimator.partial_fit(X, LATER[target]).model_
    assert (kind(model), model.summary.rows.training) == (expected["kind"], 2 * len(X))
    assert has_learnt(estimator, target)


@pytest.mark.parametrize("name", ["numbers", "ridge", "squared", "unfitted"])
def test_a_pickled_estimators_parameters_keep_their_meaning(name):
    target = EXPECTED["estimators"].get(name, {"target": "ill"})["target"]
    assert kind(clone(unpickled(name)).fit(X, LATER[target]).model_) == ["random", "squared"]


def upgraded(expected):
    """The options of a stored run, after the changelog's upgrade step."""
    random = expected["kind"][0] == "random"
    return expected["options"] | ({"layer": "random", "loss": "squared"} if random else {})


@pytest.mark.parametrize("name", EXPECTED["checkpoints"])
def test_a_checkpoint_resumes(stored, name):
    expected = EXPECTED["checkpoints"][name]
    model = fedelm_sites.train(FILES, out=f"{name}.parquet", resume=True, **upgraded(expected))
    assert kind(model) == expected["kind"] and model.summary.converged
    assert has_learnt(model, expected["options"]["target"])


@pytest.mark.parametrize("name", EXPECTED["streams"])
def test_a_stream_goes_on_with_its_rows_and_the_row_that_it_set_aside(stored, name, monkeypatch):
    monkeypatch.chdir(name)
    expected = EXPECTED["streams"][name]
    LATER.to_csv(FILES[1], mode="a", header=False, index=False)
    stream = fedelm_sites.follow(
        FILES, out="model.parquet", resume=True, observer=ignore, **upgraded(expected)
    )
    with closing(stream) as models:
        model = next(models)
    rows, listed = model.summary.rows, Path("model.parquet.sites/north/set-aside.jsonl").read_text()
    assert (kind(model), model.summary.update.number) == (expected["kind"], 2)
    assert rows.training + rows.holdout == expected["rows"] + len(LATER)
    assert [json.loads(line)["row"]["a"] for line in listed.splitlines()] == ["word"]


def test_a_study_keeps_its_meaning_and_its_site_remembers_the_run(stored):
    folder, expected = stored / "study", EXPECTED["study"]
    book = fedelm_sites.audit(folder / "s0.jsonl")
    assert (len(book.runs), book.problems) == (1, ())
    tables = [pyarrow.csv.read_csv(name) for name in (*FILES, "later.csv")]
    approved = Approved(folder, (folder / "study.toml").read_text(), tables)
    assert approved.study.fingerprint == expected["fingerprint"]
    assert [approved.study.training.layer, approved.study.training.loss] == expected["kind"]
    with pytest.raises(PolicyError, match="all been used"):
        approved.train()


def test_a_ledger_keeps_what_was_spent(stored):
    assert Ledger(stored / "budget" / "a.csv.ledger", 2, 1e-6).balance().spent == EXPECTED["spent"]
