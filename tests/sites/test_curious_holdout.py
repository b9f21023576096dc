"""The curious coordinator takes a run's training rows from all the rows, and is left with the holdout."""

import numpy as np
import pyarrow as pa
import pytest

import fedelm_sites
from curious import Curious
from fedelm.federation.protocol.columns import CountCells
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


def trained(monkeypatch, table, **options):
    """With the last counts of the training rows' cells."""
    curious, heard = Curious(monkeypatch), Heard()
    options |= {"target": "stage", "layer": "linear", "fill_gaps": True, "C": 1, "holdout": 0.2}
    model = fedelm_sites.train(dealt(table, 3), engine="inline", observer=heard, **options)
    return model, [sums for each, sums in curious.heard if isinstance(each, CountCells)][-1], heard.text


@pytest.mark.parametrize("grouped", [False, True])
def test_no_class_level_or_sparse_column_has_a_few_held_out_people(monkeypatch, grouped):
    table = patients(patient=[f"p{row}" for row in range(ROWS)])
    table, options = (table.take(np.arange(ROWS).repeat(2)), {"group": "patient"}) if grouped else (table, {})
    model, training, said = trained(monkeypatch, table, ignore="patient", **options)
    (rows,) = parse(open_source(table), model.schema)
    rare = [rows.targets[:, 0] == 1, ~np.isnan(rows.numbers[:, 1]), rows.levels[:, 0] == 1]
    assert all(0 < len(set(rows.draw[cell & (rows.draw < 0.2)])) < 5 for cell in rare)  # As they were drawn.
    assert [training["classes"][1], training["numbers"][0, 1, 0], training["levels"][0, 1]] == [13, 10, 12]
    assert "held-out rows train instead" in said
    assert 0.85 * np.sum(rows.draw < 0.2) < model.summary.rows.holdout == model.summary.holdout.rows


def test_many_thin_levels_are_merged_and_the_holdout_stays(monkeypatch):
    table = patients(town=[f"t{row % 40}" if row % 2 else "city" for row in range(ROWS)])
    model, training, said = trained(monkeypatch, table.drop_columns(["ward", "assay"]))
    (town,), towns = model.schema.categories, table["town"].to_pylist()
    held = [
        towns.count(level) - people for level, people in zip(town.levels, training["levels"][0], strict=False)
    ]
    assert 1 < len(town.levels) < 21 and all(people == 0 or people >= 5 for people in held)
    assert model.summary.rows.holdout > 80 and "levels of 'town'" in said
