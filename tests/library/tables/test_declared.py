"""Dictionaries against the Table Schema specification, and statistics packages against their manuals."""

import gzip
import json
from datetime import date, datetime

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

from fedelm.errors import InputError
from fedelm.tables.dictionary import read_dictionary
from fedelm.tables.readers.packages import as_times
from fedelm.tables.readers.sources import open_source


def declared(missing=None, **field):
    return read_dictionary({"fields": [{"name": "x", **field}], "missingValues": missing})


def text(*cells):
    return "x,y\n" + "".join(f'"{cell}",{n / 8}\n' for n, cell in enumerate(cells))


def workbook(path, *cells):
    book = openpyxl.Workbook()
    for row in [("x", "y"), *((cell, n / 8) for n, cell in enumerate(cells))]:
        book.active.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("field", "cells", "numbers"),
    [
        ({"groupChar": "."}, ("4.386", "512"), [4386, 512]),
        ({"groupChar": ","}, ("4,386", "1,000.5"), [4386, 1000.5]),
        ({"groupChar": "_", "decimalChar": ","}, ("4_386,5", "1,250"), [4386.5, 1.25]),
        ({"bareNumber": False}, ("95%", "EUR 95.5", "-$3", "12 kg", "Rs.5"), [95, 95.5, -3, 12, 5]),
    ],
)
def test_how_numbers_are_written(load, write, field, cells, numbers):
    table = load(write(text(*cells)), dictionary=declared(type="number", **field))
    assert table.numbers("x").tolist() == numbers


@pytest.mark.parametrize("field", [{"decimalChar": ","}, {"groupChar": "."}])
@pytest.mark.parametrize(("last", "number"), [(3, 3), ("1,250", 1.25), ("1.250,5", 1250.5)])
def test_marks_do_not_touch_a_workbooks_numbers(load, tmp_path, field, last, number):
    path = workbook(tmp_path / "a.xlsx", 2.876, 1.78, last)
    assert load(path, dictionary=declared(type="number", **field)).numbers("x").tolist() == [
        2.876,
        1.78,
        number,
    ]


@pytest.mark.parametrize(
    ("field", "cells"), [({"trueValues": ["1"], "falseValues": ["2"]}, "120"), ({}, ("true", "false", "0"))]
)
def test_a_missing_code_of_zero_does_not_erase_false(load, write, field, cells):
    table = load(write(text(*cells)), dictionary=declared(["0"], type="boolean", **field))
    np.testing.assert_array_equal(table.numbers("x"), [1, 0, np.nan])


@pytest.mark.parametrize(
    ("kind", "limits", "inside", "outside"),
    [
        ("number", {"exclusiveMinimum": 0}, "0.1", "0"),
        ("number", {"maximum": 9, "exclusiveMaximum": 5}, "4.9", "5"),
        ("integer", {"exclusiveMaximum": 5}, "4", "5"),
        ("date", {"exclusiveMinimum": "2020-01-31"}, "2020-02-01", "2020-01-31"),
        ("yearmonth", {"maximum": "2020-03"}, "2020-03", "2020-04"),
        ("duration", {"maximum": "P1DT2H"}, "PT26H", "PT26H1S"),
    ],
)
def test_bounds(load, write, kind, limits, inside, outside):
    dictionary = declared(type=kind, constraints=limits)
    assert len(load(write(text(inside, inside)), dictionary=dictionary).rows) == 2
    with pytest.raises(InputError, match="the dictionary's m"):
        load(write(text(inside, outside)), dictionary=dictionary)


def test_a_format_follows_the_last_year_and_admits_a_workbooks_dates(load, tmp_path):
    path = workbook(tmp_path / "a.xlsx", "01.05.33", date(1976, 2, 22), datetime(2024, 3, 1, 12))
    table = load(path, file={"last_year": 2025}, dictionary=declared(type="date", format="%d.%m.%y"))
    assert table.numbers("x (year)").astype(int).tolist() == [1933, 1976, 2024]


@pytest.mark.parametrize("format", ["%d.%d.%Y", "%Q", "DD/MM/YYYY", "%Y-%"])
def test_a_bad_format_is_named(format):
    with pytest.raises(InputError, match="the format of field 'x'"):
        declared(type="date", format=format)


def test_a_package_of_one_table(write):
    schema = {"fields": [{"name": "x", "type": "integer"}]}
    write(json.dumps(schema), "schema.json")
    for given in schema, "schema.json":
        package = write(json.dumps({"resources": [{"path": "notes.pdf"}, {"schema": given}]}), "package.json")
        assert read_dictionary(package) == read_dictionary(schema)
    with pytest.raises(InputError, match="2 tables"):
        read_dictionary({"resources": [{"schema": schema}] * 2})


