"""A model as ONNX, from raw columns to predictions. It needs the `onnx` extra."""

import os
from importlib.util import find_spec
from pathlib import Path

from fedelm.errors import require
from fedelm.events import Notice, Observer, ignore
from fedelm.formats.storage import replacing
from fedelm.model.network import Model
from fedelm.tables.names import listing


def export_onnx(model: Model, path: str | os.PathLike[str], *, observer: Observer = ignore) -> None:
    """Write the ONNX file, atomically.

    It has one input per raw column, named as the column, with one entry per row: strings for a
    category, and doubles for a number or a time. Its outputs are `prediction` and, for a calibrated
    classifier, `probabilities`, shaped as those of `Model.predict` and `Model.predict_proba`.
    For a time to an event they are the relative hazard and the `risk` at the horizon of `Model.at`.
    The observer hears of columns that the graph cannot take as they are written.
    """
    require(
        Path(path).suffix.lower() in ("", ".onnx", ".pb"),
        f"fedelm exports only ONNX, and {Path(path).name} names another format: end the name in .onnx.",
    )
    require(find_spec("onnx"), "Exporting needs the onnx package: pip install 'fedelm[onnx]'.")
    from fedelm.export.network import network

    with replacing(Path(path)) as draft:
        draft.write_bytes(network(model).SerializeToString())
    if model.horizon:
        observer(
            Notice(
                f"The output `risk` is that of an event by {model.horizon:,.12g}. --horizon sets the time."
            )
        )
    features, options = model.schema.features, model.schema.options
    derived = filter(None, (options.derived(feature.name) for feature in features))
    dates = [node.text for each in derived for node in each.expression.nodes() if node.kind == "dates"]
    if times := [*dict.fromkeys([*(each.name for each in features if each.kind == "time"), *dates])]:
        text = (
            f"ONNX cannot read dates or times. Give it {listing(times)} as seconds since 1970-01-01 "
            "on the local clock (since midnight for a time of day), and NaN where a cell is missing."
        )
        observer(Notice(text, warning=True))
