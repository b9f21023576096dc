"""A model for each site: where sites differ it must do as well as can be, and elsewhere stay away."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import fedelm
import fedelm_sites
import private_runs
from fedelm.federation.protocol import wire
from fedelm.losses import LOSSES
from fedelm.optim.pulled import INTERCEPT_PULL, PULLS, Pulled
from fedelm_cli.main import main
from federations import engine_of, table_of, train
from hosted import Heard, Hosted

NOISE = 0.3


def plant(seed, rows=300, level=0.0, slope=0.0, twist=0.0, kind="number"):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 3))
    score = X[:, 0] + level + slope * X[:, 1] + twist * np.sin(2 * X[:, 1]) * X[:, 2]
    targets = {
        "number": score + NOISE * random.normal(size=rows),
        "count": random.poisson(np.exp(score / 2 + 1)),
        "label": (2 * score + random.logistic(size=rows) > 0).astype(int),
        "grade": np.digitize(2 * score + random.logistic(size=rows), [-1.5, 1.5]),
    }
    return table_of(X, y=targets[kind])


def rmse(model, table):
    return np.sqrt(np.mean((model.predict(table) - table["y"].to_numpy()) ** 2))


def written(folder, tables):
    for name, table in tables.items():
        pyarrow.csv.write_csv(table, folder / f"{name}.csv")
    return [str(folder / f"{name}.csv") for name in tables]


@pytest.fixture(scope="module")
def shared():
    return train([plant(0, twist=1), plant(1, twist=1)], layer="grown")


def test_the_correction_is_a_ridge_regression_and_each_row_is_scored_without_its_fold():
    random = np.random.default_rng(0)
    F, S = np.column_stack([np.ones(200), random.normal(size=(200, 4))]), random.normal(size=(200, 2))
    T, stretches = S + F @ random.normal(size=(5, 2)) + 3 * random.normal(size=(200, 2)), np.arange(200) % 25
    *_, found = Pulled(LOSSES["squared"], S, T, np.ones(200), stretches).by_block(F, [1, 5])

    def ridge(rows, pull):
        pulls = np.diag(INTERCEPT_PULL + pull * (np.arange(5) > 0))
        return np.linalg.solve(F[rows].T @ F[rows] + pulls, F[rows].T @ (T - S)[rows])

    pull = min(200 * PULLS, key=lambda pull: np.abs(ridge(stretches >= 0, pull) - found.D).max())
    np.testing.assert_allclose(found.D, ridge(stretches >= 0, pull), atol=1e-9)
    first = stretches < 5
    np.testing.assert_allclose(found.scores[first], (S + F @ ridge(~first, pull))[first], atol=1e-9)


def test_plants_that_differ_get_ordinary_model_files_and_the_terminal_names_them(tmp_path, capsys):
    plants = {"north": {"level": 2, "slope": 1}, "south": {"level": -2, "slope": -1}}
    files = written(tmp_path, {name: plant(seed, **own) for seed, (name, own) in enumerate(plants.items())})
    out, report = str(tmp_path / "model.parquet"), str(tmp_path / "own.html")
    assert not main(["coordinate", *files, "--target", "y", "--engine", "inline", "--out", out])
    said, model = capsys.readouterr().out, fedelm.load(out)
    for name, path in model.summary.own_models.items():
        own, new = fedelm.load(path), plant(9, 1000, **plants[name])
        assert re.search(rf"{name} +{re.escape(path)}", said)
        assert rmse(own, new) < 1.15 * NOISE < rmse(model, new)
        low, high = own.predict_interval(new, 0.9)
        assert 0.84 < np.mean((low < new["y"].to_numpy()) & (new["y"].to_numpy() < high)) < 0.96
    assert not main(["inspect", path, "--json", "--report", report])
    assert json.loads(capsys.readouterr().out)["shared_model"] == model.fingerprint
    for command in ["inspect", path], ["evaluate", path, files[1]], ["export", path, "--out", out + ".onnx"]:
        assert not main(command)

    # Once the plants are alike, no model of the earlier run may be left to be used.
    written(tmp_path, {name: plant(seed) for seed, name in enumerate(plants)})
    again = fedelm_sites.train(files, target="y", out=out, engine="inline")
    assert again.summary.own_models == {"north": None, "south": None}
    assert not list(tmp_path.glob("*.own/*"))


def test_a_site_learns_the_curves_and_products_that_the_others_drown():
    def rows(seed, count):
        table = plant(seed, count, level=3)
        a, b, c, y = table.to_pandas().to_numpy().T
        return table.set_column(3, "y", [y + np.sin(2 * a) + b * c])

    own = fedelm_sites.adapt(train([plant(0)], layer="random"), rows(1, 700))
    assert rmse(own, rows(2, 1000)) < 1.3 * NOISE


def test_a_site_that_shares_nothing_with_the_others_does_as_well_as_alone(tmp_path):
    tables = [plant(0, 800, twist=2), plant(1, 800, twist=-2)]
    model, new = (
        fedelm_sites.train(tables, target="y", out=tmp_path / "model.parquet"),
        plant(2, 2000, twist=2),
    )
    own = fedelm.load(model.summary.own_models["table1"])
    assert rmse(own, new) <= 1.005 * rmse(train(tables[:1], layer="grown"), new) < rmse(model, new)


@pytest.mark.parametrize(
    ("loss", "kind", "score"),
    [
        ("logistic", "label", "log_loss"),
        ("logistic", "grade", "log_loss"),
        ("squared", "grade", "log_loss"),
        ("poisson", "count", "deviance"),
        ("l21", "number", "rmse"),
    ],
)
def test_under_every_loss_a_new_site_gets_near_what_a_large_one_would_learn(loss, kind, score):
    apart, fixed = (
        {"level": 1, "slope": -1, "kind": kind},
        {"layer": "linear", "loss": loss, "lambda2": 0.1, "C": 1.0},
    )
    shared, new = train([plant(0, kind=kind)], **fixed), plant(2, 2000, **apart)
    own, best = fedelm_sites.adapt(shared, plant(1, 500, **apart)), train([plant(3, 2000, **apart)], **fixed)
    own, best, shared = (getattr(fedelm_sites.evaluate(model, new), score) for model in (own, best, shared))
    assert own < 1.05 * best < shared


@pytest.mark.parametrize(("rows", "fitted"), [(4, None), (20, "intercept"), (50, "calibration")])
def test_few_rows_only_recalibrate(shared, rows, fitted):
    table = plant(3, rows, level=6, slope=0.3, twist=1)
    table = table.set_column(3, "y", [table["y"].to_numpy() + 2 * table["x0"].to_numpy()])
    own, new = fedelm_sites.adapt(shared, table), plant(4)
    assert (own.summary.origin and own.summary.origin.fitted) == fitted
    (slope, _), left, *_ = np.polyfit(shared.predict(new), own.predict(new), 1, full=True)
    assert left < 1e-12
    assert slope > 2 if fitted == "calibration" else slope == pytest.approx(1)


def test_a_new_site_is_not_held_to_the_others_range():
    shared, new = (
        train([plant(0, 1000, level=-2, kind="count")], layer="linear", task="regression"),
        plant(1, level=-3),
    )
    assert shared.encoding.ranges == ((0, None),)
    assert rmse(fedelm_sites.adapt(shared, new), new) < 1.1 * NOISE


def test_a_private_model_is_adapted_without_claiming_its_guarantee(tmp_path):
    shared = private_runs.train(engine_of([private_runs.patients(300)]), private_runs.schema_of(("cost",)))
    table = private_runs.patients(100, seed=1)
    table = table.drop_columns("cost").append_column("cost", [table["cost"].to_numpy() + 80])
    own = fedelm_sites.adapt(shared, table, out=(out := tmp_path / "own.parquet"), holdout=0.2)
    assert own.summary.privacy is None
    assert abs(np.mean(own.predict(table) - table["cost"].to_numpy())) < 10
    assert not main(["inspect", str(out)])


def test_a_site_that_took_part_does_not_amplify_what_the_forest_memorised(shared):
    assert shared.layer.forest
    assert fedelm_sites.adapt(shared, plant(0, twist=1)) is shared


def test_sites_like_the_others_seldom_get_a_model_of_their_own(shared):
    assert (
        sum(fedelm_sites.adapt(shared, plant(seed, 100, twist=1)) is not shared for seed in range(10, 30))
        <= 2
    )


def test_adapt_writes_the_file_and_compares_three_models(tmp_path, shared, capsys):
    shared.save(model := str(tmp_path / "model.parquet"))
    (data,), out = (
        written(tmp_path, {"new": plant(5, 140, level=3, slope=1, twist=1)}),
        str(tmp_path / "own.parquet"),
    )
    assert not main(["adapt", model, data, "--out", out, "--holdout", "0.2"])
    alone, theirs, own = map(float, re.search(r"RMSE +(\S+) +(\S+) +(\S+)", capsys.readouterr().err).groups())
    assert own < alone < theirs / 2
    assert rmse(fedelm.load(out), plant(6, level=3, slope=1, twist=1)) < 2 * NOISE
    for wrong in (
        [data, "--out", model],
        [data, "--out", data],
        written(tmp_path, {"bare": plant(5).drop_columns("y")}),
    ):
        assert main(["adapt", model, *wrong]) == 2
    assert fedelm.load(model).fingerprint == shared.fingerprint


def test_a_served_site_keeps_its_own_model_and_sends_nothing_for_it(tmp_path):
    audit, tables = tmp_path / "audit.jsonl", [plant(0, level=2), plant(1, level=-2)]
    sites = Hosted(tmp_path, tables, models=tmp_path / "models", audit=audit)
    model = sites.train(holdout=0.2)
    (path,) = (tmp_path / "models" / "own").iterdir()
    assert fedelm.load(path).summary.origin.shared == model.fingerprint
    assert f"Use {path} here" in sites.heard[0].text
    assert model.summary.own_models is None
    last = json.loads(audit.read_text().splitlines()[-1])
    assert (last["request"]["kind"], last["reply"]["kind"]) == ("Deliver", "Done")
    assert wire.decode(sites.tap.exchanges[-1][1][0]) == wire.decode(sites.tap.exchanges[-1][1][1])


def test_a_streams_updates_renew_the_own_models(tmp_path):
    plants = {"north": {"level": 2, "slope": 1}, "south": {"level": -2, "slope": -1}}

    def rows(parts):
        return {
            name: pa.concat_tables(plant(seed, **own) for seed in range(parts))
            for name, own in plants.items()
        }

    files, heard = written(tmp_path, rows(1)), Heard()
    models = fedelm_sites.follow(
        files, target="y", out=tmp_path / "m.parquet", engine="inline", observer=heard
    )
    for parts in 2, 3:
        model = next(models)
        own = fedelm.load(model.summary.own_models["north"])
        assert own.summary.origin.shared == model.fingerprint
        assert rmse(own, plant(9, **plants["north"])) < 1.2 * NOISE
        written(tmp_path, rows(parts))
    models.close()


def test_a_site_of_few_people_who_are_like_the_others_keeps_the_shared_model(tmp_path):
    random, tables = np.random.default_rng(1), []
    for site, rows in enumerate((320, 320, 160)):
        X, person = random.normal(size=(rows, 4)).round(3), np.arange(rows) // 8
        traits = random.normal(size=(rows, 5))[person]
        X[:, 1:] = traits[:, :3].round(2)
        y = X[:, 0] + X[:, 1] + traits[:, 4] + 0.2 * random.normal(size=rows)
        tables.append(table_of(X, patient=person + 1000 * site, y=y))
    model = fedelm_sites.train(tables, target="y", out=tmp_path / "model.parquet")
    assert not any(model.summary.own_models.values())
