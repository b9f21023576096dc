from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from fedelm.features.encoding import Encoding, Input
from fedelm.federation.protocol.digests import statistics_of, terms_of
from fedelm.layers.hidden import HiddenLayer
from fedelm.tables.options import ColumnOptions
from fedelm.tables.schema import Feature, Schema

OPTIONS = ColumnOptions(target=("y",))
SCHEMA = Schema(options=OPTIONS, task="regression", targets=("y",), features=(Feature("x", "number"),))
ENCODING = Encoding(SCHEMA, (Input("number", 0, mean=1.5, centre=1.5, spread=2.0),), (0.5,), (4.0,))


def terms(encoding=ENCODING, bias=0.25):
    layer = HiddenLayer(np.ones((1, 1)), np.array([bias]), "sigmoid")
    prepare = SimpleNamespace(encoding=encoding, layer=layer, loss="squared")
    return terms_of(SimpleNamespace(prepare=prepare, holdout=0.0, forget=1.0, window=100))


def test_the_digests_of_stored_checkpoints_and_streams_stay_valid():
    assert (statistics_of(ENCODING).hex()[:16], terms().hex()[:16]) == (
        "6e9aa79849f445ed",
        "5b701574199adfdc",
    )


def test_other_statistics_columns_or_neurons_change_them():
    moved = replace(ENCODING, inputs=(replace(ENCODING.inputs[0], mean=1.6),))
    weighted = replace(ENCODING, schema=replace(SCHEMA, options=replace(OPTIONS, weight="w")))
    renamed = replace(ENCODING, schema=replace(SCHEMA, features=(Feature("z", "number"),)))
    assert statistics_of(moved) != statistics_of(ENCODING)
    assert len({terms(), terms(moved), terms(weighted), terms(renamed), terms(bias=0.5)}) == 5
