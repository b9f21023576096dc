"""A marker in a rare category, an identifier and a malformed cell must stay at its site."""

import json

import pyarrow as pa
import pyarrow.csv
import pytest

from commands import FLAGS, NAMES, Workbench, free_port
from fedelm.errors import InputError
from federations import blobs, dealt
from hosted import Hosted

MARKER = "zq7marker"


def marked_tables():
    tables = []
    for site, table in enumerate(dealt(blobs(240), 3)):
        rows = range(len(table))
        columns = {
            "ward": [MARKER if row in (0, 4) else ["north", "south"][row % 2] for row in rows],
            "patient_id": [f"{MARKER}-{site}-{row // 4}" for row in rows],
            "badge": [f"{MARKER}{site}x{row}" for row in rows],
            "dose": [f"{MARKER} mg" if (site, row) == (1, 40) else str(row / 4) for row in rows],
            "y": [
                MARKER if row == 5 else f"class {label}" for row, label in enumerate(table["y"].to_pylist())
            ],
        }
        tables.append(pa.table(table.drop_columns("y").to_pydict() | columns))
    return tables


def holds_marker(data):
    return MARKER.encode() in data.lower()


def test_the_marker_is_in_no_message(tmp_path, caplog):
    sites = Hosted(tmp_path, marked_tables())
    with pytest.raises(InputError, match=r"Site s1.*'dose'"):
        sites.train()
    assert MARKER in caplog.text
    model = sites.train(ignore=("dose",), holdout=0.2)
    assert [feature.name for feature in model.schema.categories] == ["ward"]
    sites.train(ignore=("dose", "patient_id"), categorical=("badge",))
    with pytest.raises(InputError):
        sites.train(target="badge", ignore=("dose",))
    assert b"north" in sites.tap.traffic and not holds_marker(sites.tap.traffic)


def test_without_rules_the_marker_would_travel(tmp_path):
    sites = Hosted(tmp_path, marked_tables(), served=False)
    assert MARKER in sites.train(ignore=("dose",)).schema.categories[0].levels
    assert holds_marker(sites.tap.traffic)


def test_the_marker_is_in_nothing_that_the_coordinator_shows_or_writes(tmp_path):
    """Through the commands alone, from enrolment on."""
    where = ["--engine=flight", f"--address=127.0.0.1:{free_port()}"]
    with Workbench(tmp_path, sites=3) as bench:
        sites = []
        for name, path, table in zip(NAMES, bench.files, marked_tables(), strict=True):
            pyarrow.csv.write_csv(table, path)
            assert bench.fedelm("enrol", name).status == 0
            own = [f"--enrolment={name}.enrolment", f"--audit={name}.jsonl", "--once"]
            sites.append(bench.fedelm("serve-site", path, *where, *own))
        coordinate = ["coordinate", *where, "--sites=3", *FLAGS, "--out=model.parquet"]
        failed = bench.fedelm(*coordinate)
        assert "'dose'" in failed.error(2)
        run = bench.fedelm(*coordinate, "--ignore=dose")
        shown = json.dumps(run.json) + run.err + failed.err
        assert [site.status for site in sites] == [0, 0, 0]
    assert MARKER in sites[1].err and not holds_marker(shown.encode())
    model = (tmp_path / "model.parquet").read_bytes()
    assert b"north" in model and not holds_marker(model)
    assert len(list(tmp_path.glob("fedelm-models/*.parquet"))) == 3
    assert not any(holds_marker((tmp_path / f"{name}.jsonl").read_bytes()) for name in NAMES)
