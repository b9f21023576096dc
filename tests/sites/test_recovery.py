"""A stream notices that it has become wrong, recovers, and takes in what its first rows lacked."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.linear_model import LinearRegression

import fedelm
from fedelm.federation.coordinator.watching import Watch, watched
from fedelm.federation.protocol.streaming import Comparison
from fedelm.formats.record import loads
from fedelm_sites.hosting.intake import SiteState
from streams import Followed, process

LINEAR = {"layer": "linear", "C": 100.0}
GRANTED = "version = 3\nmin_sites = 2"


def error(model, table):
    return np.sqrt(np.mean((model.predict(table) - table["y"].to_numpy()) ** 2))


def replay(sites, lots, restart=False):
    models = []
    for lot in lots:
        models.append(sites.update(*lot))
        if restart:
            sites.restart()
    return models, [model.summary.history[-1] for model in models]


@pytest.mark.parametrize("rules", [None, GRANTED], ids=["local", "served"])
def test_after_a_reversed_slope_it_alerts_and_recovers_though_a_site_is_idle(rules, tmp_path):
    sites = Followed(tmp_path, [process(300, seed) for seed in range(3)], rules=rules, layer="linear")
    sites.update()
    lots = [[process(40, 10 * number + site, slope=-1) for site in range(2)] for number in range(1, 6)]
    models, entries = replay(sites, lots, restart=True)
    assert [bool(entry.alert) for entry in entries] == [False, True, False, False, False]
    assert any("worse than a constant" in text for text in models[1].summary.warnings)
    assert entries[2].renewed_from == 2 and entries[-1].rows == 4 * 80
    assert error(models[-1], process(2000, 99, slope=-1)) < 1.1 * 0.3


def test_a_site_that_does_not_grant_renewal_gets_the_alert_alone_and_keeps_no_rows(tmp_path):
    sites = Followed(
        tmp_path, [process(300, 0), process(300, 1)], rules="version = 2\nmin_sites = 2", **LINEAR
    )
    sites.update()
    _, entries = replay(sites, [[process(40, 10 * n + j, slope=-1) for j in range(2)] for n in range(1, 5)])
    assert entries[-1].alert and not any(entry.renewed_from for entry in entries)
    assert all(
        loads(path.read_bytes(), SiteState).state.kept is None for path in tmp_path.glob("*/*/*.state")
    )


def test_more_noise_is_told_but_costs_no_earlier_row(tmp_path):
    sites = Followed(tmp_path, [process(500, 0)], layer="linear")
    sites.update()
    _, entries = replay(sites, [[process(60, seed, noise=1.0)] for seed in range(1, 7)])
    assert "times its usual one" in entries[-1].alert
    assert entries[-1].rows == 860 and not any(entry.renewed_from for entry in entries)


def test_one_bad_lot_and_a_wider_season_raise_no_alert(tmp_path):
    sites = Followed(tmp_path, [process(2000, 0)], layer="linear")
    sites.update()
    seasons = [
        process(60, seed, noise=0.3 * scale, scale=scale) for seed, scale in enumerate([1, 3, 3, 3], 2)
    ]
    _, entries = replay(sites, [[lot] for lot in (process(30, 1, slope=-1), *seasons)])
    assert not any(entry.alert for entry in entries)
    assert sites.checkpoint.progress.watch.since == 0


@pytest.mark.parametrize("rows", [20, 60, 200])
def test_a_good_classifier_alerts_at_a_change_and_not_at_its_usual_few_mistakes(rows):
    random, watch, alerts = np.random.default_rng(0), Watch(), []
    for number, rate in enumerate([0.01] * 200 + [0.5] * 3):
        counts = np.array([256.0, rows])
        losses = np.outer(4.0 * random.binomial([256, rows], [0.01, rate]), [1, 1])
        balanced = np.column_stack([[0, 0], counts])[:, :, None]
        watch = watched(watch, Comparison(counts, losses, balanced), number, rows, classes=True)
        alerts.append(bool(watch.alert))
    assert sum(alerts[:200]) <= 2 and alerts[-1]


def plant(rows, seed, awake):
    """A constant, an empty column and a category, which come to matter once `awake`."""
    random = np.random.default_rng(seed)
    flow, on = random.normal(size=rows), random.random((3, rows)) < 0.25 * awake
    valve, probe = 7 + 300 * on[0], np.where(on[1], random.normal(50, 4, rows), np.nan)
    line = np.where(on[2], "new", random.choice(["east", "west"], rows))
    y = flow + 3 * on[0] + np.nan_to_num(probe - 48) / 2 - 4 * on[2] + (line == "west")
    return pd.DataFrame(
        {"flow": flow, "line": line, "probe": probe, "valve": valve, "y": y + random.normal(0, 0.2, rows)}
    )


@pytest.mark.filterwarnings("ignore:Many new values of 'y'")
@pytest.mark.parametrize(
    ("options", "batch"),
    [
        ({"layer": "linear"}, 16),
        ({"layer": "random", "neurons": 30}, 200),
        ({"loss": "l1", "layer": "linear"}, 100),
        ({}, 400),
    ],
)
def test_partial_fit_takes_in_columns_that_wake_and_a_new_level(options, batch, tmp_path):
    first, later, new = plant(200, 0, False), plant(400, 1, True), plant(500, 2, True)
    estimator = fedelm.ELMRegressor(**options).partial_fit(first.drop(columns="y"), first["y"])
    for start in range(0, len(later), batch):
        part = later[start : start + batch]
        estimator = pickle.loads(pickle.dumps(estimator)).partial_fit(part.drop(columns="y"), part["y"])
    assert estimator.score(new.drop(columns="y"), new["y"]) > 0.95
    estimator.save(tmp_path / "model.parquet")
    np.testing.assert_allclose(
        fedelm.load(tmp_path / "model.parquet").predict(new), estimator.predict(new.drop(columns="y"))
    )


@pytest.mark.filterwarnings("ignore:Many values of .line")
def test_columns_wake_beside_a_forest(tmp_path):
    def rows(count, seed, awake):
        frame, (a, b, c) = plant(count, seed, awake), np.random.default_rng(seed + 9).normal(size=(3, count))
        steps = 3 * ((a > 0) ^ (b > 0) ^ (c > 0.5)) * (a > -1)
        return pa.Table.from_pandas(frame.assign(a=a, b=b, c=c, y=frame.y + steps))

    sites = Followed(tmp_path, [rows(1500, 0, False)], layer="auto", neurons=40)
    first = sites.update()
    assert first.layer.forest.trees
    sites.restart()
    sites.update(rows(300, 1, True))
    model, new = sites.update(rows(300, 2, True)), rows(500, 3, True)
    assert sorted(model.summary.history[-2].woken) == ["line", "probe", "valve"]
    assert error(model, new) < 1.5 * error(first, rows(500, 3, False)) < error(first, new)


def test_a_woken_stream_is_the_regression_on_all_its_rows_without_their_files(tmp_path):
    frames = [plant(150, seed, seed > 1) for seed in range(4)]
    tables = [pa.Table.from_pandas(frame) for frame in frames]
    rules = GRANTED + "\nallow_differences = true"
    sites = Followed(tmp_path, tables[:2], rules=rules, layer="linear", fill_gaps=True, tol=1e-8)
    sites.update()
    for site in range(2):
        sites.file(site).unlink()
        sites.add(site, tables[2 + site], "later.csv")
    model = sites.update()
    assert sorted(model.summary.history[-1].woken) == ["line", "probe", "valve"]
    rows = pd.concat(frames)
    X = np.column_stack(
        [
            rows.flow,
            rows.valve,
            rows.line == "new",
            rows.line == "west",
            rows.probe.isna(),
            rows.probe.fillna(0),
        ]
    )
    pooled = LinearRegression().fit(X, rows.y)
    np.testing.assert_allclose(model.predict(rows), pooled.predict(X), atol=1e-4)
    (new,) = (term for term in model.summary.coefficients if term.level == "new")
    assert (new.reference, new.estimate) == ("east", pytest.approx(pooled.coef_[2], abs=1e-4))


@pytest.mark.parametrize("group", [(), ("person",)])
def test_a_late_class_and_a_new_level_each_need_five_people(group, tmp_path):
    def visits(rows, label, ward, first):
        x = np.random.default_rng(first).normal(size=rows)
        people = [f"p{first + row // 2}" for row in range(rows)]
        return pa.table(
            {"x": x, "ward": np.resize(ward, rows), "person": people, "y": np.resize(label, rows)}
        )

    options = {"group": group, "ignore": ("person",), "independent_rows": not group}
    sites = Followed(tmp_path, [visits(120, ["a", "b", "b"], ["u", "v"], 0)], **options, **LINEAR)
    sites.update()
    few = 8 if group else 4
    model = sites.update(pa.concat_tables([visits(few, "c", "w", 100), visits(20, ["a", "b"], "u", 200)]))
    assert (model.schema.classes, model.schema.categories[0].levels) == (("a", "b"), ("u", "v"))
    assert model.summary.rows.skipped == few
    sites.update(visits(1, "c", "w", 300))
    latest = sites.checkpoint.progress.stream.latest
    assert (latest.schema.classes, latest.schema.categories[0].levels) == (("a", "b", "c"), ("u", "v", "w"))
    assert (latest.summary.rows.skipped, latest.summary.rows.training) == (0, 141 + few)
