"""Rows give the same numbers wherever they live."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import duckdb
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pytest

import fedelm_sites
from commands import until
from fedelm.errors import InputError
from fedelm.federation.site.responder import fault_of
from fedelm.tables.locations import located
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.databases import Database
from fedelm.tables.readers.sources import open_source
from fedelm_cli.main import main
from fedelm_sites import engines
from fedelm_sites.hosting import growing_table
from hosted import Heard
from postgres import PASSWORD, postgres  # noqa: F401
from private_runs import patients

OPTIONS = {"target": "cost", "layer": "linear", "engine": "inline"}


@pytest.fixture
def server(postgres):  # noqa: F811
    return postgres


def visits(rows=60, seed=0, first=1):
    table = patients(rows, seed).select(["age", "ward", "cost"])
    return table.add_column(0, "id", [np.arange(first, first + rows)])


def to_sqlite(path, table):
    with closing(sqlite3.connect(path)) as connection:
        table.to_pandas().to_sql("visits", connection, index=False, if_exists="append")
    return path


def to_duckdb(path, table):
    with duckdb.connect(path) as connection:
        connection.from_arrow(table).create("visits")
    return path


def rows_of(data, query=None):
    return [
        row for batch in open_source(data, FileOptions(query=query)).batches() for row in batch.to_pylist()
    ]


def test_five_kinds_of_site_give_the_model_of_five_csv_files(server, tmp_path):
    tables = [visits(seed=seed) for seed in range(5)]
    files = [tmp_path / f"{number}.csv" for number in range(5)]
    for table, file in zip(tables, files, strict=True):
        pyarrow.csv.write_csv(table.drop("id"), file)
    pyarrow.dataset.write_dataset(
        tables[3].drop("id"),
        tmp_path / "hive",
        format="parquet",
        partitioning=["ward"],
        partitioning_flavor="hive",
    )
    (tmp_path / "lines.jsonl").write_text("\n".join(map(json.dumps, tables[4].drop("id").to_pylist())))
    sites = [
        server.create("north", visits=tables[0], other=tables[1]),
        to_sqlite(tmp_path / "south.db", tables[1]),
        to_duckdb(tmp_path / "east.db", tables[2]),
        *(tmp_path / "hive", tmp_path / "lines.jsonl"),
    ]
    query = "SELECT age, ward, cost FROM visits -- no key\n;"
    model = fedelm_sites.train(sites, query=query, out=tmp_path / "model.parquet", **OPTIONS)
    expected = fedelm_sites.train(files, **OPTIONS)
    assert sorted(model.summary.site_names) == ["east", "hive", "lines", "north", "south"]
    np.testing.assert_allclose(model.predict(tables[0]), expected.predict(tables[0]), rtol=1e-6)
    assert not any(word in repr(model) for word in (PASSWORD[:6], "SELECT"))


def test_postgresqls_own_types_are_read(server):
    url = server.create("kinds")
    with server.cursor("kinds") as cursor:
        cursor.executescript("CREATE TYPE mood AS ENUM ('calm')")
    query = (
        "SELECT 1.234::numeric(6, 3) AS dose, 'calm'::mood AS mood, true AS ill, date '2024-02-01' AS seen, "
        "'00000000-0000-0000-0000-00000000002a'::uuid AS who, NULL::numeric AS gap"
    )
    (row,) = rows_of(url, query)
    assert list(map(str, row.values())) == [
        *("1.234", "calm", "True", "2024-02-01", "00000000-0000-0000-0000-00000000002a", "None")
    ]


def test_a_sqlite_column_may_change_its_type_far_down(tmp_path):
    table, path = visits(70_000), tmp_path / "late.sqlite"
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE visits (age, cost)")
        ages = [None] * 66_000 + [*table["age"].to_pylist()[66_000:-2], "", "61.5"]
        connection.executemany(
            "INSERT INTO visits VALUES (?, ?)", zip(ages, table["cost"].to_pylist(), strict=True)
        )
    assert fedelm_sites.train(path, **OPTIONS).summary.rows.training == 3_999


@pytest.mark.parametrize("kind", ["postgres", "sqlite", "duckdb"])
def test_a_query_cannot_write_and_a_bad_one_stays_at_the_site(server, tmp_path, kind):
    makers = {
        "sqlite": to_sqlite,
        "duckdb": to_duckdb,
        "postgres": lambda _, t: server.create("kept", visits=t),
    }
    data = makers[kind](tmp_path / "kept.db", visits())
    for query in [
        "DELETE FROM visits RETURNING *",
        "SELECT 1 AS a) AS x) AS y; DROP TABLE visits; SELECT * FROM (SELECT * FROM (SELECT 1 AS a",
        "SELECT private_name FROM visits",
    ]:
        with pytest.raises(InputError, match="could not be read") as caught:
            rows_of(data, query)
    assert "private_name" in caught.value.detail and "private_name" not in caught.value.message
    assert len(rows_of(data)) == 60


def test_a_query_is_needed_for_several_tables_and_refused_for_a_file(server, tmp_path):
    with pytest.raises(InputError, match="2 tables"):
        rows_of(server.create("two", a=visits(), b=visits()))
    pyarrow.csv.write_csv(visits(), tmp_path / "a.csv")
    with pytest.raises(InputError, match="is for a SQLite"):
        fedelm_sites.train(tmp_path / "a.csv", query="SELECT * FROM a WHERE age > 50", **OPTIONS)


def test_a_connection_lost_in_mid_read_is_an_error(server):
    query = "SELECT n, repeat('x', 500) AS text FROM generate_series(1, 300000) AS n"
    batches = open_source(server.create("cut"), FileOptions(query=query)).batches()
    next(batches)
    with server.cursor("postgres") as cursor:
        cursor.executescript(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = 'cut'"
        )
    with pytest.raises(InputError, match="could not be read"):
        list(batches)


def test_no_password_is_shown(server, capsys, tmp_path):
    url = server.create("secret", visits=visits())
    assert PASSWORD[:6] not in repr(located(url))
    for arguments in [
        ["serve-site", url.replace("Xq", "Xz"), "--dry-run"],
        ["serve-site", f"{url}?nonsense", "--dry-run"],
        ["serve-site", url.replace("127.0.0.1", "[::1"), "--dry-run"],
        ["serve-site", "a.csv", url],
    ]:
        assert main(arguments) == 2
        assert PASSWORD[:6] not in "".join(capsys.readouterr())
    command = [sys.executable, "-m", "fedelm_cli", "serve-site", url, "--address", "127.0.0.1:1"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as site:
        try:
            until(lambda: "owner:***@" in " ".join(psutil.Process(site.pid).cmdline()))
        finally:
            site.kill()


def test_a_followed_table_counts_each_row_once_through_late_commits_and_an_outage(server, tmp_path):
    url, heard = server.create("live", visits=visits(60, first=101)), Heard()
    options = OPTIONS | {"out": tmp_path / "model.parquet", "ignore": "id"}

    def add(table):
        with server.cursor("live") as cursor:
            cursor.adbc_ingest("visits", table, mode="append")

    def restart(event):
        heard(event)
        if "could not be read" in getattr(event, "text", ""):
            server.start()

    with closing(fedelm_sites.follow(url, observer=restart, **options)) as models:
        assert next(models).summary.rows.training == 60
        add(pa.concat_tables([visits(20, 1, first=161), visits(10, 2, first=1)]))
        server.stop()
        assert next(models).summary.rows.training == 90
    assert "could not be read" in heard.text
    add(visits(15, 3, first=181))
    with closing(fedelm_sites.follow(url, resume=True, **options)) as models:
        assert next(models).summary.rows.training == 105


def test_a_key_that_does_not_rise_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(growing_table, "RECENT_KEYS", 8)
    monkeypatch.setattr(growing_table, "RECOUNT_SECONDS", 0)
    path, said, taken = to_sqlite(tmp_path / "a.db", visits(30, first=101)), [], []
    with pytest.raises(InputError, match="rising key"):
        growing_table.GrowingTable(path, FileOptions(query="SELECT age FROM visits"), print, {}).look(print)
    table = growing_table.GrowingTable(path, FileOptions(), said.append, {})
    for first in 131, 141, 1:
        table.look(lambda added: taken.append(len(added.hashes)))
        to_sqlite(path, visits(10, first=first))
    table.look(taken.append)
    assert taken == [30, 10, 10] and table.stalled and "far below" in said[0]


def test_partitions_give_columns_and_their_values_stay_at_the_site(tmp_path):
    for ward, text in ("a%2Fb", "x\n1\n"), ("__HIVE_DEFAULT_PARTITION__", "x\n2\n"):
        (folder := tmp_path / "site=1" / "year=2024" / f"ward={ward}").mkdir(parents=True)
        (folder / "part.csv").write_text(text)
    assert rows_of(tmp_path / "site=1") == [
        {"x": "2", "year": "2024", "ward": None},
        {"x": "1", "year": "2024", "ward": "a/b"},
    ]
    (folder / "part.csv").write_text("")
    with pytest.raises(InputError, match="year=2024") as caught:
        rows_of(tmp_path / "site=1")
    assert "/year=.../ward=.../part.csv is empty" in repr(fault_of(caught.value, "a"))


def test_json_lines_may_lack_keys_and_nest_them_and_a_bad_line_is_named(tmp_path):
    (path := tmp_path / "a.ndjson").write_text('\ufeff{"a": 1}\r\n\r\n{"lab": {"hb": 7.5}, "a": "NA"}')
    assert rows_of(path) == [{"a": "1", "lab.hb": None}, {"a": "NA", "lab.hb": 7.5}]
    path.write_text('{"a": 1}\n{"a": ')
    with pytest.raises(InputError, match="line 2: it is not one JSON object"):
        rows_of(path)


def test_a_dictionary_names_its_sites_and_a_list_of_records_is_predicted():
    tables = {"north": visits().drop("id").to_pandas(), "south": visits(seed=1).drop("id")}
    model = fedelm_sites.train(tables, target="cost", layer="linear")
    assert model.summary.site_names == fedelm_sites.evaluate(model, tables).site_names == ("north", "south")
    records = [{"age": 50, "ward": "east"}, {"ward": "west"}]
    table = pa.table({"age": [50, None], "ward": ["east", "west"]})
    np.testing.assert_array_equal(model.predict(records), model.predict(table))


def test_a_config_file_may_give_a_url_beside_a_path(server, tmp_path, capsys):
    url = server.create("configured", visits=visits())
    to_sqlite(tmp_path / "south.db", visits(seed=1))
    options = 'target = "cost"\nlayer = "linear"\ncolumns = ["age"]\nengine = "inline"\nout = "m.parquet"\n'
    (config := tmp_path / "run.toml").write_text(f'{options}data = ["{url}", "south.db"]\n')
    assert main(["coordinate", "--config", str(config), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["site_names"] == ["configured", "south"]
    config.write_text(f"{config.read_text()}[analysis.first]")
    assert dict(fedelm_sites.run_study(config))["first"].summary.site_names == ("configured", "south")
    for line, cause in ('data = {{a = "{}"}}', "a path or a URL"), ('node_data = "{}"', "is a path"):
        config.write_text(options + line.format(url))
        assert main(["coordinate", "--config", str(config)]) == 2
        assert cause in (said := capsys.readouterr().err) and PASSWORD[:6] not in said


@pytest.mark.parametrize("switch", ["once", "dry_run", "withdraw"])
def test_a_site_runs_its_query_once_as_it_starts(tmp_path, monkeypatch, switch):
    (study := tmp_path / "study.toml").write_text(
        'target = "cost"\nignore = "id"\n[analysis.all]\n[analysis.older]\nwhere = "age > 55"'
    )
    asked, batches = [], Database.batches
    monkeypatch.setattr(Database, "batches", lambda self, sql: asked.append(sql) or batches(self, sql))
    monkeypatch.setattr(engines.named("flight"), "serve", lambda *_: None)
    options = {"engine": "flight", "study": study, "query": "SELECT * FROM visits", switch: True}
    fedelm_sites.serve(to_sqlite(tmp_path / "a.db", visits()), observer=Heard(), **options)
    assert [sql.endswith("LIMIT 0") for sql in asked] == [True, False]
