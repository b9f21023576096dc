import gzip
import subprocess
import sys
from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from fedelm.errors import InputError
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.sources import open_source

COLUMNS = {
    "dose": [0.1, 1.234, None, 1e-9, 1 / 3, 7.0],
    "count": [1, 2, 3, None, 5, 10**6],
    "smoker": [True, False, True, None, False, True],
    "seen": [date(2024, 1, day) for day in (1, 2, 3, 4, 5, 6)],
    "ward": ["north", "south", None, "north", "south", "north"],
    "y": [1, 2, 1, 2, 1, 2],
}
TABLE = pa.table(COLUMNS)
GRID = [list(COLUMNS), *zip(*COLUMNS.values(), strict=True)]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_the_sheets_that_were_not_read_are_named(tmp_path):
    book = openpyxl.load_workbook(path := workbook(tmp_path / "a.xlsx", old=GRID, data=GRID, notes=[["v2"]]))
    book["old"].sheet_state = "hidden"
    book.save(path)
    assert "skipped 2 hidden or narrow sheets ('old', 'notes')" in open_source(path).account()
    assert "skipped" not in open_source(path, FileOptions(sheet="old")).account()


def ipc(open_writer):
    def save(table, path):
        with open_writer(path, table.schema) as writer:
            writer.write(table)

    return save


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.csv", pyarrow.csv.write_csv),
        ("a.parquet", pq.write_table),
        ("a.feather", ipc(pa.ipc.new_file)),
        ("a.arrow", ipc(pa.ipc.new_stream)),
        ("a.xlsx", lambda _, path: workbook(path, data=[["Title"], [], *GRID], notes=[["Read me"]])),
        (
            "pandas.parquet",
            lambda table, path: table.to_pandas().set_axis([9, 3, 5, 1, 2, 0]).to_parquet(path),
        ),
    ],
)
def test_every_format_gives_the_same_schema_rows_and_draws(load, tmp_path, name, save):
    save(TABLE, tmp_path / name)
    saved, original = load(tmp_path / name), load(TABLE)
    assert saved.schema == original.schema
    saved.assert_same_rows(original)


@pytest.mark.parametrize(
    "make",
    [
        pl.DataFrame,
        lambda columns: pd.DataFrame(columns, index=list("uvwxyz")),
        lambda columns: pd.DataFrame(columns).convert_dtypes().astype({"ward": "category"}),
        lambda columns: pl.DataFrame(columns).cast({"ward": pl.Categorical}),
        lambda columns: pd.DataFrame({**columns, "count": [1, "2", 3.0, "?", 5, 10**6]}),
        pa.record_batch,
    ],
)
def test_frames(load, make):
    load(make(COLUMNS)).assert_same_rows(load(TABLE))


def test_bins_and_periods_of_pandas(load):
    months = pd.period_range("2024-01", periods=4, freq="M")
    frame = pd.DataFrame({"bin": pd.cut([1, 2, 8, 9], [0, 5, 10]), "month": months, "y": [0, 1, 0, 1]})
    assert load(frame).kinds == {"bin": "category", "month": "time"}


def test_unusual_types(load):
    table = load(
        pa.table(
            {
                "decimal": [Decimal("1.234"), None],
                "half": np.array([0.5, 2], np.float16),
                "stay": [timedelta(minutes=1), None],
                "nested": [[1], [2]],
                "nothing": [None, None],
                "y": [0, 1],
            }
        ),
        file={"decimal": ","},
    )
    np.testing.assert_array_equal(table.rows.numbers, [[1.234, 0.5, 60], [np.nan, 2, np.nan]])
    assert table.left_out.keys() == {"nested", "nothing"}


def test_a_workbook_with_several_tables_needs_the_option(load, tmp_path):
    path = workbook(tmp_path / "a.xlsx", Old=GRID[:3], New=GRID)
    with pytest.raises(InputError, match="sheet with one of 'Old', 'New'"):
        load(path)
    with pytest.raises(InputError, match="no sheet 'Newer'"):
        load(path, file={"sheet": "Newer"})
    load(path, file={"sheet": "new", "decimal": ","}).assert_same_rows(load(TABLE))


def test_a_workbooks_errors_are_missing_and_its_rows_are_named(load, tmp_path):
    rows = [[], ["x", "y"], [1, 0], ["#DIV/0!", 1], [], ["2,5", 0]]
    np.testing.assert_array_equal(
        load(workbook(tmp_path / "a.xlsx", data=rows)).numbers("x"), [1, np.nan, 2.5]
    )
    with pytest.raises(InputError, match=r"b\.xlsx, row 7, column 'x'"):
        load(workbook(tmp_path / "b.xlsx", data=[*rows, ["high", 1]]))


