"""What private runs give: models, tables and scores, against the truth that made the rows."""

from functools import cache

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import logit
from sklearn.metrics import brier_score_loss, log_loss, r2_score, recall_score, roc_auc_score

import fedelm
from fedelm.errors import InputError
from fedelm.events import ignore
from fedelm.federation.coordinator.private import cohort, scores
from fedelm.tables.dictionary import read_dictionary
from fedelm.tables.options import ColumnOptions
from fedelm.tables.private.declared import declared_schema
from federations import dealt, engine_of
from private_runs import patients, risk, schema_of, spender_of, train

ROWS, UNSEEN = patients(6000), patients(3000, seed=1)


@pytest.fixture(autouse=True)
def seeded_noise(monkeypatch):
    """The real sampler has no seed, and `test_guarantee` tests it. These tests should not fail by chance."""
    random = np.random.default_rng(0)
    monkeypatch.setattr("fedelm.federation.inline.cores", lambda: 1)
    monkeypatch.setattr(
        "fedelm.federation.site.private.mechanism.gaussian",
        lambda scale: lambda sums: np.rint(random.normal(sums, scale)),
    )


@cache
def model_of(*targets):
    return train(engine_of(dealt(ROWS, 2, by=targets[0])), schema_of(targets), honest_sites=2)


def test_two_classes_get_their_true_risks_and_the_file_states_the_guarantee(tmp_path):
    model_of("ill").save(tmp_path / "model.parquet")
    model = fedelm.load(tmp_path / "model.parquet")
    risks, summary = model.predict_proba(UNSEEN)[:, 1], model.summary
    assert np.abs(risks - risk(UNSEEN)).mean() < 0.035
    assert np.polyfit(logit(risks), logit(risk(UNSEEN)), 1)[0] == pytest.approx(1, abs=0.2)
    assert (summary.privacy.epsilon, summary.privacy.delta, summary.privacy.honest_sites) == (1, 1e-6, 2)
    assert summary.rounds <= 40 and not summary.warnings and not summary.seconds
    assert summary.rows.training == pytest.approx(len(ROWS), abs=150)


def test_several_classes_and_labels_get_their_true_probabilities():
    odds = np.exp(np.outer(UNSEEN["age"].to_numpy() - 55, [-0.1, 0, 0.1]))
    assert np.abs(model_of("grade").predict_proba(UNSEEN) - odds / odds.sum(axis=1)[:, None]).mean() < 0.04
    assert np.abs(model_of("ill", "frail").predict_proba(UNSEEN)[:, 0] - risk(UNSEEN)).mean() < 0.05


def test_a_regression_fits_and_its_intervals_cover():
    model, truth = model_of("cost"), UNSEEN["cost"].to_numpy()
    low, high = model.predict_interval(UNSEEN)
    assert r2_score(truth, model.predict(UNSEEN)) > 0.85  # The truth reaches 0.90.
    assert np.mean((low <= truth) & (truth <= high)) == pytest.approx(0.9, abs=0.06)


def test_too_few_rows_and_a_wrong_dictionary_are_warned_of():
    assert "too few rows" in train(engine_of([patients(30)]), schema_of()).summary.warnings[0]
    other = ROWS.rename_columns({"ward": "age", "age": "ward"})
    unread, unlisted = train(engine_of([other[:2000]]), schema_of(), epsilon=3).summary.warnings
    assert "'age'" in unread and "cannot be read" in unread and "'ward'" in unlisted


def test_noise_is_not_recorded_as_missing_cells():
    names, random = [f"x{at}" for at in range(40)], np.random.default_rng(0)
    table = {name: 1.0 * random.integers(2, size=2000) for name in ("y", *names)}
    table["x0"][:1000] = np.nan
    known = read_dictionary({"fields": [{"name": name, "type": "boolean"} for name in table]})
    schema = declared_schema(ColumnOptions(target=("y",), dictionary=known))
    inputs = train(engine_of([pa.table(table)]), schema).encoding.inputs
    shares = [item.mean for item in inputs if item.role == "number missing"]
    assert shares == [pytest.approx(0.5, abs=0.15)] + [0] * 39


def test_a_tables_intervals_hold_the_true_figures_and_are_narrow():
    engine, schema, held = engine_of([ROWS]), schema_of(), []
    age, ward, ill = (ROWS[name].to_numpy() for name in ("age", "ward", "ill"))
    for _ in range(15):
        groups = cohort.describe(spender_of(engine, schema), ignore).groups
        for group, rows in zip(groups, [ill >= 0, ill == 0, ill == 1], strict=True):
            *_, ages, wards = group.columns
            truth = [age[rows].mean(), age[rows].std(), *np.quantile(age[rows], [0.25, 0.5, 0.75])]
            held.append(
                [
                    low <= true <= high
                    for true, (low, high) in zip(truth, ages.intervals.values(), strict=True)
                ]
            )
            held[-1].append(abs(wards.levels["east"] - np.sum(ward[rows] == "east")) <= group.margin)
            assert [ages.mean, ages.sd, *ages.quartiles] == pytest.approx(truth, abs=2)
            assert np.ptp(ages.intervals["mean"]) < 3
    assert np.mean(held, axis=0).min() > 0.85
    assert np.mean(held, axis=0)[[0, -1]].mean() < 1


def true_scores(model):
    truth, predicted = UNSEEN[model.schema.targets[0]].to_numpy(), model.predict(UNSEEN)
    if model.schema.task == "regression":
        errors = predicted - truth
        return {"r2": r2_score(truth, predicted), "rmse": np.mean(errors**2) ** 0.5, "bias": errors.mean()}
    P = model.predict_proba(UNSEEN)
    found = {"accuracy": np.mean(predicted == truth), "log_loss": log_loss(truth, P)}
    if P.shape[1] > 2:
        return found | {"auc": roc_auc_score(truth, P, multi_class="ovr")}
    rates = {"sensitivity": recall_score(truth, predicted), "ppv": np.mean(truth[predicted == 1])}
    return found | rates | {"auc": roc_auc_score(truth, P[:, 1]), "brier": brier_score_loss(truth, P[:, 1])}


@pytest.mark.parametrize("target", ["ill", "grade", "cost"])
def test_the_scores_intervals_hold_the_true_scores_and_match_the_noise(target):
    model, engine = model_of(target), engine_of([UNSEEN])
    runs = [
        scores.evaluate(spender_of(engine, model.schema, epsilon=2), model, None, ignore) for _ in range(16)
    ]
    for name, true in true_scores(model).items():
        low, high = np.transpose([run.intervals[name] for run in runs])
        error = np.mean([(getattr(run, name) - true) ** 2 for run in runs]) ** 0.5
        assert np.mean((low <= true) & (true <= high)) >= 0.75, name
        assert 0.5 < np.mean(high - low) / (2 * 1.96 * error) < 2, name
    if target != "cost":
        assert runs[0].auc_low < runs[0].intervals["auc"][0]


def test_a_missing_bound_or_list_of_levels_names_its_column():
    fields = [
        {"name": "age", "type": "number", "constraints": {"minimum": 0}},
        {"name": "ward", "type": "string"},
        {"name": "y", "type": "boolean"},
    ]
    known = read_dictionary({"fields": fields})
    with pytest.raises(InputError, match=r"maximum for 'age', and the levels, as an enum, of 'ward'"):
        declared_schema(ColumnOptions(target=("y",), dictionary=known))
    with pytest.raises(InputError, match="classes of 'ward'"):
        declared_schema(ColumnOptions(target=("ward",), dictionary=known, ignore=("age",)))
