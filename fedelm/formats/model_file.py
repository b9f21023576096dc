"""The model file: Parquet with one row per neuron, and everything else as JSON in its metadata."""

import hashlib
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fedelm.arrays import Array
from fedelm.errors import InputError, require
from fedelm.formats.codec import UNDECODABLE, from_tree, to_tree, unpack_array
from fedelm.formats.record import NewerError
from fedelm.formats.records import MODEL
from fedelm.formats.storage import replacing

T = TypeVar("T")

_VERSION, _HEADER, _CHECKSUM = b"fedelm.format", b"fedelm.model", b"fedelm.sha256"
_COLUMNS = ("input_weights", "bias", "output_weights")
_LAYER_KEYS = ("activation",)
"""The layer's fields that stand in the JSON."""


def write_model(model: object, path: Path) -> None:
    version, stored = MODEL.stored(to_tree(model))
    layer = stored.pop("layer")
    packed = layer.pop("weights"), layer.pop("biases"), stored.pop("weights"), stored["intercept"]
    A, b, B, intercept = (unpack_array(np.ndarray, array) for array in packed)
    header, arrays = msgspec.json.encode(stored | layer | {"intercept": intercept.tolist()}), (A.T, b, B)
    table = pa.table(
        [array if array.ndim == 1 else pa.array(list(array), pa.list_(pa.float64())) for array in arrays],
        names=_COLUMNS,
        metadata={_VERSION: str(version), _HEADER: header, _CHECKSUM: _checksum(header, *arrays)},
    )
    with replacing(path) as draft, draft.open("wb") as file:
        pq.write_table(table, file, store_schema=True, use_dictionary=False)


def read_model(path: Path, kind: type[T]) -> T:
    require(path.is_file(), f"There is no model file {path}: check the path.")
    try:
        with path.open("rb") as file:
            return from_tree(MODEL.tree(*_read(pq.ParquetFile(file), path)), kind)
    except (NewerError, msgspec.ValidationError) as error:
        raise InputError(f"{path} needs a newer fedelm ({error}): upgrade fedelm.") from None
    except InputError:
        raise
    except (OSError, pa.ArrowException, *UNDECODABLE) as error:
        raise InputError(
            f"{path} is damaged, or is not a model file: copy it again, or train a new one."
        ) from error


def _read(file: pq.ParquetFile, path: Path) -> tuple[int, dict[str, Any]]:
    metadata = file.schema_arrow.metadata or {}
    require(_VERSION in metadata, f"{path} is not a fedelm model: give the file that training wrote.")
    version, table = int(metadata[_VERSION]), file.read()
    MODEL.tree(version, {})  # A later version may have other columns.
    A, b, B = (np.array(table[name].to_pylist(), dtype=float) for name in _COLUMNS)
    if _checksum(metadata[_HEADER], A, b, B) != metadata[_CHECKSUM]:
        raise ValueError("wrong checksum")
    if others := [name for name in table.column_names if name not in _COLUMNS]:
        raise NewerError(f"it has the column {others[0]!r}")
    header = msgspec.json.decode(metadata[_HEADER])
    A, intercept = (
        A.reshape(len(b), len(header["encoding"]["inputs"])).T,
        np.array(header["intercept"], float),
    )
    if others := [key for key in ("layer", "weights") if key in header]:
        raise NewerError(f"it has the field {others[0]!r}")
    layer = {"weights": A, "biases": b} | {key: header.pop(key) for key in _LAYER_KEYS if key in header}
    arrays = {"layer": layer, "weights": B.reshape(len(b), len(intercept)), "intercept": intercept}
    return version, header | to_tree(arrays)


def _checksum(header: bytes, *arrays: Array) -> bytes:
    content = header + b"".join(array.astype("<f8").tobytes() for array in arrays)
    return hashlib.sha256(content).hexdigest().encode()
