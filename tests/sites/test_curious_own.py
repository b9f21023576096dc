"""A site's own model, and the scores beside it, are looked through for single people."""

import numpy as np
import pyarrow as pa
import pytest

import fedelm_sites
from federations import table_of, train
from hosted import Heard


def patients(seed, slope=0.0, wards=("east", "west"), **first):
    """Given values for the first row."""
    random = np.random.default_rng(seed)
    x, noise = random.normal(size=(2, 200))
    columns = {
        "x": x,
        "dose": np.zeros(200),
        "ward": np.resize(wards, 200),
        "y": (1 + slope) * x + 0.3 * noise,
    }
    columns["dose"][: 50 * (not slope)] = random.random(50 * (not slope))
    return pa.table({name: [first.get(name, own[0]), *own[1:]] for name, own in columns.items()})


@pytest.mark.parametrize("odd", [{"ward": "icu"}, {"dose": 0.77}], ids=["level", "exception"])
def test_an_own_model_learns_nothing_of_a_value_that_one_person_has(odd):
    """Or its prediction for that value, less the shared model's, would be that person's residual."""
    shared = train([patients(0, wards=("east", "west", "icu"))], layer="linear")
    table, usual = patients(1, 1.0, y=4.0, **odd), patients(1, 1.0)[:1]
    own = fedelm_sites.adapt(shared, table, observer=print)
    corrections = [own.predict(rows) - shared.predict(rows) for rows in (table[:1], usual)]
    assert own.summary.origin and corrections[0] == pytest.approx(corrections[1], abs=0.15)


def test_an_own_model_has_no_slope_from_the_one_person_who_is_ill():
    X = np.random.default_rng(0).normal(size=(400, 3))
    shared = train([table_of(X, y=1 * (X[:, 0] + X[::-1, 0] > 0))], layer="linear")
    X[:3, 2] += 5
    own = fedelm_sites.adapt(shared, table_of(X, y=1 * (np.arange(400) < 3)), observer=print)
    assert own.summary.origin and np.array_equal(own.weights, shared.weights)


def test_the_three_scores_need_five_people_and_never_differ_by_a_few(tmp_path):
    def said(rows, holdout):
        X, heard = np.random.default_rng(3).normal(size=(rows, 2)), Heard()
        table = table_of(X, y=1 * (X[:, 0] + 0.3 * X[::-1, 1] > 0.15))
        fedelm_sites.adapt(shared, table, holdout=holdout, observer=heard)
        return {line[:19].strip(): line[19:].split() for line in heard.text.splitlines()}

    X = np.random.default_rng(0).normal(size=(400, 2))
    shared = train([table_of(X, y=1 * (X[:, 0] + X[::-1, 0] > 0))], layer="linear")
    assert "log loss" not in said(30, 0.1)
    scores = said(200, 0.2)
    assert len({*scores["log loss"]}) == 3 and scores["accuracy"][::2] == ["alike"] * 2
