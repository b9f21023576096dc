"""Logistic and Poisson losses against CVXPY, and the probabilities and intervals that they give."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

import fedelm
import oracle
from fedelm.events import Notice
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.training import fit
from fedelm.layers.hidden import with_intercept
from fedelm.tables.parsing import parse
from fedelm.tables.readers.sources import open_source
from federations import blobs, curves, dealt, engine_of, evaluate, settings, table_of, train

KINDS = {"binary": 1, "labels": 2, "softmax": 3, "poisson": 2}
PENALTIES = [
    (0.0, 0.5, (2, 1)),
    (0.4, 0.1, (2, 1)),
    (0.6, 0.0, (2, 1)),
    (0.3, 0.1, (1, 1)),
    (0.5, 0.1, (3, 2)),
]


def problem(kind, seed, rows=60, neurons=8):
    H, S = oracle.elm_problem(rows, neurons, KINDS[kind], seed)
    random = np.random.default_rng(seed)
    if kind == "poisson":
        return H, random.poisson(np.exp(S.clip(-2, 2) + 1)).astype(float)
    noisy = 2 * S + random.gumbel(size=S.shape)
    return H, np.where(
        noisy == noisy.max(axis=1, keepdims=True) if kind == "softmax" else noisy > 0.5, 1.0, -1.0
    )


def least(kind, H, T, C, lambda1, lambda2, norm, free=0, offsets=0.0):
    """CVXPY's optimum, and a function that gives the objective at any weights."""
    B = cp.Variable((H.shape[1], T.shape[1]))
    S = H @ B + offsets
    if kind == "poisson":
        loss = cp.sum(cp.exp(S) - cp.multiply(T, S))
    elif kind == "softmax":
        loss = cp.sum(cp.log_sum_exp(S, axis=1)) - cp.sum(cp.multiply((T > 0) * 1.0, S))
    else:
        loss = cp.sum(cp.logistic(-cp.multiply(T, S)))
    objective = (
        C * loss + lambda1 * oracle.mixed_norm(B[free:], *norm) + lambda2 / 2 * cp.sum_squares(B[free:])
    )
    cp.Problem(cp.Minimize(objective)).solve(solver=cp.CLARABEL)

    def at(weights):
        B.value = weights
        return objective.value

    return at(B.value), at


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(len(PENALTIES)))
def test_solve_agrees_with_cvxpy_and_no_gap_understates(kind, seed):
    (H, T), (lambda1, lambda2, norm), C = problem(kind, seed), PENALTIES[seed], 2.0 ** (seed - 2)
    loss = "poisson" if kind == "poisson" else "logistic"
    solution = fedelm.solve(H, T, loss=loss, C=C, lambda1=lambda1, lambda2=lambda2, norm=norm)
    optimum, at = least(kind, H, T, C, lambda1, lambda2, norm)
    assert solution.converged and solution.objective == pytest.approx(at(solution.weights), rel=1e-10)
    assert solution.objective == pytest.approx(optimum, rel=1e-5)
    for objective, gap in zip(solution.objectives, solution.gaps, strict=True):
        assert gap == 1 or objective - optimum <= gap * abs(objective)


@pytest.mark.parametrize("curvature", ["moments", "gram", "none"])
@pytest.mark.parametrize("kind", KINDS)
def test_sorted_sites_reach_the_pooled_optimum_with_a_free_intercept(kind, curvature):
    X, T = problem(kind, 7, rows=120, neurons=3)
    days = np.random.default_rng(0).uniform(0.5, 2, len(X))
    targets = (
        {"y": T.argmax(axis=1)} if kind == "softmax" else {f"y{k}": t.clip(0) for k, t in enumerate(T.T)}
    )
    table = table_of(X, days=days, **targets)
    loss = {"loss": "poisson", "exposure": "days"} if kind == "poisson" else {"loss": "logistic"}
    sites = dealt(table, 3, by=next(iter(targets)))
    model = train(sites, list(targets), neurons=10, lambda1=0.0, curvature=curvature, calibrate=False, **loss)
    sparse = train(
        sites, list(targets), neurons=10, lambda1=0.3, curvature=curvature, calibrate=False, **loss
    )
    (rows,) = parse(open_source(table), model.schema)
    H = with_intercept(model.layer(model.encoding.features(rows)), True)
    for fitted in model, sparse:
        summary = fitted.summary
        offsets = np.log(days)[:, None] if kind == "poisson" else 0.0
        optimum, at = least(kind, H, T, 1.0, summary.lambda1, 0.1, (2, 1), 1, offsets)
        assert (
            summary.converged and -1e-7 <= (summary.objective - optimum) / abs(optimum) <= summary.gap + 1e-7
        )
    assert at(np.vstack([model.intercept, model.weights])) > optimum


def test_many_classes_are_certified_without_their_joint_curvature(monkeypatch):
    exact = train(dealt(blobs(), 2), loss="logistic", neurons=12).summary
    monkeypatch.setattr("fedelm.optim.rounds.LARGEST_BLOCK", 0)
    apart = train(dealt(blobs(), 2), loss="logistic", neurons=12).summary
    assert apart.converged and apart.objective == pytest.approx(exact.objective, rel=2e-4)


