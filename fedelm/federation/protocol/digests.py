"""Digests that are stored, by which a checkpoint or a stream knows its own run.

Each names the values that it covers, so that a new field of a dataclass leaves the stored digests valid.
A field that changes what a row means belongs here, and must add nothing while it has its default.
"""

import hashlib
from operator import attrgetter

import msgspec

from fedelm.features.encoding import Encoding
from fedelm.federation.protocol.streaming import AddRows
from fedelm.formats.codec import pack_array
from fedelm.tables.schema import Schema

_INPUT = attrgetter("role", "column", "level", "mean", "centre", "spread")
_FEATURE = attrgetter("name", "kind", "levels", "parts", "date_order")
_COLUMNS = attrgetter("missing", "positive", "weight", "group")
_LAYER = attrgetter("weights", "biases", "activation")


def statistics_of(encoding: Encoding) -> bytes:
    """It changes if any site's rows do."""
    return _digest(list(map(_INPUT, encoding.inputs)), encoding.target_centres)


def labels_of(schema: Schema, checksum: float) -> bytes:
    """It changes if a level or a class is renamed, or a row's target changes."""
    return _digest(schema.classes, [feature.levels for feature in schema.features], checksum)


def terms_of(request: AddRows) -> bytes:
    """All that stays fixed through a stream. Its classes may grow."""
    setup, encoding, schema = request.prepare, request.prepare.encoding, request.prepare.encoding.schema
    return _digest(
        schema.task,
        schema.targets,
        list(map(_FEATURE, schema.features)),
        _COLUMNS(schema.options),
        list(map(_INPUT, encoding.inputs)),
        () if schema.classes else (encoding.target_centres, encoding.target_spreads),
        _LAYER(setup.layer),
        setup.loss,
        request.holdout,
        request.forget,
        request.window,
        *([schema.options.dictionary.declared] if schema.options.dictionary else ()),
        *(feature.name for feature in schema.features if feature.duration),
        *(part for part in (setup.layer.rules, setup.layer.warp, encoding.exposure) if part is not None),
        *([setup.layer.forest] if setup.layer.forest else ()),
    )


def _digest(*values: object) -> bytes:
    return hashlib.sha256(msgspec.msgpack.encode(values, enc_hook=pack_array)).digest()
