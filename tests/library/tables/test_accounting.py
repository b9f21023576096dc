"""Every line and file is read, or named."""

import csv
import gc
import io
import random
import re
import tempfile
import zipfile
from datetime import date, datetime

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from fedelm.errors import InputError
from fedelm.tables.following.growing import GrowingFiles
from fedelm.tables.inference.survey import survey
from fedelm.tables.options import ColumnOptions, FileOptions
from fedelm.tables.readers.sources import open_source

AWKWARD = [
    '"',
    '5"',
    '"see',
    'a"b"c',
    '"Big" John',
    "a,b",
    "a; b",
    "a\tb",
    "a|b",
    "x\ny",
    "#1",
    "é",
    "",
    "a\\b",
]
BODY = "".join(f"{n / 4},{'ab'[n % 2]},{n % 7}\n" for n in range(40))


def read(path, **options):
    source = open_source(path, FileOptions(**options))
    return source, [list(row.values()) for batch in source.batches() for row in batch.to_pylist()]


def remedy(error):
    return re.search(r"--skip-rows '([^']*)'", error.message)[1]


def written(rows, separator, ending, quoting):
    if quoting == "none":
        return "".join(separator.join(row) + ending for row in rows)
    if quoting == "backslash":
        escaped = [[cell.replace('"', '\\"') for cell in row] for row in rows]
        return "".join(separator.join(f'"{cell}"' for cell in row) + ending for row in escaped)
    text, style = io.StringIO(), csv.QUOTE_ALL if quoting == "all" else csv.QUOTE_MINIMAL
    for row in rows:
        csv.writer(text, delimiter=separator, quoting=style, lineterminator="\r\n").writerow(row)
    return text.getvalue().replace("\r\n", ending)


@pytest.mark.parametrize("quoting", ["minimal", "all", "backslash", "none"])
@pytest.mark.parametrize("separator", ",;\t|")
def test_rows_read_and_rows_reported_are_the_rows_written(write, separator, quoting):
    chance = random.Random(separator + quoting)
    for ending in "\n", "\r\n", "\r":
        cells = [cell for cell in AWKWARD if quoting != "none" or "\n" not in cell]
        rows = [
            [str(n), *(chance.choice(cells) if chance.random() < 0.1 else "ok" for _ in range(2)), "1"]
            for n in range(40)
        ]
        for n in chance.sample(range(40), 2):
            rows[n] = [""] * 4
        path, skipped = write(written([["n", "a", "b", "y"], *rows], separator, ending, quoting)), ()
        while True:
            try:
                source, found = read(path, skip_rows=skipped)
                break
            except InputError as error:
                assert quoting == "none" and remedy(error) not in skipped
                skipped = (*skipped, remedy(error))
        account = source.tables[0].account
        assert len(found) == account.rows == len(rows) - len(account.skipped) - account.empty
        kept = [row for line, row in enumerate(rows, 2) if row[0] and line not in account.skipped]
        assert [row[0] for row in found] == [row[0] for row in kept]
        assert quoting == "none" or found == kept


@pytest.mark.parametrize("separator", ",\t ")
@pytest.mark.parametrize(("first", "second", "gap"), [('"', '"', 1), ('"', '"', 9), ('"see', '5"', 9)])
def test_two_stray_quotes_do_not_swallow_rows(write, separator, first, second, gap):
    notes = ["ok"] * 20
    notes[3], notes[3 + gap] = first, second
    path = write(
        written([["x", "c", "y"], *([str(n), c, "1"] for n, c in enumerate(notes))], separator, "\n", "none")
    )
    with pytest.raises(InputError, match=f"line 5: a quote here and one in line {5 + gap}") as caught:
        read(path)
    assert len(read(path, skip_rows=(remedy(caught.value),))[1]) == 18


