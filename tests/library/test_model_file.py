import hashlib
import json
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import fedelm
from fedelm.formats.storage import replacing
from federations import blobs, curves, train

STORED = Path(__file__).with_name("stored")


@pytest.fixture
def saved(tmp_path):
    train([blobs()], neurons=10).save(tmp_path / "model.parquet")
    return tmp_path / "model.parquet"


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (blobs(), {"holdout": 0.2}),
        (blobs(), {"lambda1": 1e6}),
        (blobs().select(["y"]).append_column("x", [[1.0] * 300]), {}),
        (curves(), {"target": ["y", "z"], "loss": "l21", "activation": "rbf"}),
        (curves(), {"lambda1": 0.0, "lambda2": 0.0, "curvature": "gram", "neurons": 5}),
    ],
    ids=["classes", "no neuron", "no input", "robust", "plain"],
)
def test_a_model_comes_back_bit_for_bit_with_one_row_per_neuron(table, options, tmp_path):
    model = train([table], **options)
    model.save(tmp_path / "model.parquet")
    loaded = fedelm.load(tmp_path / "model.parquet")
    np.testing.assert_array_equal(loaded.decision_function(table), model.decision_function(table))
    assert (loaded.summary, loaded.encoding, loaded.sharpness) == (
        model.summary,
        model.encoding,
        model.sharpness,
    )
    assert len(pq.read_table(tmp_path / "model.parquet")) == model.neurons_kept
    assert model.weights.any(axis=1).all()


def test_damage_is_an_error_or_changes_nothing(saved):
    whole, table, random = saved.read_bytes(), blobs(20), np.random.default_rng(0)
    expected, refused = fedelm.load(saved).predict_proba(table), 0
    for place in random.integers(len(whole), size=150):
        saved.write_bytes(whole[:place] + bytes([whole[place] ^ 0x10]) + whole[place + 1 :])
        try:
            np.testing.assert_array_equal(fedelm.load(saved).predict_proba(table), expected)
        except fedelm.InputError:
            refused += 1
    assert refused > 50


def test_a_cut_a_foreign_and_a_missing_file_each_get_their_message(saved):
    saved.write_bytes(saved.read_bytes()[:-9])
    with pytest.raises(fedelm.InputError, match="damaged"):
        fedelm.load(saved)
    pq.write_table(blobs(), saved)
    with pytest.raises(fedelm.InputError, match="not a fedelm model"):
        fedelm.load(saved)
    with pytest.raises(fedelm.InputError, match="no model file"):
        fedelm.load(saved.with_name("other"))


def rewritten(path, change=lambda header: None, version=None):
    """The file as a later release might write it, with a checksum that fits."""
    table = pq.read_table(path)
    metadata = dict(table.schema.metadata)
    change(header := json.loads(metadata[b"fedelm.model"]))
    metadata[b"fedelm.model"] = content = json.dumps(header).encode()
    content += b"".join(np.array(column.to_pylist(), "<f8").tobytes() for column in table.columns)
    metadata[b"fedelm.sha256"] = hashlib.sha256(content).hexdigest()
    metadata[b"fedelm.format"] = version or metadata[b"fedelm.format"]
    pq.write_table(table.replace_schema_metadata(metadata), path)
    return path


def test_a_newer_format_asks_for_an_upgrade(saved):
    with pytest.raises(fedelm.InputError, match=r"format 99.*upgrade"):
        fedelm.load(rewritten(saved, version="99"))


@pytest.mark.parametrize(
    "place",
    [
        lambda header: header,
        lambda header: header["encoding"],
        lambda header: header["encoding"]["inputs"][1],
        lambda header: header["encoding"]["schema"]["features"][0],
        lambda header: header["encoding"]["schema"]["options"],
        lambda header: header["summary"]["options"],
    ],
)
def test_a_field_that_could_change_a_result_asks_for_an_upgrade(saved, place):
    with pytest.raises(fedelm.InputError, match=r"'novel'.*upgrade"):
        fedelm.load(rewritten(saved, lambda header: place(header).update(novel="log")))


def test_a_field_that_only_describes_the_run_is_skipped(saved):
    before = fedelm.load(saved).summary
    assert fedelm.load(rewritten(saved, lambda header: header["summary"].update(host="x"))).summary == before


def test_a_dictionary_of_values_is_one_row(saved):
    model, table = fedelm.load(saved), blobs(1)
    np.testing.assert_array_equal(model.predict_proba(table.to_pylist()[0]), model.predict_proba(table))
    with pytest.raises(fedelm.InputError, match="equally long"):
        model.predict_proba({"x0": [1.0], "x1": [2.0, 3.0]})


def test_an_option_of_a_later_release_asks_for_an_upgrade(saved):
    model = fedelm.load(saved)
    object.__setattr__(model.summary.options, "loss", "huber")
    model.save(saved)
    with pytest.raises(fedelm.InputError, match=r"needs a newer fedelm.*huber"):
        fedelm.load(saved)


def test_a_stored_model_of_format_1_predicts_as_it_did():
    """Never write these two files again: users hold models like this one."""
    model, rows = fedelm.load(STORED / "format-1.parquet"), STORED / "format-1.csv"
    expected = pyarrow.csv.read_csv(rows)
    assert model.predict(rows).tolist() == expected["predicted"].to_pylist()
    probabilities = np.column_stack([expected[f"probability_{label}"] for label in model.classes])
    np.testing.assert_allclose(model.predict_proba(rows), probabilities, rtol=1e-9)


@pytest.mark.parametrize("name", ["grown", "logistic", "poisson", "private"])
def test_a_stored_model_of_format_2_predicts_as_it_did(name, tmp_path):
    """Never write these files again. For a number, the expected values include its 90% interval."""
    path, rows = STORED / "model-2" / f"{name}.parquet", STORED / "model-2" / "rows.csv"
    assert pq.read_metadata(path).metadata[b"fedelm.format"] == b"2"
    model, expected = fedelm.load(path), json.loads(path.with_name("expected.json").read_text())[name]
    if model.schema.task == "regression":
        found = np.column_stack([model.predict(rows), *model.predict_interval(rows, 0.9)])
    else:
        found = model.predict_proba(rows)
    np.testing.assert_allclose(found, expected, rtol=1e-9)
    model.save(tmp_path / "again.parquet")
    assert fedelm.load(tmp_path / "again.parquet").summary == model.summary


def test_a_model_takes_a_files_options_as_keywords(saved):
    model, table, path = fedelm.load(saved), blobs(20), saved.with_name("rows.csv")
    table.to_pandas().to_csv(path, sep=";", decimal=",", encoding="utf-16-le", index=False)
    options = {"encoding": "utf-16-le", "decimal": ","}
    np.testing.assert_array_equal(model.predict(path, **options), model.predict(table))
    np.testing.assert_allclose(model.predict_proba(path, **options), model.predict_proba(table))
    with pytest.raises(fedelm.InputError, match="Did you mean 'decimal'"):
        model.decision_function(path, decimals=",")


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(saved):
    before = saved.read_bytes()
    with pytest.raises(KeyboardInterrupt), replacing(saved) as draft:
        draft.write_bytes(b"half")
        raise KeyboardInterrupt
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (before, [saved])
