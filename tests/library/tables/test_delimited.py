import gzip
import os

import numpy as np
import pytest

from fedelm.errors import InputError
from fedelm.tables.limits import MAX_COLUMNS, MAX_LINE_BYTES
from fedelm.tables.readers.sources import open_source

CLEAN = """dose,ward,age,y
1.5,north,61,ill
2.25,south,,well
-0.125,north,45,well
1.125,south,38,ill
3,north,70,ill
4.5,south,52,well
"""
HEADER, *LINES = CLEAN.splitlines()


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


QUOTED = each_line(lambda line: '"' + line.replace(",", '","') + '"')
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
FORMS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned spaces": each_line(lambda line: "".join(f"{cell or '?':>9}" for cell in line.split(","))),
    "decimal commas": GERMAN,
    "quoted decimal commas": QUOTED.replace(".", ","),
    "byte-order mark": "\ufeff" + QUOTED,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mac line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 3),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("ill\n", "ill\n\n  \n"),
    "separator-only rows": CLEAN.replace("ill\n", "ill\n,,,\n") + ",,,\n , ,\n",
    "title": "Ward survey\n\n" + CLEAN,
    "padded title": "Ward survey,,,\nExported,today,,\n,,,\n" + CLEAN,
    "title above quotes": "# Exported: today\n# By: the ward\n" + QUOTED,
    "commas in the title": "Survey, first part\nWards, all\n" + GERMAN,
    "separator line": "sep=;\n" + GERMAN,
    "group names": "Treatment,,Patient,\n" + CLEAN,
    "trailing columns": each_line(lambda line: line + ",,"),
    "trailing columns in the data only": HEADER + "\n" + ",\n".join(LINES) + ",\n",
    "leading empty column": each_line(lambda line: "," + line),
    "index column": "".join(f"{n - 1 if n else ''},{line}\n" for n, line in enumerate([HEADER, *LINES])),
    "spaces around cells": each_line(lambda line: " " + line.replace(",", " , ") + "\u00a0"),
    "column order": each_line(lambda line: ",".join(line.split(",")[::-1])),
    "letter case": CLEAN.upper(),
    "letter case of one cell": CLEAN.replace("ill", "Ill", 1).replace("north", "NORTH", 1),
    "full stop after a label": CLEAN.replace("well", "well.", 1),
    "exponents and signs": CLEAN.replace("1.5", "15E-1").replace("61", "+61.0").replace("-0", "\u22120"),
    **{
        f"missing as {word}": CLEAN.replace(",,", f",{word},")
        for word in ("?", "NA", "n/a", "NaN", "NULL", "Null", "#N/A", "#DIV/0!", '""', " ")
    },
}


@pytest.fixture(scope="module")
def clean(load, tmp_path_factory):
    path = tmp_path_factory.mktemp("clean") / "site.csv"
    path.write_text(CLEAN)
    return load(path)


def test_the_clean_file_is_read_as_written(clean):
    assert clean.schema.classes == ("ill", "well")
    np.testing.assert_array_equal(clean.numbers("dose"), [1.5, 2.25, -0.125, 1.125, 3, 4.5])
    np.testing.assert_array_equal(clean.numbers("age"), [61, np.nan, 45, 38, 70, 52])
    assert clean.rows.levels.ravel().tolist() == [0, 1, 0, 1, 0, 1]
    assert clean.rows.targets.ravel().tolist() == [0, 1, 1, 0, 0, 1]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_files_rows(load, write, clean, form):
    load(write(FORMS[form], "other.csv")).assert_same_rows(clean)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.TSV.GZ"])
def test_gzip(load, write, clean, name):
    load(write(gzip.compress(CLEAN.encode()), name)).assert_same_rows(clean)


@pytest.mark.parametrize("name", ["a[1].csv", "a*.csv", "it's ?.csv", "y=ill/a.csv", "données"])
def test_a_path_is_taken_literally(load, write, clean, name):
    write("other\n1\n", "a1.csv")
    load(write(CLEAN, name)).assert_same_rows(clean)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "mac-roman"])
def test_another_encoding_needs_the_option(load, write, encoding):
    path = write(CLEAN.replace("north", "nörd").encode(encoding))
    with pytest.raises(InputError, match=r"site\.csv, line [12]: .*encoding"):
        load(path)
    assert load(path, file={"encoding": encoding}).schema.categories[0].levels == ("nörd", "south")


def test_an_unknown_encoding(load, write):
    with pytest.raises(InputError, match="encoding='ansii' is unknown"):
        load(write(CLEAN), file={"encoding": "ansii"})


@pytest.mark.parametrize("text", ["\n".join(LINES), "red,big,ill\nblue,big,well\nred,small,ill\n"])
def test_a_file_without_a_header_needs_the_option(write, load, text):
    with pytest.raises(InputError, match=r"line 1.*header=False") as caught:
        open_source(write(text))
    assert "ill" not in str(caught.value)
    last = f"column{text.splitlines()[0].count(',') + 1}"
    table = load(write(text), target=(last,), file={"header": False}, categorical=("column2",))
    assert len(table.rows) == len(text.splitlines())
    assert table.schema.classes == ("ill", "well")