def rare(rows, seed, level=-4.4):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 6))
    return X, (random.random(rows) < 1 / (1 + np.exp(-level - X @ np.linspace(-0.6, 0.6, 6)))).astype(int)


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 1, 1: 30}])
def test_a_rare_outcome_gets_its_real_risk_whatever_the_class_weights(class_weight):
    (X, y), (X_new, y_new) = rare(6000, 0), rare(20_000, 1)
    classifier = fedelm.ELMClassifier(class_weight=class_weight, neurons=60).fit(X, y)
    risks, peer = (
        classifier.predict_proba(X_new)[:, 1],
        LogisticRegression().fit(X, y).predict_proba(X_new)[:, 1],
    )
    assert classifier.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), rel=0.01)
    assert log_loss(y_new, risks) < 1.02 * log_loss(y_new, peer)
    assert (classifier.predict(X_new).mean() > 0.1) == (class_weight is not None)


@pytest.mark.parametrize("spread", [1e-9, 1e-4, 1.0, 1e5])
def test_auc_is_exact_at_any_spread_of_scores(spread):
    X, y = rare(1500, 0, level=-1)
    table = table_of(X.round(1), y=y)
    model = train([table], neurons=5, calibrate=False)
    model = replace(model, weights=spread * model.weights, intercept=model.intercept * 0 - 0.9)
    found = evaluate(Federation(engine_of(dealt(table, 3, by="y"))), model).auc
    assert found == pytest.approx(roc_auc_score(y, model.decision_function(table)), abs=1e-3)


def counts(rows, seed):
    random = np.random.default_rng(seed)
    X, days = random.normal(size=(rows, 2)), random.uniform(0.5, 3, rows)
    return table_of(X, days=days, y=random.poisson(days * np.exp(1 + 0.7 * X[:, 0])))


@pytest.mark.parametrize(
    ("draw", "options"),
    [
        (counts, {"loss": "poisson", "exposure": "days", "layer": "grown", "neurons": 40}),
        (counts, {"loss": "poisson", "exposure": "days", "layer": "linear"}),
        (curves, {"neurons": 60, "ignore": ("z",)}),
        (curves, {"neurons": 20, "ignore": ("z",), "loss": "l21", "tol": 0.01}),
    ],
)
def test_intervals_cover_what_they_claim(draw, options):
    model, new = train(dealt(draw(2800, 0), 2), **options), draw(8000, 1)
    for level in 0.5, 0.9:
        low, high = model.predict_interval(new, level)
        assert np.mean((low <= new["y"].to_numpy()) & (new["y"].to_numpy() <= high)) == pytest.approx(
            level, abs=0.035
        )
    assert draw is curves or low.min() >= 0


def test_a_useless_and_an_overconfident_model_say_so():
    random = np.random.default_rng(0)
    noise = table_of(random.normal(size=(300, 4)), y=random.integers(2, size=300))
    assert "no better than a constant" in train([noise], layer="grown", loss="auto").summary.warnings[0]
    handful = table_of(np.arange(12.0)[:, None], y=np.arange(12) // 6)
    assert "handful of rows" in train([handful], layer="grown").summary.warnings[-1]
    assert train([blobs()], layer="grown", neurons=30).summary.warnings == ()


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (curves(30), {"loss": "poisson"}, "count cannot be negative"),
        (curves(30), {"loss": "logistic"}, "is for classification or multilabel"),
        (counts(30, 0), {"exposure": "days"}, "add loss='poisson'"),
        (counts(30, 0), {"loss": "poisson", "exposure": "day"}, "Did you mean 'days'"),
        (counts(30, 0), {"loss": "poisson", "exposure": "x0"}, "missing, zero or negative"),
    ],
)
def test_bad_input_names_its_cause(table, options, cause):
    with pytest.raises(fedelm.InputError, match=cause):
        train([table], **options)


def test_counts_taken_for_classes_get_a_notice():
    heard = []
    fit(Federation(engine_of([blobs(classes=6)])), *settings(calibrate=False), observer=heard.append)
    (text,) = (event.text for event in heard if isinstance(event, Notice))
    assert "--task regression" in text and "--loss poisson" in text


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_a_stream_stays_close_to_the_fit_on_all_rows(loss):
    X, y = rare(1200, 0, level=-0.5)
    kind = fedelm.ELMClassifier if loss == "logistic" else fedelm.ELMRegressor
    stream, batch = kind(layer="linear", loss=loss), kind(layer="linear", loss=loss).fit(X, y)
    for rows in np.split(np.arange(1200), 4):
        stream.partial_fit(X[rows], y[rows])
    for ours, theirs in zip(
        stream.model_.summary.coefficients, batch.model_.summary.coefficients, strict=True
    ):
        assert abs(ours.estimate - theirs.estimate) < 0.3 * theirs.se and ours.se == pytest.approx(
            theirs.se, rel=0.05
        )


def test_a_logistic_stream_takes_a_late_class():
    table = blobs(600).to_pandas()
    y, early = table.pop("y").to_numpy(), np.arange(600) < 300
    first = early & (y < 2)
    classifier = (
        fedelm.ELMClassifier(neurons=30).fit(table[first], y[first]).partial_fit(table[~early], y[~early])
    )
    assert classifier.score(table[early], y[early]) > 0.97 * LogisticRegression().fit(table, y).score(
        table[early], y[early]
    )
