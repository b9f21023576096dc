"""One record takes shorter ways than a large table does, and must end in the same place."""

import datetime
import decimal
import re
import subprocess
import sys
import warnings
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fedelm
from fedelm.forest.binning import Binning, Lookup, padded
from fedelm.forest.predictor import LEAF, Trees
from fedelm.tables.cells.column import Cells
from fedelm.tables.columns import FEW_ROWS
from fedelm.tables.readers.sources import open_source
from federations import train

MANY = FEW_ROWS + 1
DAY = datetime.date(2024, 3, 5)
USUAL = {"age": 50.5, "visits": 2, "ward": "east", "code": 3, "dose": 0.1, "smokes": True, "day": DAY}
AWKWARD = [
    *(None, np.nan, np.inf, -np.inf, -0.0, 0, 1, 1.0, 3, 3.0, 0.1, -9, 1e300, 2**53 + 1, 2**70, True, False),
    *("", " ", "NA", "?", "nan", "3", "3.0", " 3 ", "1,5", "1,234", "<0.5", "12%", "inf", "true", "-9"),
    *("east", "EAST.", " west", "north", "None", "2024-03-05", "01/02/2024"),
    *(np.float32(0.1), np.int8(3), np.float64(3), np.str_("west"), np.bool_(True), decimal.Decimal("3.0")),
    *(DAY, datetime.timedelta(seconds=3), pd.Timestamp("2024-03-05 10:00"), pd.NA, pd.NaT),
]
KINDS = [object, "category", "string", "float32", "Float32", "Int64", "boolean", "float32[pyarrow]"]


@pytest.fixture(scope="module", params=[[], ["day"]], ids=["dated", "plain"])
def model(request):
    """A date needs a table, and so only without one can a record do without."""
    random, rows = np.random.default_rng(0), 900
    table = pd.DataFrame(
        {
            "age": np.where(random.random(rows) < 0.1, np.nan, random.normal(50, 10, rows)),
            "visits": random.poisson(2, rows),
            "ward": random.choice(["east", "west"], rows),
            "code": random.choice([1, 3, 7], rows),
            "dose": random.choice([0.1, 0.2, 3], rows),
            "smokes": random.random(rows) < 0.5,
            "day": [DAY + datetime.timedelta(int(days)) for days in random.integers(-900, 0, rows)],
        }
    )
    signs = (table.age > 50) ^ (table.ward == "east") ^ table.smokes
    table["y"] = signs + (table.code == 3) * (table.dose == 0.1) + 0.1 * random.normal(size=rows)
    options = {"categorical": ["code", "dose"], "missing": ["visits=-9", "age=0.1"], "ignore": request.param}
    model = train([pa.table(table)], layer="grown", independent_rows=True, **options)
    assert model.layer.forest.trees
    return model


def outcome(model, table, **options):
    """The first row's prediction or error, and the warnings without their counts of rows."""
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        try:
            result = pytest.approx(model.predict(table, **options)[0], rel=1e-9, nan_ok=True)
        except fedelm.InputError as error:
            return error.message, error.detail
    told = [str(each.message) for each in heard if each.category is fedelm.FitWarning]
    return result, [re.sub(r"\d+ rows?", "some rows", text) for text in told]


def same(model, one, many, **options):
    (expected, details), *found = (outcome(model, table, **options) for table in (many, one, one))
    for result, own in found:  # The second time, its labels are known.
        assert (getattr(result, "expected", result), own) == (expected, details)


def test_a_record_gives_what_it_gives_in_a_large_table(model):
    random = np.random.default_rng(0)
    for _ in range(70):
        names = random.choice(list(USUAL), random.choice([1, 1, 2, len(USUAL)]), replace=False)
        record = USUAL | {str(name): AWKWARD[random.integers(len(AWKWARD))] for name in names}
        options = [{}, {}, {"decimal": ","}, {"recode": ["age:3=60", "ward:north=east"]}][random.integers(4)]
        same(model, record, [record] * MANY, **options)


def test_so_does_a_row_of_a_frame_of_any_type(model):
    random, tried = np.random.default_rng(1), 0
    while tried < 40:
        name, cell = random.choice(list(USUAL)), AWKWARD[random.integers(len(AWKWARD))]
        try:
            with warnings.catch_warnings(action="ignore"):
                column = pd.Series([cell] * MANY).astype(KINDS[random.integers(len(KINDS))])
        except (TypeError, ValueError, OverflowError, pa.ArrowException):
            continue
        frame, tried = pd.DataFrame([USUAL] * MANY).assign(**{name: column}), tried + 1
        same(model, frame[:1], frame)


@pytest.mark.parametrize("name", ["age", "dose"])
@pytest.mark.parametrize(
    ("kind", "cell"),
    [*product(["f2", "f4", "large_string", "dictionary"], [0.1]), ("f8", None), ("list", None)],
)
def test_so_does_a_row_of_an_arrow_table(model, name, cell, kind):
    column = pa.array([cell] * MANY, pa.float32())
    if kind == "list":
        column = pa.nulls(MANY, pa.list_(pa.float64()))
    else:
        column = column.dictionary_encode() if kind == "dictionary" else column.cast(kind)
    table = pa.Table.from_pylist([USUAL] * MANY).drop_columns(name).append_column(name, column)
    same(model, table[:1], table)
    same(model, table[:1].to_pandas(), table.to_pandas())


