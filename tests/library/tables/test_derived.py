"""Derived columns and the choice of inputs, against the same columns computed by hand."""

from contextlib import closing
from datetime import date, timedelta

import msgspec
import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.csv
import pytest

import fedelm
import fedelm_sites
from fedelm.errors import InputError
from fedelm.onnx_export import export_onnx
from fedelm.tables.derived import cells_of
from fedelm.tables.expressions import Derived, read_derived
from fedelm.tables.options import ColumnOptions
from fedelm.tables.readers.sources import open_source

CELLS = pa.table(
    {
        "a": ["4", "-9", "0.5", ""],
        "b c": [2.0, 1.0, None, 3.0],
        "sex": ["F", " f", "M", "NA"],
        "start": ["2020-02-27", "2021-01-01", "", "2020-01-01"],
        "end": pa.array([date(2020, 3, 1), date(2020, 12, 31), date(2020, 1, 1), date(2024, 1, 1)]),
    }
)
EXPECTED = {
    "-a / `B c`^2 + 1": [0, None, None, None],
    "min(sqrt(a), 1) * floor(exp(log(2.5)))": [2, None, 2 * 0.5**0.5, None],
    "abs(a - 5) ** 0": [1, None, 1, None],
    "1 < a <= 4": [1, None, 0, None],
    "a > 1 or `b c` != 1": [1, None, None, 1],
    "a > 1 and `b c` > 1": [1, 0, 0, None],
    "sex == 'F'": [1, 1, 0, None],
    "not sex in ('x', 'M')": [1, 1, 0, None],
    "7 if missing(a) else None if a > 1 else max(a, 0)": [None, 7, 0.5, 7],
    "1 / (a - 4) if a != 4 else 0": [0, None, -1 / 3.5, None],
    "days(end - start)": [3, -1, None, 1461],
    "years(end - '2020-01-01')": [60 / 365.25, 365 / 365.25, 0, 4],
    "band(a * 2, 1, 8)": ["8 or more", None, "1 to under 8", None],
}


def computed(*derive, table=CELLS):
    source, options = open_source(table), ColumnOptions(derive=read_derived(derive), missing=("a=-9",))
    return cells_of(next(source.chunks()), "z", options).values.to_pylist(), source.doubts()


@pytest.mark.parametrize("text", EXPECTED)
def test_an_expression_gives_its_value_and_travels(text):
    values, doubts = computed(f"z={text}")
    assert values == pytest.approx(EXPECTED[text]) and not doubts
    (derived,) = read_derived(f"z={text}")
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(derived), type=Derived) == derived


def test_a_later_expression_sees_an_earlier_one_even_in_a_columns_place():
    assert computed("a=a*10", "z=a+1")[0] == [41, None, 6, None]


def test_a_row_without_a_result_is_doubted():
    values, (doubt,) = computed("z=1/(a-4) > 0")
    assert values[0] is None and doubt.subject == "z" and "row 1" in doubt.detail


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a + 1", "NAME=EXPRESSION"),
        ("z=__import__('os').getcwd()", "cannot read"),
        ("z=a.real", "cannot read"),
        ("z=a % 2", "cannot read"),
        ("z=sex = 'F'", "cannot read"),
        ("z=log(a, 2)", "does not fit"),
        ("z=band(a, 5, 1)", "does not fit"),
        ("z=band(a, 5) + 1", "does not fit"),
        ("z=a + 'x'", "does not fit"),
        ("z=1 + 2", "uses no column"),
        ("z=" + "a+" * 300 + "a", "too large|cannot read"),
        ("z=" + "(1<" * 60 + "a" + "<2)" * 60, "too large"),
        ("z=nothing + 1", "no column 'nothing'"),
        ("z=end - start", r"days\(END - START\)"),
        ("z=days(end - a)", "not a date"),
        ("z=days(end - '1/2/2020')", "needs a date"),
        ("z=sex + 1", "not a number"),
    ],
)
def test_a_bad_expression_is_named(text, message):
    with pytest.raises(InputError, match=message):
        computed(text)


def test_a_malformed_tree_is_refused_as_it_is_decoded():
    tree = {
        "name": "z",
        "written": "z = a",
        "expression": {"kind": "Loop", "operands": [{"kind": "column", "text": "a"}]},
    }
    with pytest.raises((InputError, msgspec.ValidationError), match="does not fit"):
        msgspec.convert(tree, Derived)


def patients(seed, rows=300):
    rng = np.random.default_rng(seed)
    kg, m, age = rng.normal(78, 12, rows), rng.normal(1.7, 0.1, rows), rng.integers(5, 110, rows)
    stay = rng.poisson(kg / m**2 / 4 + (age >= 65))
    came = [date(2020, 1, 1) + timedelta(int(days)) for days in rng.integers(0, 900, rows)]
    left = [day + timedelta(int(days)) for day, days in zip(came, stay, strict=True)]
    sex = rng.choice(["F", "M"], rows)
    raw = {"kg": pa.array(kg, mask=rng.random(rows) < 0.1), "m": m, "age": age, "sex": sex}
    by_hand = {
        "bmi": pa.array(kg / m**2, mask=np.asarray(raw["kg"].is_null())),
        "ages": np.array(["under 18", "18 to under 100", "100 or more"])[np.digitize(age, [18, 100])],
        "old_man": 1.0 * ((age >= 65) & (sex == "M")),
        "stay": 1.0 * stay,
    }
    return pa.table(raw | {"came": came, "left": left}), pa.table(by_hand)


