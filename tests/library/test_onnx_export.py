import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pytest

import fedelm
from fedelm import InputError
from fedelm.features.encoding import Input
from fedelm.onnx_export import export_onnx
from federations import blobs, curves, train


@pytest.fixture
def agrees(tmp_path):
    """Checks that onnxruntime gives the model's own answers on a table."""

    def check(model, table, **replaced):
        path = tmp_path / "model.onnx"
        export_onnx(model, path)
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path)
        feed = {item.name: column(table[item.name]) for item in session.get_inputs()} | replaced
        prediction, *probabilities = session.run(None, feed)
        if model.schema.task == "regression":
            np.testing.assert_allclose(prediction, model.predict(table), rtol=1e-8, atol=1e-8, strict=True)
        else:
            np.testing.assert_array_equal(prediction, model.predict(table), strict=True)
        assert len(probabilities) == (model.sharpness is not None)
        for found in probabilities:
            np.testing.assert_allclose(found, model.predict_proba(table), atol=1e-9, strict=True)

    return check


def column(values):
    return values.fill_null("").to_numpy() if values.type == pa.string() else values.to_numpy().astype(float)


@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "relu", "rbf"])
def test_activations(agrees, activation):
    agrees(train([curves()], ["y", "z"], activation=activation), curves(seed=1))


@pytest.mark.parametrize(
    ("labels", "calibrate"),
    [([-1, 1], True), ([3, 5, 9], False), (["no", "sí"], False), (["a", "b", "c"], True)],
)
def test_classes(agrees, labels, calibrate):
    table = blobs(classes=len(labels))
    table = table.set_column(4, "y", pa.array(labels).take(table["y"]))
    agrees(train([table], calibrate=calibrate), blobs(seed=1))


def test_several_labels(agrees):
    table = blobs().append_column("q", pa.array(np.arange(300) % 2))
    table = table.set_column(4, "y", pa.array((table["y"].to_numpy() > 0).astype(int)))
    agrees(train([table], ["y", "q"]), blobs(seed=1))


def test_levels_and_missing_cells_as_people_write_them(agrees):
    random = np.random.default_rng(0)
    levels = ["New York", "Zürich", "a.c", "(x|y)*", "1", "0.5", "-2", "10", None]
    chosen = random.integers(len(levels), size=300)
    x = np.where(random.random(300) < 0.2, -9, random.normal(size=300))
    table = pa.table({"place": pa.array(levels).take(chosen), "x": x, "y": chosen + np.sin(x)})
    model = train([table], missing=("x=-9", "place=unknown", "99"), categorical=("place",), lambda1=0.01)

    respelled = [" new  YORK ", "ZU\u0308RICH", "1.0", "+01", "TRUE", ".50", "-2.00", "10.0", "New\xa0York"]
    unseen = ["abc", "x", "Newyork", "100", "2", "0", "0.05", "New York City"]
    absent = ["", " ", "?", "n/a", "NULL", "#DIV/0!", "Unknown", "99.0"]
    places = [*levels, *respelled, *unseen, *absent]
    agrees(model, pa.table({"place": places, "x": np.resize([0.3, -9, np.nan, 99, -1.5], len(places))}))


def test_times_are_taken_as_seconds(agrees):
    seconds = np.random.default_rng(0).integers(-(10**8), 2 * 10**9, 300)
    absent = np.arange(300) % 10 == 0
    table = curves().append_column("at", pa.array(seconds, pa.timestamp("s"), mask=absent))
    model = train([table], lambda1=0.01)
    assert "at (hour sine)" in model.schema.numbers
    agrees(model, table, at=np.where(absent, np.nan, seconds))


def test_columns_may_have_the_names_of_the_graphs_own_values(agrees):
    table = blobs().rename_columns(["v0", "v3", "prediction", "probabilities", "y"])
    agrees(train([table]), table)


def test_a_model_without_neurons(agrees):
    model = train([curves()], lambda1=1e6)
    assert model.neurons_kept == 0
    agrees(model, curves(seed=1))


def test_without_the_extra_it_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InputError, match=r"fedelm\[onnx\]"):
        export_onnx(train([curves()]), tmp_path / "model.onnx")


def test_awkward_and_very_many_levels_match(tmp_path):
    levels = [
        "İzmir",
        "\u0131sparta",
        "Straße",
        *(f"{'a long name of a level ' * 4}{n}" for n in range(1500)),
    ]
    known = pa.table({"place": levels * 3, "y": np.tile(np.arange(len(levels)) % 5 + 0.5, 3)})
    model = train([known], neurons=3, lambda1=0.0, categorical=("place",))
    model = replace(
        model,
        encoding=replace(
            model.encoding, inputs=(*model.encoding.inputs[:-1], Input("level", 0, len(levels)))
        ),
    )
    export_onnx(model, tmp_path / "model.onnx")
    asked = [*levels[:5], "elsewhere", ""]
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {"place": np.array(asked, object)}
    )
    np.testing.assert_allclose(found, model.predict({"place": asked}), rtol=1e-9)


def test_another_formats_suffix_is_refused(tmp_path):
    with pytest.raises(fedelm.InputError, match="only ONNX"):
        export_onnx(train([blobs()], neurons=3), tmp_path / "m.sql")
