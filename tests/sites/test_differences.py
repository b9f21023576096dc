"""A site's memory of the partners and the rows that it has answered for."""

import numpy as np
import pyarrow as pa
import pytest

import fedelm_sites
from fedelm.errors import InputError, PolicyError
from fedelm.federation.coordinator.study import inquiries
from fedelm.federation.coordinator.study.scope import Scope
from fedelm.federation.protocol.columns import SumColumns
from fedelm.federation.site.sketches import Sketch, rows_apart
from fedelm.tables.schema import Rows
from federations import blobs, dealt, train
from studies import Approved

TABLES, MORE = dealt(blobs(360, classes=2), 6), blobs(30, classes=2, seed=1)
STUDY = 'target = "y"\nlayer = "linear"\n[study]\nanalyses = ["train", "evaluate"]\n'


@pytest.fixture(scope="module")
def model():
    return train(TABLES, layer="linear")


def evaluated(folder, model, tables, text=STUDY, bound=True):
    sites = Approved(folder, f'{text}\nmodels = ["{model.fingerprint}"]', tables, bound)
    inquiries.evaluate(sites.federation("evaluate"), model, Scope(model.schema.options))
    return sites


def grown(rows):
    return [pa.concat_tables([TABLES[0], MORE[:rows]]), *TABLES[1:3]]


def test_four_sites_and_then_three_are_refused_until_a_study_grants_it(tmp_path, model):
    evaluated(tmp_path, model, TABLES[:4])
    for others in TABLES[:3], TABLES[:6]:
        sites = Approved(tmp_path, STUDY, others)
        with pytest.raises(PolicyError, match=r"only by 's[34]'.*`allow_differences = true`"):
            sites.train()
        assert SumColumns not in sites.answered
    sites = evaluated(tmp_path, model, TABLES[:5], STUDY + "allow_differences = true")
    assert "grants it" in sites.heard.text


def test_as_many_new_sites_as_the_rule_asks_for_need_no_grant(tmp_path, model):
    for tables in TABLES[:3], TABLES:
        assert "differ" not in evaluated(tmp_path, model, tables).heard.text


def test_without_a_study_it_warns_and_logs(tmp_path, model):
    evaluated(tmp_path, model, TABLES[:4], bound=False)
    assert "only by 's3'" in evaluated(tmp_path, model, TABLES[:3], bound=False).heard.text
    assert "Holding back 1 new row" in evaluated(tmp_path, model, grown(1), bound=False).heard.text
    first, second, third = fedelm_sites.audit(tmp_path / "s0.jsonl").runs
    assert not first.notes and first.run in second.notes[0] and "Holding back" in third.notes[-1]


@pytest.mark.parametrize("bound", [True, False])
def test_runs_that_choose_nearly_the_same_rows_are_refused(tmp_path, bound):
    gaps = pa.array(MORE["x0"].to_numpy().repeat(2), mask=np.arange(60) < 2)
    tables = [table.append_column("z", gaps) for table in TABLES[:3]]
    Approved(tmp_path, f'ignore = "z"\n{STUDY}', tables, bound).train()
    for text in f'ignore = "z"\nholdout = 0.03\n{STUDY}', STUDY.replace('"y"', '"z"'):
        with pytest.raises(PolicyError, match=r"rows may differ.*same rows, target and holdout"):
            Approved(tmp_path, text, tables, bound).train()


def test_a_memory_that_fails_stops_any_run(tmp_path, model):
    evaluated(tmp_path, model, TABLES[:3])
    (tmp_path / "state" / "s0" / "memory.sqlite").write_bytes(b"spoilt" * 100)
    with pytest.raises(InputError, match="cannot use its memory"):
        evaluated(tmp_path, model, TABLES[:3], bound=False)


def test_a_sketch_never_overstates_a_difference_and_never_misses_one():
    def sketch(draws):
        rows = Rows(
            numbers=draws, levels=draws, targets=0 * draws[:, None], weights=1 + 0 * draws, draw=draws
        )
        (made := Sketch()).add(rows)
        return made.cells.tobytes()

    random = np.random.default_rng(0)
    for shared, removed, added in random.integers([0, 0, 1], [3000, 40, 40], (200, 3)):
        both, old, new = (random.random(count) for count in (shared, removed, added))
        found = rows_apart(sketch(np.append(both, old)), sketch(np.append(new, both)))
        assert 0.7 * max(removed, added) <= found <= max(removed, added)
