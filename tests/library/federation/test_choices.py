"""What growth leaves to validation: the columns of a wide table, the loss, and the papers' layer."""

from itertools import takewhile

import numpy as np
import pyarrow as pa
import pytest
from sklearn.linear_model import LassoCV, LogisticRegression
from sklearn.metrics import log_loss, r2_score

from fedelm.federation.coordinator.checkpoint import Checkpoint
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.training import fit
from fedelm.options import TrainingOptions
from fedelm.tables.options import ColumnOptions
from federations import dealt, engine_of


def table(X, y):
    return pa.table({f"x{at}": column for at, column in enumerate(X.T)} | {"y": y})


def trained(X, y, path=None, resume=False, **options):
    settings = ColumnOptions(target=("y",)), TrainingOptions(holdout=0, **options)
    checkpoint = Checkpoint(*settings, path, resume=resume)
    return fit(Federation(engine_of(dealt(table(X, y), 2))), *settings, checkpoint=checkpoint)


@pytest.mark.parametrize("neurons", [1000, 60], ids=["all columns fit in the layer", "they are screened"])
def test_a_few_useful_columns_are_found_as_a_lasso_finds_them(neurons):
    random = np.random.default_rng(1)
    X = random.normal(size=(600, 150)).round(3)
    y = X[:, [3, 80, 149]] @ [1, -1, 1] + 0.6 * random.normal(size=600)
    model, lasso = trained(X[:100], y[:100], neurons=neurons), LassoCV().fit(X[:100], y[:100])
    score = r2_score(y[100:], model.predict(table(X, y)[100:]))
    assert score > lasso.score(X[100:], y[100:]) - 0.03 > 0.7


def test_ordered_classes_get_the_softmax_unless_a_loss_is_named_and_keep_it_when_resumed(tmp_path):
    random = np.random.default_rng(2)
    X = random.normal(size=(1300, 3)).round(3)
    y = np.array(list("abcde"))[
        np.digitize(X @ [1, -1, 0.5] + 0.2 * random.normal(size=1300), [-1.3, -0.4, 0.4, 1.3])
    ]
    model, new = trained(X[:300], y[:300], tmp_path / "run", neurons=30), table(X, y)[300:]
    peer = LogisticRegression(C=100, max_iter=500).fit(X[:300], y[:300])
    assert model.summary.options.loss == "logistic"
    assert log_loss(y[300:], model.predict_proba(new)) < 1.1 * log_loss(y[300:], peer.predict_proba(X[300:]))
    resumed = trained(X[:300], y[:300], tmp_path / "run", resume=True, neurons=30)
    assert resumed.predict_proba(new) == pytest.approx(model.predict_proba(new))
    assert trained(X[:300], y[:300], neurons=30, loss="squared").summary.options.loss == "squared"


def test_the_papers_layer_replaces_the_columns_only_where_it_validates_better():
    random = np.random.default_rng(3)
    X, noise = random.uniform(-1, 1, (90, 2)).round(3), 0.05 * random.normal(size=90)
    assert trained(X, X @ [1, 2] + noise).layer.rules
    assert not trained(X, np.sin(4 * (X[:, 0] + X[:, 1])) + noise).layer.rules


@pytest.mark.parametrize("seed", range(3))
def test_a_bend_is_learnt_though_no_column_has_a_linear_effect(seed):
    random = np.random.default_rng(seed)
    X = random.uniform(-1, 1, (450, 2)).round(3)
    y = np.abs(X[:, 0]) + 0.05 * random.normal(size=450)
    assert r2_score(y[150:], trained(X[:150], y[:150]).predict(table(X, y)[150:])) > 0.8


def test_wild_cells_do_not_make_their_columns_relevant():
    random = np.random.default_rng(4)
    y = np.arange(460) % 2
    X = (random.normal(size=(460, 80)) + 2 * y[:, None] * (np.arange(80) < 5)).round(3)
    X[np.arange(10), 70 + np.arange(10)] = 300
    y = np.array(["no", "yes"])[y]
    model = trained(X[:60], y[:60], neurons=20)
    assert np.mean(model.predict(table(X, y)[60:]) == y[60:]) > 0.93


def test_a_signal_in_more_columns_than_rows_is_not_left_to_a_few_of_them():
    random = np.random.default_rng(5)
    y = np.arange(440) % 2
    X = (
        random.normal(size=(440, 200)) + 3 * y[:, None] * random.uniform(0.3, 1, 200) * (np.arange(200) < 100)
    ).round(3)
    y = np.array(["no", "yes"])[y]
    model = trained(X[:40], y[:40], neurons=220)
    assert np.mean(model.predict(table(X, y)[40:]) == y[40:]) > 0.98
    candidates = model.summary.candidates
    assert not any(each.lambda1 for each in takewhile(lambda each: each.neurons <= 200, candidates))
