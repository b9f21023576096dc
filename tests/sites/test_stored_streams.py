"""Streams of format 2, made from generated rows. Never write them again: users hold files like these."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from sklearn.linear_model import LogisticRegression

from fedelm.formats.codec import unseal
from fedelm.tables.parsing import parse
from fedelm.tables.readers.sources import open_source
from fedelm.tables.schema import Rows
from streams import GRANTED, Followed, is_optimal, line

STORED = Path(__file__).with_name("stored")
OPTIONS = {"tol": 1e-6, "calibrate": False}
LINEAR = OPTIONS | {"layer": "linear", "C": 1.0}
GROWN = OPTIONS | {"layer": "grown", "neurons": 12, "loss": "logistic", "lambda1": 0.0}


def resumed(name, folder, sites, **options):
    followed = Followed(folder, [None] * sites, **options)
    shutil.copytree(STORED / name, folder, dirs_exist_ok=True)
    files = [folder / "model.stream", *folder.glob("state/*/stream.state")]
    assert [unseal(path.read_bytes(), int)[0] for path in files] == [2] * (1 + sites)
    followed.seat(0, 1)
    return followed


def test_a_stream_goes_on_from_the_middle_of_every_kind_of_trouble(tmp_path):
    """Update 1 rose to level 9 and is held back, and s2 has left since.

    Site s0 has deleted its first file, set aside a word, and doubts 3 rows at level 1000. The file of s1
    ends in a torn row. counted.csv holds the rows that these two have counted.
    """
    sites = resumed("stream-2", tmp_path, 3, rules=GRANTED, **LINEAR)
    sites.file(0, "back.csv.gz").write_bytes(gzip.compress((tmp_path / "deleted.csv").read_bytes()))
    new = [line(15, 20, level=9), line(20, 21, level=9)]
    model = sites.update(*new)
    before, entry = model.summary.history[-2:]
    assert before.held_back and (entry.published, entry.left, entry.set_aside) == (2, ("s2",), 5)
    counted = pyarrow.csv.read_csv(tmp_path / "counted.csv")
    assert is_optimal(model, *sites.optimum(model, [counted, *new]))

    entry = sites.update(line(10, 22, level=1000), line(10, 23, level=1000)).summary.history[-1]
    assert (entry.rows, entry.set_aside) == (len(counted) + 35 + 23, 2)
    (listed,) = map(json.loads, (tmp_path / "state/s0/set-aside.jsonl").read_text().splitlines())
    assert listed["row"]["x0"] == "word"


def test_a_stream_with_a_grown_layer_and_a_likelihood_goes_on(tmp_path):
    sites = resumed("stream-2-grown", tmp_path, 2, **GROWN)
    record = sites.checkpoint.progress.stream
    model = sites.update(pyarrow.csv.read_csv(sites.file(1))[::3])
    table = pa.concat_tables(pyarrow.csv.read_csv(sites.file(site)) for site in range(2))
    assert record.layer.rules is not None and model.summary.rows.training == len(table)
    rows = Rows.joined(model.schema, parse(open_source(table), model.schema))
    H, summary = record.layer(model.encoding.features(rows)), model.summary
    batch = LogisticRegression(C=summary.C / summary.options.lambda2, tol=1e-9, max_iter=1000)
    expected = batch.fit(H, table["y"]).predict_proba(H)
    stale = np.abs(record.model.predict_proba(table) - expected).max()
    assert model.predict_proba(table) == pytest.approx(expected, abs=stale / 5)
