"""The curious coordinator takes a run's training rows from all the rows, and is left with the holdout."""

import numpy as np
import pyarrow as pa
import pytest

import fedelm_sites
from curious import Curious
from fedelm.federation.protocol.columns import CountCells, SumColumns
from fedelm.tables.parsing import parse
from fedelm.tables.readers.sources import open_source
from federations import dealt
from hosted import Heard

ROWS = 500


def patients(**more):
    random, turn = np.random.default_rng(1), np.arange(ROWS)
    columns = {
        "age": random.normal(5000, 900, ROWS).round(3),
        "assay": pa.array(random.normal(900, 90, ROWS).round(3), mask=turn % 50 != 7),
        "ward": np.where(turn % 45 == 3, "icu", random.choice(["east", "west"], ROWS)),
        "stage": np.where(turn % 40 == 1, "late", random.choice(["early", "mid"], ROWS)),
    }
    return pa.table(columns | more)


@pytest.mark.parametrize("grouped", [False, True])
def test_no_class_level_or_sparse_column_of_the_model_has_a_few_held_out_people(monkeypatch, grouped):
    table, curious, heard = (
        patients(patient=[f"p{row}" for row in range(ROWS)]),
        Curious(monkeypatch),
        Heard(),
    )
    table, options = (table.take(np.arange(ROWS).repeat(2)), {"group": "patient"}) if grouped else (table, {})
    options |= {"target": "stage", "ignore": "patient", "layer": "linear", "fill_gaps": True, "C": 1}
    model = fedelm_sites.train(dealt(table, 3), holdout=0.2, engine="inline", observer=heard, **options)
    (rows,) = parse(open_source(table), model.schema)
    late, drawn = rows.targets[:, 0] == 1, rows.draw < 0.2
    held = drawn & ~late
    rare = [late, ~np.isnan(rows.numbers[:, 1]), np.array(table["ward"]) == "icu"]
    assert all(0 < len(set(rows.draw[cell & drawn & (cell is late or ~late)])) < 5 for cell in rare)

    (sums,) = (sums for request, sums in curious.heard if isinstance(request, SumColumns))
    assert sums["classes"][1] == late.sum() and "only trains" in heard.text
    assert model.summary.holdout.rows == held.sum()
    # No mix of the inputs marks the rare level or the sparse column, so neither does one of their sums.
    X = np.column_stack([np.ones(len(rows)), model.encoding.features(rows)])[held]
    for cell in rare[1:]:
        assert np.sum((cell[held] - X @ np.linalg.lstsq(X, cell[held])[0]) ** 2) > 0.5
    # The people who went back to training are in all the counts of the columns, or in none.
    counts = {sums["rows"][0] for each, sums in curious.heard if isinstance(each, CountCells) and each.cells}
    assert counts == {np.sum(~held)}