def test_a_record_may_bring_lists_objects_and_half_a_character_that_the_model_does_not_read(model):
    record = USUAL | {"tags": [], "sender": {"ids": [1, 2]}, "note": "\ud83d"}
    assert model.predict(record) == model.predict(USUAL)


def test_a_nested_key_is_named_as_in_json_lines():
    assert open_source({"a": 1, "lab": {"blood": {"hb": 2}}}).columns == ("a", "lab.blood.hb")


@pytest.mark.parametrize("table", [list, pd.DataFrame])
def test_a_time_keeps_its_own_clock_whatever_the_other_records_have(table):
    times = [*map(datetime.datetime.fromisoformat, ["2024-01-05T10:00+01:00", "2024-07-05T23:30-05:00"])]

    def seconds(cells):
        (chunk,) = open_source(table([{"at": cell} for cell in cells])).chunks()
        return Cells(chunk, "at").times().seconds.tolist()

    for cells in times, [DAY, times[0].replace(tzinfo=None)]:
        assert seconds(cells) == [*seconds(cells[:1]), *seconds(cells[1:])]


def test_a_record_with_nothing_in_it_or_a_column_too_few_is_named(model):
    assert "all or nearly all" in outcome(model, dict.fromkeys(USUAL))[1][-1]
    assert "has no column 'age'" in outcome(model, {name: USUAL[name] for name in list(USUAL)[1:]})[0]


def test_an_estimator_gives_one_row_what_it_gives_it_among_others():
    X = np.random.default_rng(0).normal(size=(60, 3))
    X[:2, 0] = np.nan
    for rows in X, pd.DataFrame(X, columns=["a", "b", "c"]):
        estimator = fedelm.ELMClassifier(layer="linear", fill_gaps=True, C=1).fit(rows, X[:, 1] > 0)
        alone = [estimator.predict_proba(rows[at : at + 1])[0] for at in range(4)]
        assert np.allclose(alone, estimator.predict_proba(rows)[:4], rtol=1e-12)
        for wrong in rows[2:3] + np.inf, pd.DataFrame(rows).iloc[:1, :2]:
            with pytest.raises(ValueError, match=r"infinit|feature"):
                estimator.predict(wrong)


def test_threads_keep_the_order_of_the_rows(model):
    table = pd.DataFrame([USUAL] * 7).assign(age=np.linspace(35, 65, 7), smokes=np.arange(7) % 2 == 0)
    order = np.random.default_rng(0).integers(7, size=50_000)
    assert np.allclose(model.predict(table.iloc[order]), model.predict(table)[order], rtol=1e-12)


def test_a_new_process_predicts_a_record_without_the_slow_imports(model, tmp_path):
    model.save(path := tmp_path / "model.parquet")
    program = (
        f"import datetime, sys, fedelm; print(fedelm.load({str(path)!r}).predict({USUAL})[0], "
        "*{'numba', 'scipy.linalg', 'sklearn'} & sys.modules.keys())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert float(printed) == pytest.approx(model.predict([USUAL] * 300)[0], rel=1e-9)


@pytest.mark.parametrize("rows", [1, 2, 30, 300])
@pytest.mark.parametrize("outputs", [1, 3])
def test_every_way_through_a_forest_equals_a_plain_descent(rows, outputs):
    """Some trees are too wide for labels of one byte, and some are a single leaf."""
    random, folds, rounds = np.random.default_rng(rows), 2, []
    edges = [np.sort(random.normal(size=count)) for count in (255, 128, 7, 1, 0)]
    X = np.vstack([[each[-1] if len(each) else 0 for each in edges], random.normal(size=(rows - 1, 5))])
    none = np.zeros(0, int)
    binning = Binning(
        np.arange(5), np.zeros((5, 0)), Lookup(none, none, none), np.array([*map(padded, edges)])
    )
    bins = np.column_stack([np.searchsorted(own, x) for own, x in zip(edges, X.T, strict=True)])
    assert np.array_equal(binning(X), bins)

    expected = np.zeros((rows, outputs))
    for depth in 0, 3, 7, 10:
        nodes, columns, cuts, values = [(np.arange(rows), 0)] * folds, [], [], []
        for members, level in nodes:
            columns.append(random.integers(5) if level < depth and random.random() < 0.95 else LEAF)
            cuts.append(random.integers(len(edges[columns[-1]]) + 1))
            if columns[-1] == LEAF:
                values.append(random.normal(size=outputs).astype(np.float32))
                expected[members] += values[-1]
            else:
                right = bins[members, columns[-1]] > cuts[-1]
                nodes += (members[~right], level + 1), (members[right], level + 1)
        rounds.append(Trees(folds, *map(np.array, ([len(nodes)], columns, cuts, values))))
    assert np.allclose(Trees.joined(rounds)(binning(X)), expected / folds, rtol=1e-12)


@pytest.mark.parametrize("rows", [1, 20_000])
def test_a_warning_names_the_callers_line(model, rows):
    record = {"age": 50, "visits": 1, "ward": "north", "code": 1, "dose": 3, "smokes": True, "day": DAY}
    with pytest.warns(fedelm.FitWarning, match="does not know") as heard:
        model.predict(pd.DataFrame([record] * rows))
    assert {each.filename for each in heard} == {__file__}
