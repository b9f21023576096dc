import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedelm.tables.limits import batch_rows
from federations import blobs, curves, train


def numbers(columns, *names):
    return np.array([columns[name] for name in names], dtype=float).T


@pytest.fixture
def predict(fedelm):
    return lambda *arguments: fedelm("predict", "model.parquet", *arguments)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("fedelm.tables.limits.BATCH_CELLS", 1)


def test_one_column_per_target_in_input_order(predict, regressor, write, small_batches):
    table = curves(2 * batch_rows(3) + 7, seed=2).drop_columns(["y", "z"])
    columns = predict(write("long.csv", table)).columns
    assert list(columns) == ["y", "z"]
    np.testing.assert_allclose(numbers(columns, "y", "z"), regressor.predict(table), rtol=1e-9)


def test_columns_that_are_coded_differently_get_a_warning(predict, write):
    usual = curves().drop_columns("z").append_column("sex", pa.array(["male", "female", None] * 100))
    train([usual], calibrate=False).save("model.parquet")
    few = usual.set_column(4, "sex", pa.array(["male", "female", "x", None, None] * 60))
    assert "Many values" not in predict(write("few.csv", few)).err
    recoded = usual.set_column(4, "sex", pa.array(["M", "F", "male", None, None] * 60))
    path = write("new.csv", recoded.set_column(1, "x1", pa.array(1000 * usual["x1"].to_numpy())))
    assert predict(path, "--out=p.csv").refused("--recode 'x1:x=x*FACTOR'") and not Path("p.csv").exists()
    assert "x1" not in predict(path, "--accept=x1").err + predict(path, "--recode=x1:x=x/1000").err
    result = predict(write("new.csv", recoded.set_column(1, "x1", pa.array(8 * usual["x1"].to_numpy()))))
    numbers, levels = (line for line in result.err.splitlines() if "Many values" in line)
    assert numbers.startswith("Warning: Many values of 'x1' lie far outside")
    assert levels.startswith("Warning: Many values of 'sex' are levels")
    assert len(result.columns["y"]) == 300


@pytest.mark.parametrize("options", [{}, {"layer": "grown", "neurons": 8}])
def test_a_rare_code_that_is_common_elsewhere_gets_no_warning(predict, write, options):
    def coded(values):
        return curves(100).drop_columns("z").append_column("diabetes", pa.array(values))

    train([coded([1] * 8 + [0] * 92)], calibrate=False, **options).save("model.parquet")
    assert predict(write("common.csv", coded([1, 0] * 50))).err == ""
    assert "'diabetes' lie far outside" in predict(write("recoded.csv", coded([2, 1] * 50))).err


def test_probabilities(predict, classifier):
    columns = predict("new.csv", "--proba").columns
    assert list(columns) == ["y", "probability_0", "probability_1", "probability_2"]
    assert columns["y"] == list(map(str, classifier.predict("new.csv")))
    np.testing.assert_allclose(numbers(columns, *list(columns)[1:]), classifier.predict_proba("new.csv"))


def test_several_labels(predict, write):
    table = blobs().drop_columns("y")
    for label, column in ("p", "x0"), ("q", "x1"):
        table = table.append_column(label, pa.array((table[column].to_numpy() > 0).astype(int)))
    model = train([table], ["p", "q"])
    model.save("model.parquet")
    columns = predict(write("new.csv", table), "--proba", "--residuals").columns
    assert (numbers(columns, "p", "q") == model.predict(table)).all()
    np.testing.assert_allclose(numbers(columns, "probability_p", "probability_q"), model.predict_proba(table))
    assert list(columns)[4:] == ["residual_p", "residual_q", "outlier_score"]


def test_residuals_point_at_an_outlier(predict, regressor, write):
    table = curves(50, seed=1)
    y = table["y"].to_pylist()
    y[7], y[9] = y[7] + 30, None
    columns = predict(write("new.csv", table.set_column(3, "y", pa.array(y))), "--residuals").columns
    assert float(columns["residual_y"][7]) == pytest.approx(y[7] - float(columns["y"][7]))
    assert np.argmax([float(score or 0) for score in columns["outlier_score"]]) == 7
    assert columns["residual_y"][9] == columns["outlier_score"][9] == ""