@pytest.mark.parametrize("header", ["0,1,2,3,4", "400,410,420,430,label"])
def test_rising_numbers_can_be_names(write, header):
    assert open_source(write(f"{header}\n5,3,8,1,a\n2,2,9,0,b\n")).columns == tuple(header.split(","))


def test_quoted_cells_keep_separators_quotes_and_line_ends(write):
    source = open_source(write('a,b\n1,"x, ""y""\nz"\n2,5" disk\n'))
    assert next(source.batches())["b"].to_pylist() == ['x, "y"\nz', '5" disk']


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,north", "fewer cells"),
        ("1,north,5,ill,7", "more cells"),
        ('1,north,5,"ill', "a quote opens a cell"),
        ("1,nor\0th,5,ill", "NUL character"),
        ("1,north,old,ill", "column 'age': the cell is not a number"),
        ("1,north,1e999,ill", "column 'age': the value is infinite"),
        ("1,north,5," + "x" * MAX_LINE_BYTES, "limit"),
    ],
    ids=["short", "long", "quote", "nul", "word", "infinite", "huge"],
)
def test_a_bad_line_is_named_wherever_it_is(load, write, small_batches, line, message):
    above = ["Title", "", HEADER, '1,"north\n",5,ill', ",,,", *LINES * 100]
    with pytest.raises(InputError, match=rf"^site\.csv, line 607\b.*{message}"):
        load(write("\n".join([*above, line, *LINES])))


def test_a_row_of_totals_is_refused(load, write):
    with pytest.raises(InputError, match="line 6: this is a row of totals"):
        load(write("ward,x,y\na,1,1.5\nb,2,2.5\na,3,1\nb,4,1\nTotal,10,6\n"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n,,\n", "is empty"),
        (HEADER, "no rows"),
        ("x,X,y\n1,2,3\n", "columns 1 and 2 have the same name"),
        ("a," * MAX_COLUMNS + "y\n", "the limit is"),
    ],
    ids=["empty", "blank", "header only", "same name", "wide"],
)
def test_a_file_with_no_usable_table(load, write, text, message):
    with pytest.raises(InputError, match=message):
        load(write(text))


def test_every_pass_gives_the_same_bounded_batches(write, small_batches):
    source = open_source(write("x,y\n" + "".join(f"{n},a\n" for n in range(5000))))
    first, second = list(source.batches()), list(source.batches())
    assert first == second
    assert max(map(len, first)) <= 256
    assert [cell for batch in first for cell in batch["x"].to_pylist()] == [str(n) for n in range(5000)]


def test_every_pass_reads_the_files_present_bytes(tmp_path):
    (path := tmp_path / "t.csv").write_text(CLEAN)
    source = open_source(path)

    def ages():
        return [age for batch in source.batches() for age in batch["age"].to_pylist()]

    before, stamps = ages(), path.stat()
    assert ages() == before
    path.write_text(CLEAN.replace("61", "16"))
    os.utime(path, ns=(stamps.st_atime_ns, stamps.st_mtime_ns))
    assert ages() == ["16", *before[1:]] != before


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("block", [1, 7, 1000])
def test_cells_come_back_as_they_were_written_wherever_a_block_ends(tmp_path, monkeypatch, end, block):
    """Joined files bring a byte-order mark each."""
    monkeypatch.setattr("fedelm.tables.readers.delimited.batch_rows", lambda width: block)
    notes = ['said "no"\r\nat 1,200', '{"a": 1,\n "b": "x"}', "up\rdown", "one, two\r\n\r\nthree", '5"', "ok"]
    rows = [[f"{at}", *np.random.default_rng(at).choice(notes, 2).tolist()] for at in range(40)]
    quoted = (",".join('"' + cell.replace('"', '""') + '"' for cell in row) + end for row in rows)
    text = "".join("\ufeff" * (at % 13 == 12) + line for at, line in enumerate(quoted))
    (path := tmp_path / "t.csv").write_bytes(f"n,a,b{end}{text}".encode())
    assert [[*row.values()] for batch in open_source(path).batches() for row in batch.to_pylist()] == rows


def test_an_inch_mark_that_ends_a_quoted_cell_takes_no_further_line(tmp_path):
    (path := tmp_path / "t.csv").write_text('n,size,y\n1,"5"",a\n2,"7"",b\n3,"x",c\n')
    assert next(open_source(path).batches())["y"].to_pylist() == ["a", "b", "c"]


def test_long_cells_make_short_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("fedelm.tables.readers.delimited.BATCH_LETTERS", 5000)
    (path := tmp_path / "t.csv").write_text("n,note\n" + f"1,{'x' * 997}\n" * 12)
    assert [len(batch) for batch in open_source(path).batches()] == [5, 5, 2]