ARFF = """% A comment
@RELATION wards
@ATTRIBUTE 'the dose' INTEGER
@attribute ward {1, 2}
@attribute seen date "yyyy-MM-dd"
@attribute note string
@attribute y {ill,'très bien'}
@data
1.5,1,2024-01-01,'one, two',ill
?,2,2024-01-02,three,'très bien'
{1 2, 2 2024-01-03, 3 four}
3,1,?,five,ill
"""


def test_arff(load, write):
    table = load(write(ARFF, "a.arff"))
    assert table.kinds == {"seen": "time", "the dose": "number", "ward": "category"}
    assert table.schema.classes == ("ill", "très bien")
    np.testing.assert_array_equal(table.numbers("the dose"), [1.5, np.nan, 0, 3])


@pytest.mark.parametrize("line", ["secret,1,?,x,ill", "1,1,?,x,secret", "1,1", "1,1,?,'secret,ill"])
def test_a_bad_arff_line_is_named(load, write, line):
    with pytest.raises(InputError, match=r"a\.arff, line 13") as caught:
        load(write(f"{ARFF}{line}\n3,1,?,six,ill\n", "a.arff"))
    assert "secret" not in str(caught.value)


def test_libsvm_sites_may_omit_different_columns(load, write):
    first = write("-1\n+1 1:0.5 3:2 \n", "first")
    second = write(gzip.compress(b"1 2:1e-3\n-1 1:4 # note\n"), "second.libsvm.gz")
    table = load(first, second, target=("label",))
    assert table.schema.classes == ("-1", "1")
    assert table.schema.numbers == ("x1", "x2", "x3")
    assert table.rows.numbers.tolist() == [[0, 0, 0], [0.5, 0, 2], [0, 1e-3, 0], [4, 0, 0]]


def test_a_bad_libsvm_line_is_named(write):
    with pytest.raises(InputError, match="line 2: a LIBSVM line"):
        open_source(write("1 1:2\n1 2:x\n1 1:3\n", "a.svm"))


def test_a_time_is_not_taken_for_libsvm(write):
    assert open_source(write("x,at\n1,2024-01-01 10:00\n")).columns == ("x", "at")


def test_a_folder_is_one_site(load, write, tmp_path):
    write("x,y\n1.5,a\n2.5,b\n", "site/1.csv")
    write("Y;X\nb;3,5\n", "site/2024/2.CSV")
    pq.write_table(pa.table({"x": [4.5], "y": ["a"]}), tmp_path / "site/3.parquet")
    for other in ("README.txt", ".hidden.csv", "~$lock.xlsx", "_SUCCESS", "notes.md"):
        write("nothing", f"site/{other}")
    assert load(tmp_path / "site").numbers("x").tolist() == [1.5, 2.5, 3.5, 4.5]
    write("x,y\n5,a\nhigh,b\n", "site/4.csv")
    with pytest.raises(InputError, match=r"^site/4\.csv, line 3, column 'x'"):
        load(tmp_path / "site")
    write("z,y\n5,a\n", "site/4.csv")
    with pytest.raises(InputError, match=r"site/1\.csv has no column 'z', unlike site/4\.csv"):
        load(tmp_path / "site")


@pytest.mark.parametrize(
    "name", ["a.parquet", "a.arrow", "a.xlsx", "a.xls", "a.arff", "a.svm", "a.csv.gz", "a.csv", "a.json"]
)
@pytest.mark.parametrize("content", [b"secret", b"\x00\xff\xfe\x80secret" * 9])
def test_a_damaged_file_is_named(load, write, name, content):
    with pytest.raises(InputError, match=f"^{name}"):
        load(write(content, name))


def test_damaged_text_in_an_arrow_file(load, write, tmp_path):
    ipc(pa.ipc.new_file)(TABLE, tmp_path / "a.arrow")
    with pytest.raises(InputError, match="damaged"):
        load(write((tmp_path / "a.arrow").read_bytes().replace(b"north", b"n\xffrth"), "b.arrow"))


def test_what_is_not_a_table(tmp_path, write):
    for data, message in [
        (tmp_path / "a.csv", "no file"),
        (tmp_path, "holds no table"),
        ([1], "not a table"),
        (write("", ".a.parquet"), "is empty"),
    ]:
        with pytest.raises(InputError, match=message):
            open_source(data)


def test_heavy_readers_are_imported_only_when_needed():
    code = (
        "import sys, fedelm.tables.inference.survey, fedelm.tables.inference.agreement; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"duckdb", "sklearn", "python_calamine", "arff", "polars"}.intersection(loaded.split())
