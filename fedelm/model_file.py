"""The model file: Parquet with one row per neuron, and everything else as JSON in its metadata."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fedelm.arrays import Array
from fedelm.errors import InputError, require
from fedelm.hidden import HiddenLayer
from fedelm.model import Model
from fedelm.options import Activation
from fedelm.storage import replacing
from fedelm.summary import Summary
from fedelm.tables.encoding import Encoding

FORMAT_VERSION = 1

_VERSION, _HEADER, _CHECKSUM = b"fedelm.format", b"fedelm.model", b"fedelm.sha256"
_COLUMNS = ("input_weights", "bias", "output_weights")


@dataclass(frozen=True)
class _Header:
    encoding: Encoding
    activation: Activation
    intercept: tuple[float, ...]
    sharpness: tuple[float, ...] | None
    summary: Summary


def save(model: Model, path: Path) -> None:
    layer = model.layer
    header = msgspec.json.encode(
        _Header(
            model.encoding, layer.activation, tuple(model.intercept.tolist()), model.sharpness, model.summary
        )
    )
    arrays = layer.weights.T, layer.biases, model.weights
    table = pa.table(
        [array if array.ndim == 1 else pa.array(list(array), pa.list_(pa.float64())) for array in arrays],
        names=_COLUMNS,
        metadata={_VERSION: str(FORMAT_VERSION), _HEADER: header, _CHECKSUM: _checksum(header, *arrays)},
    )
    with replacing(path) as draft, draft.open("wb") as file:
        pq.write_table(table, file, store_schema=True, use_dictionary=False)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model file, as written by `fedelm coordinate`, `Model.save` or an estimator's `save`."""
    path = Path(path)
    require(path.is_file(), f"There is no model file {path}: check the path.")
    try:
        with path.open("rb") as file:
            return _read(pq.ParquetFile(file), path)
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError, pa.ArrowException, msgspec.DecodeError) as error:
        raise _damaged(path) from error


def _read(file: pq.ParquetFile, path: Path) -> Model:
    metadata = file.schema_arrow.metadata or {}
    require(_VERSION in metadata, f"{path} is not a fedelm model: give the file that training wrote.")
    version = int(metadata[_VERSION])
    require(
        version <= FORMAT_VERSION,
        f"{path} has model format {version}, and this fedelm reads up to {FORMAT_VERSION}: upgrade fedelm.",
    )
    table = file.read()
    A, b, B = (np.array(table[name].to_pylist(), dtype=float) for name in _COLUMNS)
    if _checksum(metadata[_HEADER], A, b, B) != metadata[_CHECKSUM]:
        raise _damaged(path)
    try:
        header = msgspec.json.decode(metadata[_HEADER], type=_Header)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is intact, but needs a newer fedelm ({error}): upgrade fedelm.") from None
    return Model(
        encoding=header.encoding,
        layer=HiddenLayer(A.reshape(len(b), len(header.encoding.inputs)).T.copy(), b, header.activation),
        weights=B.reshape(len(b), len(header.intercept)),
        intercept=np.array(header.intercept),
        sharpness=header.sharpness,
        summary=header.summary,
    )


def _checksum(header: bytes, *arrays: Array) -> bytes:
    content = header + b"".join(array.astype("<f8").tobytes() for array in arrays)
    return hashlib.sha256(content).hexdigest().encode()


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged, or is not a model file: copy it again, or train a new one.")
