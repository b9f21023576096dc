"""The model file: Parquet with one row per neuron, and everything else as JSON in its metadata."""

import hashlib
import math
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fedelm.arrays import Array
from fedelm.errors import InputError, require
from fedelm.formats.codec import UNDECODABLE, to_tree, unpack_array
from fedelm.formats.record import VERSION, NewerError, decode, known
from fedelm.formats.storage import replacing

T = TypeVar("T")

_VERSION, _HEADER, _CHECKSUM = b"fedelm.format", b"fedelm.model", b"fedelm.sha256"
_COLUMNS = ("input_weights", "bias", "output_weights")
_CONDITIONS = 4
_RULE_COLUMNS = ("conditions", "gain")
"""From version 2, in a layer that has rules. A neuron fills the columns of its own kind, and the outputs."""


def write_model(model: object, path: Path) -> None:
    stored = to_tree(model)
    layer = stored.pop("layer")
    packed = layer.pop("weights"), layer.pop("biases"), stored.pop("weights"), stored["intercept"]
    A, b, B, intercept = (unpack_array(np.ndarray, array) for array in packed)
    columns = dict(zip(_COLUMNS, (A.T, b, B), strict=True))
    if rules := layer.pop("rules", None):
        conditions, gains = (unpack_array(np.ndarray, rules[name]) for name in ("conditions", "gains"))
        columns |= {
            "conditions": conditions.reshape(len(gains), math.prod(conditions.shape[1:])),
            "gain": gains,
        }
    if warp := layer.pop("warp"):
        stored["warp"] = unpack_array(np.ndarray, warp).tolist()
    stored |= {"activation": layer.pop("activation"), "intercept": intercept.tolist(), "layer": layer}
    header = msgspec.json.encode(stored)

    def filled(name: str, values: Array) -> pa.Array:
        others = [None] * (len(B) - len(values))
        cells = [*others, *values] if name in _RULE_COLUMNS else [*values, *others]
        return pa.array(cells, pa.float64() if values.ndim == 1 else pa.list_(pa.float64()))

    table = pa.table({name: filled(name, values) for name, values in columns.items()})
    metadata = {_VERSION: str(VERSION), _HEADER: header, _CHECKSUM: _checksum(header, *columns.values())}
    # Arrow's own schema would hold the header, and so any forest, a second time.
    with (
        replacing(path) as draft,
        draft.open("wb") as file,
        pq.ParquetWriter(file, table.schema, store_schema=False, use_dictionary=False) as writer,
    ):
        writer.write_table(table)
        writer.add_key_value_metadata(metadata)


def read_model(path: Path, kind: type[T]) -> T:
    require(path.is_file(), f"There is no model file {path}: check the path.")
    try:
        # A thread of Arrow's that still holds a Python object as the interpreter exits aborts the process.
        with path.open("rb") as file:
            parquet = pq.ParquetFile(file, pre_buffer=False, thrift_string_size_limit=2**31 - 1)
            return decode(*_read(parquet, path), kind)
    except (NewerError, msgspec.ValidationError) as error:
        raise InputError(f"{path} needs a newer fedelm ({error}): upgrade fedelm.") from None
    except InputError:
        raise
    except (OSError, pa.ArrowException, *UNDECODABLE) as error:
        raise InputError(
            f"{path} is damaged, or is not a model file: copy it again, or train a new one."
        ) from error


def _read(file: pq.ParquetFile, path: Path) -> tuple[dict[str, Any], int]:
    metadata = file.schema_arrow.metadata or {}
    require(_VERSION in metadata, f"{path} is not a fedelm model: give the file that training wrote.")
    version, table = known(int(metadata[_VERSION])), file.read(use_threads=False)
    names = (*_COLUMNS, *(_RULE_COLUMNS if _RULE_COLUMNS[0] in table.column_names else ()))
    A, b, B, *rules = (np.array(table[name].drop_null().to_pylist(), dtype=float) for name in names)
    if _checksum(metadata[_HEADER], A, b, B, *rules) != metadata[_CHECKSUM]:
        raise ValueError("wrong checksum")
    header = msgspec.json.decode(metadata[_HEADER])
    if others := [*set(table.column_names).difference(names), *header.keys() & {"weights"}]:
        raise NewerError(f"it has the field {others[0]!r}")
    inputs, intercept = len(header["encoding"]["inputs"]), np.array(header["intercept"], float)
    layer = {"weights": A.reshape(len(b), inputs).T, "biases": b, "activation": header.pop("activation")}
    layer |= header.get("layer", {})
    if "warp" in header:
        layer["warp"] = np.array(header.pop("warp"), float)
    if rules:
        layer["rules"] = {"conditions": rules[0].reshape(len(rules[1]), _CONDITIONS, 3), "gains": rules[1]}
    arrays = {"layer": layer, "weights": B.reshape(len(B), len(intercept)), "intercept": intercept}
    return header | to_tree(arrays), version


def _checksum(header: bytes, *arrays: Array) -> bytes:
    content = header + b"".join(array.astype("<f8").tobytes() for array in arrays)
    return hashlib.sha256(content).hexdigest().encode()
