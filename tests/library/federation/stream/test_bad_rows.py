import json
import resource

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedelm.errors import StorageError
from fedelm.federation.site.stream import waiting
from fedelm.tables.following import growing
from streams import LINEAR, Followed, is_optimal, line

pytestmark = pytest.mark.filterwarnings("error")


def listed(sites):
    path = sites.folder / "state" / "s0" / "set-aside.jsonl"
    return list(map(json.loads, path.read_text().splitlines()))


def write(sites, text, name="rows.csv"):
    with sites.file(0, name).open("a") as file:
        file.write(text)


@pytest.fixture
def sites(tmp_path, monkeypatch):
    monkeypatch.setattr(growing, "PATIENCE_SECONDS", 0)
    followed = Followed(tmp_path, [line(100)], **LINEAR)
    followed.update()
    return followed


def test_each_kind_of_bad_row_costs_that_row_through_a_kill_and_a_refit(sites):
    good = [line(100), line(20, seed=1), line(20, seed=2)]
    sites.add(0, good[1])
    write(sites, "1,2\nSECRET,1,3\n0,0,999999\n-9999,0,3\n0,1e200,3\n")
    sites.add(0, good[2])
    sites.stream = sites.waiting_for(10**6)
    assert sites.update() is None
    sites.restart()
    model = sites.update()
    assert is_optimal(model, *sites.optimum(model, good)) and model.summary.history[-1].set_aside == 5
    assert sorted(entry["place"] for entry in listed(sites)) == [f"line {n}" for n in range(122, 127)]
    assert {"x0": "0", "x1": "0", "y": "999999"} in [entry["row"] for entry in listed(sites)]
    assert sites.at_sites.text.count("Set aside 5 rows of s0/rows.csv") == 1

    (sites.folder / "model.stream").unlink()
    sites.restart()
    sites.checkpoint.open_stream(resume=False, refit=True)
    assert sites.update().summary.rows.training == 140 and "begins without 5 rows" in sites.at_sites.text
    assert sites.update(line(5, seed=3)).summary.history[-1].set_aside == 5 == len(listed(sites))
    assert b"SECRET" not in sites.tap.traffic


def test_a_bad_cell_in_one_of_the_first_files_costs_its_row_and_a_faulty_file_only_itself(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(growing, "PATIENCE_SECONDS", 0)
    parts = [line(40, seed) for seed in range(4)]
    sites = Followed(tmp_path, parts[:1], **LINEAR)
    sites.add(0, parts[1], "word.csv")
    write(sites, "1,oops,1\n", "word.csv")
    pq.write_table(parts[2].select(["y", "x1", "x0"]), sites.file(0, "sound.parquet"))
    sites.add(0, parts[3].drop_columns("x0"), "narrow.csv")
    sites.file(0, "torn.parquet").write_bytes(b"PAR1")
    assert sites.update().summary.rows.training == 80
    model = sites.update()
    assert is_optimal(model, *sites.optimum(model, parts[:3])) and model.summary.history[-1].stalled == 1
    for name in ("word.csv, line 42", "narrow.csv has no column", "torn.parquet cannot"):
        assert name in sites.at_sites.text


@pytest.mark.parametrize("bad", ["1,2\n", "1,x,3\n", "0,0,-9999\n"])
def test_a_flood_stops_the_intake_until_good_rows_outnumber_it(sites, bad):
    for _ in range(3):
        write(sites, bad * 9)
        assert sites.update() is None
    assert "its intake has stopped" in sites.at_sites.text and "At one site" in sites.heard.text
    assert sites.update(line(5, seed=1)) is None
    entry = sites.update(line(5, seed=2)).summary.history[-1]
    assert (entry.rows, entry.set_aside, entry.stalled) == (110, 27, 0)


def test_the_search_for_bad_rows_has_an_end(sites, monkeypatch):
    monkeypatch.setattr(waiting, "MOST_BAD", 2)
    write(sites, "1,x,3\n" * 3)
    assert sites.update(line(20, seed=1)) is None and "intake has stopped" in sites.at_sites.text


@pytest.mark.parametrize("lots", [1, 6])
def test_a_shift_in_level_is_learned_from_its_first_row(tmp_path, lots):
    sites = Followed(tmp_path, [line(100)], forget=0.1, **LINEAR)
    sites.update()
    write(sites, "0,0,999999\n")
    for rows in np.array_split(np.arange(24), lots):
        taken = sites.update(line(24, seed=1, level=1000).take(rows))
    for seed in (2, 3):
        model = sites.update(line(50, seed, level=1000))
    assert taken.summary.history[-1].rows == 124 and model.summary.history[-1].set_aside == 1
    assert [entry["row"]["y"] for entry in listed(sites)] == ["999999"]
    assert model.predict(line(50, seed=4)).mean() == pytest.approx(1000, rel=0.03)


def test_a_count_that_the_loss_cannot_take_is_set_aside(tmp_path):
    def visits(seed):
        chance = np.random.default_rng(seed)
        return pa.table({"x": chance.normal(size=40), "days": np.full(40, 2.0), "y": chance.poisson(3, 40)})

    sites = Followed(tmp_path, [visits(0)], loss="poisson", exposure="days", **LINEAR)
    sites.update()
    write(sites, "0,2,-1\n0,0,1\n")
    assert sites.update(visits(1)).summary.rows.training == 80
    assert ["negative" in entry["problem"] for entry in listed(sites)] == [True, True]


def test_an_update_that_meets_a_full_disk_can_be_repeated(sites):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    sites.add(0, line(5, seed=1))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(StorageError, match="Site s0: Its state cannot be written"):
            sites.update()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sites.update().summary.rows.training == 105
