from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow as pa

from federations import curves, train


def test_it_agrees_with_predict(fedelm, regressor):
    assert fedelm("export", "model.parquet", "--out", "out.onnx").status == 0
    table = curves(50, seed=1)
    feed = {name: table[name].to_numpy() for name in ("x0", "x1", "x2")}
    (exported,) = onnxruntime.InferenceSession("out.onnx").run(None, feed)
    printed = np.array(list(fedelm("predict", "model.parquet", "new.csv").columns.values()), dtype=float)
    np.testing.assert_allclose(exported, printed.T, rtol=1e-9)


def test_it_names_the_columns_that_it_cannot_take_raw(fedelm):
    days = pa.array(np.arange(300, dtype=np.int32) % 200, pa.date32())
    train([curves().append_column("visit", days)]).save("model.parquet")
    assert (
        "Warning: ONNX cannot read dates or times. Give it 'visit'" in fedelm("export", "model.parquet").err
    )
    assert Path("model.onnx").exists()


def test_it_spares_the_model(fedelm, regressor):
    assert fedelm("export", "model.parquet", "--out", "model.parquet").refused("input")