def test_residuals_need_neither_weights_nor_groups(predict, write):
    table = curves().append_column("w", pa.array(np.arange(300) % 3 + 1.0))
    train([table], weight="w", group=("z",), ignore=("z",)).save("model.parquet")
    columns = predict(write("new.csv", table.drop_columns(["w", "z"])), "--residuals").columns
    assert len(columns["residual_y"]) == 300


def test_kept_columns_stay_as_written(predict, classifier, write):
    names = ["007", "1.50", "NA", 'a "b", c', "two\nlines"]
    table = blobs(5).append_column("Id, local", pa.array(names))
    columns = predict(write("new.csv", table), "--keep", "id, local", "--keep", "x0,y").columns
    assert list(columns) == ["Id, local", "x0", "y_input", "y"]
    assert columns["Id, local"] == names
    assert columns["y_input"] == list(map(str, table["y"].to_pylist()))


def test_parquet_keeps_types(predict, classifier):
    table = blobs(20).append_column("day", pa.array(range(20), pa.date32()))
    pq.write_table(table, "new.parquet")
    assert predict("new.parquet", "--keep", "day", "--out", "out.parquet").status == 0
    assert pq.read_table("out.parquet") == pa.table({"day": table["day"], "y": classifier.predict(table)})


def test_a_folder_whose_files_differ_in_type(predict, classifier, write):
    Path("rows").mkdir()
    pq.write_table(blobs(2).append_column("id", pa.array([1, 2])), "rows/a.parquet")
    write("rows/b.csv", blobs(2).append_column("id", pa.array(["c", "d"])))
    assert predict("rows", "--keep", "id", "--out", "out.parquet").status == 0
    assert pq.read_table("out.parquet")["id"].to_pylist() == ["1", "2", "c", "d"]


def test_a_database_keeps_its_key(predict, classifier):
    with closing(sqlite3.connect("rows.db")) as connection:
        blobs(2).to_pandas().assign(id=[7, 8]).to_sql("visits", connection, index=False)
    assert predict("rows.db", "--keep", "id").columns["id"] == ["7", "8"]


def test_files_hold_what_standard_output_does(predict, classifier):
    printed = predict("new.csv", "--proba").out
    for name, separator in ("out.csv", ","), ("out.tsv", "\t"):
        assert predict("new.csv", "--proba", "--out", name).out == ""
        assert Path(name).read_text() == printed.replace(",", separator)


def test_no_rows_give_a_header(predict, classifier):
    pq.write_table(blobs()[:0], "none.parquet")
    assert predict("none.parquet", "--keep", "x0").out == "x0,y\n"


def test_a_late_fault_leaves_the_earlier_file(predict, classifier, write, folder, small_batches):
    write("long.csv", blobs(batch_rows(5) + 10))
    with Path("long.csv").open("a") as file:
        file.write("1,2,stray,4,0\n")
    Path("out.csv").write_text("earlier")
    assert predict("long.csv", "--out", "out.csv").refused("x2", "stray")
    assert Path("out.csv").read_text() == "earlier"
    assert not list(folder.glob(".*"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("new.csv --proba", "regression"),
        ("new.csv --keep x9", "--keep"),
        ("new.csv --out new.csv", "input"),
        ("new.csv --out model.parquet", "input"),
        ("new.csv --out out.xlsx", ".parquet"),
        ("unlabelled.csv --residuals", "true values"),
        ("narrow.csv", "'x1'"),
    ],
)
def test_refusals_write_nothing(predict, regressor, write, line, cause):
    write("unlabelled.csv", curves(5).drop_columns("z"))
    write("narrow.csv", curves(5).drop_columns("x1"))
    assert predict(*line.split()).refused(cause)


def test_reasons_for_each_target(fedelm, regressor):
    got = fedelm("predict", "model.parquet", "new.csv", "--reasons", 2).columns
    names, shifts = regressor.predict_reasons("new.csv", 2)
    assert got["z_reason_2"] == names[:, 1, 1].tolist()
    assert list(map(float, got["y_reason_1_shift"])) == pytest.approx(shifts[:, 0, 0])
    assert fedelm("predict", "model.parquet", "new.csv", "--reasons", 0).refused("at least 1")