DERIVE = ["bmi=kg/m^2", "ages=band(age,18,100)", "old_man=age>=65 and sex=='M'", "stay=days(left-came)"]
LINEAR = {"layer": "linear", "independent_rows": True, "target": "stay", "fill_gaps": True}


def test_a_model_takes_the_raw_columns_in_its_file_and_in_onnx(tmp_path):
    raw, by_hand = zip(patients(0), patients(1), strict=True)
    inputs, where = ["bmi", "ages", "old_man"], "stay < 11"
    fedelm_sites.train(raw, derive=DERIVE, columns=inputs, where=where, out=tmp_path / "m.parquet", **LINEAR)
    model, expected = fedelm.load(tmp_path / "m.parquet"), fedelm_sites.train(by_hand, where=where, **LINEAR)
    assert model.schema.categories[0].levels == ("under 18", "18 to under 100", "100 or more")
    new, new_by_hand = patients(2)
    predictions = model.predict(new.drop_columns(["came", "left"]))
    assert predictions == pytest.approx(expected.predict(new_by_hand))

    export_onnx(model, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    feed = {name: new[name].cast(pa.float64()).to_numpy() for name in ("kg", "m", "age")}
    (exported,) = session.run(["prediction"], feed | {"sex": new["sex"].to_numpy()})
    assert exported == pytest.approx(predictions)
    assert session.get_modelmeta().custom_metadata_map["fingerprint"] == model.fingerprint


def test_onnx_computes_every_expression_as_the_sites_do():
    from fedelm.export.columns import _column, raw_columns
    from fedelm.export.graph import Graph
    from fedelm.tables.schema import Feature, Schema

    days = {"start": [18319, 18628, np.nan, 18262], "end": [18322, 18627, 18262, 19723]}
    feed = {"a": [4, -9, 0.5, np.nan], "b c": [2, 1, np.nan, 3]}
    feed = {name: np.array(values) for name, values in feed.items()}
    feed |= {name: 86400.0 * np.array(values) for name, values in days.items()}
    feed["sex"] = CELLS["sex"].to_numpy()
    for text, expected in list(EXPECTED.items())[:-1]:
        options = ColumnOptions(derive=read_derived(f"z={text}"), missing=("a=-9",))
        feature = Feature("z", "number")
        schema = Schema(options=options, task="regression", targets=(), features=(feature,))
        graph = Graph(raw_columns(schema))
        graph.output("z", _column(graph, feature, schema), 11)
        session = onnxruntime.InferenceSession(graph.finished({}).SerializeToString())
        (found,) = session.run(None, {each.name: feed[each.name.lower()] for each in session.get_inputs()})
        assert found == pytest.approx(np.array(expected, float), nan_ok=True), text


def test_what_an_outcome_is_derived_from_is_no_input_unless_it_is_named():
    raw = [patients(0)[0]]
    model = fedelm_sites.train(raw, derive=[DERIVE[-1], "long=stay>7"], **LINEAR)
    assert [feature.name for feature in model.schema.features] == ["age", "kg", "m", "sex"]
    model = fedelm_sites.train(raw, derive=DERIVE[-1], columns=["came", "KG"], **LINEAR)
    assert [feature.name for feature in model.schema.features] == ["came", "kg"]
    with pytest.raises(InputError, match=r"no column 'agee', which columns names.*Did you mean 'age'"):
        fedelm_sites.train(raw, derive=DERIVE[-1], columns=["agee"], **LINEAR)


def test_a_duration_and_its_event_may_be_derived():
    raw, by_hand = patients(0)
    by_hand = by_hand.append_column("died", pa.array(1.0 * (raw["m"].to_numpy() > 1.65)))
    options = LINEAR | {"target": "died", "duration": "stay", "columns": ["old_man"]}
    model = fedelm_sites.train([raw], derive=[*DERIVE, "died=m>1.65"], **options)
    assert model.weights == pytest.approx(fedelm_sites.train([by_hand], **options).weights)


def test_a_stream_derives_its_new_rows_too(tmp_path):
    raw, by_hand = patients(0)
    models = []
    for name, table, options in ("raw", raw, {"derive": DERIVE}), ("by hand", by_hand, {}):
        pyarrow.csv.write_csv(table[:200], path := tmp_path / f"{name}.csv")
        options |= LINEAR | {"columns": ["bmi", "ages"], "engine": "inline"}
        with closing(fedelm_sites.follow([path], out=tmp_path / f"{name}.parquet", **options)) as updates:
            next(updates)
            with path.open("ab") as file:
                pyarrow.csv.write_csv(table[200:], file, pyarrow.csv.WriteOptions(include_header=False))
            models.append(next(updates))
    assert models[0].summary.rows.training == 300
    assert models[0].predict(raw) == pytest.approx(models[1].predict(by_hand))


def test_a_label_that_a_table_spells_otherwise_is_a_doubt():
    table = pa.table({"sex": ["female", "male"] * 20, "ward": ["a", "b", "c", "d"] * 10})
    (doubt,) = computed("z=sex == 'F'", table=table)[1]
    assert doubt.subject == "z" and "tests for neither" in doubt.text
    assert not computed("z=sex in ('F', 'Female') or ward == 'e'", table=table)[1]