@pytest.mark.parametrize(
    ("package", "formats", "count", "expected"),
    [
        ("SPSS", "DATE11 EDATE10 MOYR8 QYR8 WKYR10 DATETIME23.2", 12_219_379_200, "1970-01-01 00:00:00"),
        ("SPSS", "TIME8 DTIME11 MTIME8", 180_845, "2 days, 2:14:05"),
        ("SPSS", "TIME8", 3_661, "01:01:01"),
        ("SPSS", "F8.2 WKDAY9 MONTH3", 3, "3.0"),
        ("Stata", "%td %tdDD/NN/CCYY %-td %dM_d,_CY", 21_915, "2020-01-01 00:00:00"),
        ("Stata", "%tc %tCDDmonCCYY_HH:MM", 86_401_000, "1960-01-02 00:00:01"),
        ("Stata", "%tcHH:MM:SS %tchh:MM_am", 3_661_000, "01:01:01"),
        ("Stata", "%tw", 53, "1961-01-08 00:00:00"),
        ("Stata", "%tm %tmCCYY-NN", -1, "1959-12-01 00:00:00"),
        ("Stata", "%tq", 5, "1961-04-01 00:00:00"),
        ("Stata", "%th", 3, "1961-07-01 00:00:00"),
        ("SAS", "DATE9. MONYY7 YYQ6 WORDDATE18 NLDATE20 E8601DA10", 21_915, "2020-01-01 00:00:00"),
        ("SAS", "DATETIME20 DTDATE9 E8601DZ20 NLDATM30", 86_401, "1960-01-02 00:00:01"),
        ("SAS", "TIME8 HOUR5", 90_000, "1 day, 1:00:00"),
        ("SAS", "BEST12 DAYS DOLLAR8", 3, "3.0"),
    ],
)
def test_the_times_of_statistics_packages(package, formats, count, expected):
    for format in formats.split():
        found = as_times(pa.array([float(count), None]), package, format).to_pylist()
        assert (str(found[0]), found[1]) == (expected, None)


@pytest.mark.parametrize("trained", [[1, 2, 3, 4, 5], [1, 2, 4, 5]], ids=["as labels", "as numbers"])
def test_a_partly_labelled_value_means_the_same_in_every_file(load, tmp_path, trained):
    def saved(name, codes):
        frame = pd.DataFrame({"x": np.array(codes, float), "y": np.arange(len(codes)) / 8})
        pyreadstat.write_sav(frame, tmp_path / name, variable_value_labels={"x": {1: "a", 3: "b", 5: "c"}})
        return tmp_path / name

    table = load(saved("train.sav", trained[::-1] * 4))
    for codes in [5, 4, 2], [5, 4, 3]:
        rows = table.parse(saved("new.sav", codes))
        np.testing.assert_array_equal(rows.levels[:2], table.rows.levels[:2])
        np.testing.assert_array_equal(rows.numbers[:2], table.rows.numbers[:2])


def test_latin_1_in_a_file_that_names_no_encoding(load, tmp_path):
    pyreadstat.write_xport(
        pd.DataFrame({"x": ["caf#", "tea"] * 3, "y": np.arange(6) / 8}), tmp_path / "a.xpt"
    )
    (tmp_path / "a.xpt").write_bytes((tmp_path / "a.xpt").read_bytes().replace(b"caf#", b"caf\xe9"))
    with pytest.raises(InputError, match="Name its encoding"):
        load(tmp_path / "a.xpt")
    assert load(tmp_path / "a.xpt", file={"encoding": "latin-1"}).schema.features[0].levels == ("café", "tea")


def test_a_catalogue_that_cannot_be_read_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(pyreadstat, "read_sas7bdat", pyreadstat.read_xport)  # Nothing writes a .sas7bdat.
    pyreadstat.write_xport(pd.DataFrame({"x": [1.0]}), tmp_path / "a.sas7bdat")
    (tmp_path / "formats.sas7bcat").write_text("damaged")
    with pytest.raises(InputError, match=r"^formats.sas7bcat, the catalogue"):
        open_source(tmp_path / "a.sas7bdat")


def test_a_gzip_file_with_a_comment(load, write):
    packed = gzip.compress(text(1.5, 2.5).encode())
    path = write(packed[:3] + b"\x10" + packed[4:10] + b"a comment\0" + packed[10:], "a.csv.gz")
    assert load(path).numbers("x").tolist() == [1.5, 2.5]
