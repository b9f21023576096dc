from dataclasses import dataclass, fields, replace

import numpy as np
import pytest

from fedelm.tables.inference.agreement import agree, infer_task
from fedelm.tables.inference.survey import survey
from fedelm.tables.options import ColumnOptions, Disclosure, FileOptions
from fedelm.tables.parsing import parse
from fedelm.tables.readers.sources import open_source
from fedelm.tables.schema import Rows, Schema


@dataclass
class Loaded:
    descriptions: dict
    schema: Schema
    rows: Rows

    @property
    def kinds(self):
        return {feature.name: feature.kind for feature in self.schema.features}

    @property
    def left_out(self):
        return {column.name: column.reason for column in self.schema.left_out}

    def numbers(self, name):
        return self.rows.numbers[:, self.schema.numbers.index(name)]

    def parse(self, data, targets="required"):
        return Rows.joined(self.schema, parse(open_source(data), self.schema, targets=targets))

    def assert_same_rows(self, other):
        for field in fields(Rows):
            np.testing.assert_array_equal(getattr(self.rows, field.name), getattr(other.rows, field.name))


@pytest.fixture(scope="session")
def load():
    """Take tables from opening to rows, as sites s1, s2, ... of one run."""

    def run(*tables, target=("y",), file=None, disclosure=None, **columns):
        options = ColumnOptions(target=target, **columns)
        sources = {f"s{n}": open_source(data, FileOptions(**file or {})) for n, data in enumerate(tables, 1)}
        surveys = {
            site: survey(source, options, disclosure or Disclosure()) for site, source in sources.items()
        }
        task = infer_task({site: found.describe(None) for site, found in surveys.items()}, options)
        descriptions = {site: found.describe(task) for site, found in surveys.items()}
        schema = agree(descriptions, replace(options, task=task))
        rows = Rows.joined(schema, (rows for source in sources.values() for rows in parse(source, schema)))
        return Loaded(descriptions, schema, rows)

    return run


@pytest.fixture
def write(tmp_path):
    def run(content, name="site.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return run


@pytest.fixture
def small_batches(monkeypatch):
    """Batches of 256 rows, so that a small file has several."""
    monkeypatch.setattr("fedelm.tables.limits.BATCH_CELLS", 1)