def test_cells_keep_every_letter(write):
    text = (
        'x,c\r\n11,"Big" John\r22,"2\\" pipe"\r\n33,  "a,b" \n44,"one, two\r\nthree, four"\r\n55,"C:\\"\r\n'
    )
    cells = ['"Big" John', '2" pipe', "a,b", "one, two\r\nthree, four", "C:\\"]
    assert read(write(text))[1] == [[str(11 * n), cell] for n, cell in enumerate(cells, 1)]


@pytest.mark.parametrize("note", ["Paid\nabout 1,000", "Paid, late\nin May, or June"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_note_of_several_lines_is_one_cell(write, monkeypatch, note, ending):
    monkeypatch.setattr("fedelm.tables.readers.delimited.batch_rows", lambda columns: 3)
    assert read(write(f"n,note{ending}" + f'1,"{note}"{ending}' * 9))[1] == [["1", note]] * 9


def test_a_cell_far_to_the_right_is_not_dropped(write):
    text = "x,c,y\n" + BODY * 3
    assert len(read(write(text + "1,a,2,,,,,,\n"))[1]) == 121
    with pytest.raises(InputError, match="line 122: the row has more cells"):
        read(write(text + "1,a,2,,,,,,9\n"))


@pytest.mark.parametrize(
    ("top", "lines"),
    [
        ("x,c,y\nkg,,mm\n", "2"),
        ("x,c,y\nYour weight?,Your ward?,Your score?\nQ1,Q2,Q3\n", "2-3"),
        ("TOA5,st,CR,1,v2\nx,c,y\nkg,,mm\nAvg,Smp,Tot\n", "3-4"),
    ],
)
def test_rows_under_the_header_that_are_not_data(load, write, top, lines):
    with pytest.raises(InputError, match="does not look like data") as caught:
        load(path := write(top + BODY, "log.dat"))
    assert remedy(caught.value) == f"log.dat:{lines}"
    clean = write("x,c,y\n" + BODY)
    load(path, clean, file={"skip_rows": (f"log.dat:{lines}",)}).assert_same_rows(load(clean, clean))


def test_descriptions_above_categories_are_doubted(write):
    source, _ = read(write("smoker,y\nDo you smoke?,Outcome\n" + "yes,ill\nno,well\n" * 10))
    assert "--skip-rows 'site.csv:2'" in source.doubts()[0].text


def test_a_comment_as_wide_as_the_table_is_a_title(write):
    source, rows = read(write("# site: A, line: 3, shift: B\nx,c,y\n" + BODY))
    assert (source.columns, len(rows)) == (("x", "c", "y"), 40)
    assert "skipped line 1 above the header" in source.account()


@pytest.mark.parametrize("lines", ["0", "two", "3-1", "1,,2"])
def test_lines_to_skip_must_be_numbers(write, lines):
    with pytest.raises(InputError, match="skip_rows takes the numbers of lines"):
        read(write("x,c,y\n" + BODY), skip_rows=(lines,))


def test_a_followed_log_skips_its_preamble_once(write, tmp_path):
    path, taken = write("x,y\nkg,mm\n1,2\n", "data/log.csv"), []
    files = GrowingFiles(
        path.parent, FileOptions(skip_rows=("2",), rename=("x=w",)), tmp_path / "copies", taken.append
    )

    def take(added):
        taken.extend(cell for batch in added.table.read() for cell in batch["w"].to_pylist())

    files.look(take)
    path.write_text(path.read_text() + "3,4\n5,6\n")
    files.look(take)
    assert taken == ["1", "3", "5"]


@pytest.mark.parametrize("separator", " \t")
@pytest.mark.parametrize("quote", ['"', ""])
def test_row_names_of_r(write, separator, quote):
    text = "'x' 'y'\n'1' 0.5 'a'\n'2' 1.5 'b'\n'4' NA 'a'\n".replace("'", quote).replace(" ", separator)
    source, rows = read(write(text))
    assert (source.columns, rows[1]) == (("unnamed1", "x", "y"), ["2", "1.5", "b"])
    assert len(source.notes()) == (not quote)


def test_a_repeated_name_is_settled_by_ignore_or_rename(load, write):
    path = write("done?,x,Done? ,y\n" + "yes,1.5,no,0\nno,2.5,no,1\n" * 3)
    assert load(path, ignore=("done?",)).kinds == {"x": "number"}
    assert load(path, file={"rename": ("done? (repeat 1)=later",)}).kinds.keys() == {"done?", "later", "x"}
    with pytest.raises(InputError, match="columns 1 and 2 have the same name"):
        load(path, ignore=("done?",)).parse(write("x,x,y\n1,2,0\n", "new.csv"))


def test_a_folder_names_all_that_it_does_not_read(write, tmp_path):
    for name in "site/a.csv", "site/b.log", "site/c.zip", "site/_old/d.csv", "elsewhere/e.csv":
        write("x,c,y\n" + BODY, name)
    (tmp_path / "site/linked").symlink_to(tmp_path / "elsewhere")
    source, _ = read(tmp_path / "site")
    assert source.account().startswith("Read 40 rows from site/a.csv. Passed over 'site/_old'")
    assert [text.split("'")[1] for text in source.notes()] == ["site/b.log", "site/linked", "site/c.zip"]


def test_json_lines_as_python_writes_them(write):
    text = '{"x": NaN, "in": {"a": "b"}}\n\n{"x": 1.5}\n'
    assert read(write(text, "a.jsonl"))[1] == [[None, "b"], [1.5, None]]
    with pytest.raises(InputError, match="line 4: it is not one JSON object"):
        read(write(text + "[1]\n", "a.jsonl"))


def zipped(path, **members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return path


def test_a_zip_of_one_table(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    members = {"export/t.csv": "x,c,y\n" + BODY, "__MACOSX/._t.csv": "?", "README.txt": "Hello"}
    assert len(read(zipped(tmp_path / "a.zip", **members))[1]) == 40
    with pytest.raises(InputError, match=r"'export/t\.csv', 'u\.csv', and a zip file must hold one table"):
        read(zipped(tmp_path / "a.zip", **members, **{"u.csv": "x\n1\n"}))
    gc.collect()
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("name", ["a.zip", "a.xlsx"])
def test_an_archive_that_expands_too_far(tmp_path, monkeypatch, name):
    monkeypatch.setattr("fedelm.tables.readers.archives.SMALL_ARCHIVE_BYTES", 1000)
    with pytest.raises(InputError, match="expands to 2 MB, and the limit"):
        read(zipped(tmp_path / name, **{"t.csv": "x\n" * 10**6}))


@pytest.fixture
def sheet(tmp_path):
    def save(rows, merge=(), **cells):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for area in merge:
            book.active.merge_cells(area)
        for place, value in cells.items():
            book.active[place] = value
        book.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return save


def test_merged_cells_fill_their_range(sheet):
    rows = [["Title"], ["c", "x", "y"], ["a", 1, 2], [None, 3, 4], ["b", 5], ["kg", "m", "s"]]
    found = read(sheet(rows, merge=["A1:C1", "A3:A4", "B5:C5"]), skip_rows=("6",))[1]
    assert found == [["a", "1", "2"], ["a", "3", "4"], ["b", "5", "5"]]


def test_formulas_without_values_are_named(sheet):
    assert "first in cell B3" in read(sheet([["x", "y"], [1, 2], [2, "=A3*2"]]))[0].doubts()[0].text


@pytest.mark.parametrize(("cell", "width"), [("Z1048576", 26), ("C1048576", 3)])
def test_a_stray_cell_is_refused_before_the_sheet_is_loaded(sheet, monkeypatch, cell, width):
    monkeypatch.setattr("fedelm.tables.readers.excel.check_cells", None)
    with pytest.raises(InputError, match=f"'Sheet', spans 1,048,576 rows by {width} columns, and the limit"):
        read(sheet([["x", "y"], [1, 2]], **{cell: "stray"}))


def test_a_stray_cell_in_an_open_document_is_refused_and_its_empty_margin_is_not(tmp_path):
    def saved(last):
        cell = '<table:table-cell office:value-type="string" office:string-value="{}"/>'.format
        rows = "".join(f"<table:table-row>{cell(x)}{cell(y)}</table:table-row>" for x, y in ("xy", "12"))
        margin = '<table:table-cell table:number-columns-repeated="999"/>'
        rows += f'<table:table-row table:number-rows-repeated="1048573">{margin}</table:table-row>'
        rows += f"<table:table-row>{margin}{cell(last) if last else ''}</table:table-row>"
        table = f'<table:table table:name="S">{rows}</table:table>'
        parts = {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": f'<office:body xmlns:office="o" xmlns:table="t">{table}</office:body>',
        }
        return zipped(tmp_path / "a.ods", **parts)

    assert read(saved(""))[1] == [["1", "2"]]
    with pytest.raises(InputError, match="'S', spans 1,048,576 rows by 1,000 columns"):
        read(saved("stray"))


def test_text_under_the_name_of_a_workbook(write):
    assert read(write("x\ty\n1\t2\n", "a.xls"))[1] == [["1", "2"]]
    with pytest.raises(InputError, match="a web page"):
        read(write("<html><table>", "a.xls"))


def test_times_of_spark_and_checksums_of_pages(tmp_path, write):
    moments = [datetime(9999, 12, 31), datetime(1, 1, 2)]
    pq.write_table(
        pa.table({"t": moments}), path := tmp_path / "a.parquet", use_deprecated_int96_timestamps=True
    )
    assert read(path)[1] == [[moment] for moment in moments]
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"x": [0x4142434445]}), path, write_page_checksum=True, **plain)
    with pytest.raises(InputError, match="damaged"):
        read(write(path.read_bytes().replace(b"EDCBA", b"EDCBB"), "b.parquet"))


LABELS = {"y": {1: "ill", 2: "well"}}


@pytest.mark.parametrize(
    ("name", "save", "code", "options"),
    [
        ("a.sav", pyreadstat.write_sav, -9, {"variable_value_labels": LABELS, "missing_ranges": {"x": [-9]}}),
        (
            "a.dta",
            pyreadstat.write_dta,
            "a",
            {"variable_value_labels": LABELS, "missing_user_values": {"x": ["a"]}},
        ),
        ("a.xpt", pyreadstat.write_xport, None, {}),
    ],
)
def test_statistics_packages(load, tmp_path, name, save, code, options):
    days = [date(2024, 1, day) for day in (1, 2, 3, 4)]
    save(
        pd.DataFrame({"x": [0.5, code, 2.5, 4.0], "seen": days, "y": [1, 2, 1, 2]}),
        tmp_path / name,
        **options,
    )
    y = ["ill", "well"] * 2 if options else [1, 2] * 2
    found, clean = load(tmp_path / name), load(pa.table({"x": [0.5, None, 2.5, 4], "seen": days, "y": y}))
    assert found.schema == clean.schema
    found.assert_same_rows(clean)


def test_a_label_on_one_value_of_a_quantity(tmp_path):
    frame = pd.DataFrame({"age": [31, 45, 60, 888]})
    pyreadstat.write_sav(frame, tmp_path / "a.sav", variable_value_labels={"age": {888: "refused"}})
    source, rows = read(tmp_path / "a.sav")
    np.testing.assert_array_equal(rows, frame)
    found = survey(source, ColumnOptions()).doubts(None)
    assert "'refused': --missing 'age=888'" in found[0].detail and "888" not in found[0].text
    assert not survey(open_source(tmp_path / "a.sav"), ColumnOptions(missing=("888",))).doubts(None)


@pytest.mark.parametrize("name", ["a.sav", "a.dta", "a.sas7bdat", "a.zip"])
def test_a_damaged_file(write, name):
    with pytest.raises(InputError, match=f"^{name} cannot be read"):
        read(write("secret", name))
