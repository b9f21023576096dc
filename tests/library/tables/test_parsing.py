import struct

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from fedelm.errors import InputError
from fedelm.tables.parsing import parse, parse_batches
from fedelm.tables.readers.sources import open_source
from fedelm.tables.schema import MISSING, UNKNOWN_CLASS

TRAINING = pa.table(
    {
        "dose": [1.0, 2.0, 3.0, 4.0],
        "ward": ["north", "south"] * 2,
        "patient_id": ["p1", "p1", "p2", "p2"],
        "w": [1.0, 0.5, 0.0, 2.0],
        "y": ["ill", "well"] * 2,
    }
)


def test_new_rows_follow_the_schema_and_its_options(load, write):
    model = load(TRAINING, weight="w", group=("patient_id",), missing=("dose=0",))
    assert model.rows.weights.tolist() == [1, 0.5, 0, 2]
    rows = model.parse(write("Y,extra,WARD,Dose\nWELL,a,South,0\ndead,b,east,5\n,c,,6\n"))
    np.testing.assert_array_equal(rows.numbers.ravel(), [np.nan, 5, 6])
    assert rows.levels.ravel().tolist() == [1, 2, MISSING]
    np.testing.assert_array_equal(rows.targets.ravel(), [1, UNKNOWN_CLASS, np.nan])
    assert rows.weights.tolist() == [1, 1, 1]


def test_prediction_needs_only_the_features(load):
    model = load(TRAINING, weight="w", group=("patient_id",))
    features = TRAINING.select(["ward", "dose"])
    rows = model.parse(features, "absent")
    np.testing.assert_array_equal(rows.numbers, model.rows.numbers)
    assert np.isnan(rows.targets).all()
    with pytest.raises(InputError, match="no column 'y'"):
        model.parse(features)
    with pytest.raises(InputError, match=r"no column 'dose'.*Did you mean 'doses'"):
        model.parse(features.rename_columns(["ward", "doses"]), "absent")


@pytest.mark.parametrize(("cell", "problem"), [("secret", "not a number"), (-np.inf, "infinite")])
def test_a_bad_cell_is_named_but_not_quoted(load, cell, problem):
    with pytest.raises(InputError, match=rf"row 2, column 'dose'.*{problem}") as caught:
        load(TRAINING).parse(pa.table({"dose": [None, cell], "ward": ["a", "b"], "w": [1, 1]}), "absent")
    assert str(cell) not in str(caught.value)
    assert str(cell) in caught.value.detail


def test_a_multilabel_target_must_be_0_or_1(load):
    model = load(pa.table({"x": [1, 2], "y": [0, 1], "z": [1, 0]}), target=("y", "z"))
    with pytest.raises(InputError, match="row 1, column 'z'"):
        model.parse(pa.table({"x": [1], "y": [None], "z": [2]}))


def test_floats_pass_through_exactly(load):
    values = np.random.default_rng(0).integers(0, 2**64, 500, dtype=np.uint64).view(np.float64)
    values = np.append(values[np.isfinite(values)], [-0.0, 5e-324])
    rows = load(pa.table({"x": values, "y": values})).rows
    assert rows.numbers.tobytes() == rows.targets.tobytes() == values.tobytes()


def test_raw_batches_stand_beside_their_rows(load, small_batches):
    data = pa.table({"x": np.arange(600.0), "y": np.arange(600.0)})
    source, schema, heard = open_source(data), load(data).schema, []
    for batch, rows in parse_batches(source, schema, targets="absent", on_rows=heard.append):
        assert batch["x"].to_pylist() == rows.numbers.ravel().tolist()
    assert [len(rows) for rows in parse(source, schema)] == [256, 256, 88]
    assert heard == [256, 512, 600]


def test_the_draw_is_the_documented_hash(load):
    golden, size = 0x9E3779B97F4A7C15, 2**64

    def mix(z):
        z %= size
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % size
        z = (z ^ z >> 27) * 0x94D049BB133111EB % size
        return z ^ z >> 31

    def token(value):
        if isinstance(value, str):
            return sum(mix(golden * (256 * at + byte + 1)) for at, byte in enumerate(value.lower().encode()))
        return 0x7FF8000000000000 if value is None else struct.unpack("<Q", struct.pack("<d", value + 0.0))[0]

    columns = {"a": [1.5, -0.0, None, 4.0], "B": ["Nørd", None, "Nørd", "Nørd"], "y": ["p", "q", "p", "q"]}
    expected = [
        (mix(sum(mix(token(value) + golden * j) for j, value in enumerate(row, 1))) >> 11) / 2**53
        for row in zip(columns["a"], columns["B"], strict=True)
    ]
    assert load(pa.table(columns).select(["y", "B", "a"])).rows.draw.tolist() == expected


def test_draws_are_even_and_independent_on_a_regular_grid(load):
    a, b = np.divmod(np.arange(10_000), 100)
    draw = load(pa.table({"a": a, "b": b, "y": a % 2})).rows.draw
    assert len(set(draw)) == len(draw)
    assert stats.kstest(draw, "uniform").pvalue > 0.001
    assert abs(np.corrcoef(draw[1:], draw[:-1])[0, 1]) < 0.04


def test_the_draw_ignores_weights_and_ignored_columns(load):
    bare = load(TRAINING.select(["dose", "ward", "y"])).rows.draw
    np.testing.assert_array_equal(load(TRAINING, weight="w").rows.draw, bare)
    np.testing.assert_array_equal(load(TRAINING, ignore=("w",)).rows.draw, bare)


@pytest.mark.parametrize("ignore", [(), ("patient_id",)])
def test_a_group_shares_one_draw(load, ignore):
    first, second, third, fourth = load(TRAINING, group=("Patient_ID",), ignore=ignore).rows.draw
    assert first == second != third == fourth


def test_a_group_is_the_same_however_a_site_writes_it(load, write):
    typed = pa.table({"g": [7], "day": np.array(["2024-02-13"], "datetime64[D]"), "x": [1], "y": [0]})
    text = write("g,day,x,y\n7.0,13/02/2024,2,1\n")
    first, second = load(typed, text, group=("g", "day"), ignore=("day",)).rows.draw
    assert first == second
