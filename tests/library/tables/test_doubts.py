"""A value is read as what it is, or the run says why not."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedelm.errors import InputError
from fedelm.features.extremes import extreme_value
from fedelm.tables.inference.survey import survey
from fedelm.tables.options import ColumnOptions, FileOptions
from fedelm.tables.readers.sources import open_source

NORMAL = np.random.default_rng(0).normal(size=300)


def column(*cells, name="x"):
    return f"{name},z,y\n" + "".join(f'"{cell}",{n / 8},{n % 2}\n' for n, cell in enumerate(cells))


def labels(*cells):
    return pa.table({"x": np.arange(len(cells)) / 2, "y": cells})


def doubted(path, **file):
    found = survey(open_source(path, FileOptions(**file)), ColumnOptions(target=("y",)))
    return " ".join([*(f"Stop: {doubt}" for doubt in found.doubts(None)), *found.notes()])


def test_readings_beyond_a_limit(load, write):
    path = write(column(*[">=90"] * 30, *[55, 61, 78] * 3))
    with pytest.raises(InputError, match="line 2, column 'x': the cell gives a limit") as caught:
        load(path)
    assert "90" not in caught.value.message and "--recode 'x:>=90=90'" in caught.value.detail
    assert load(path, file={"recode": ("x:>=90=90",)}).numbers("x")[29:31].tolist() == [90, 55]
    assert load(write(column(*["<18", "18-65", ">65"] * 3))).kinds["x"] == "category"


def test_numbers_among_words_are_doubted(write):
    assert "mixes numbers with words" in doubted(
        write(column(*["negative", "trace"] * 20, *[30, 100, 300] * 3))
    )
    assert doubted(write(column(*["negative", "trace"] * 20))) == ""


def test_readings_beside_words_stop(write):
    path = write(column(*["No Data", "Offline", "Timeout", "Calibrating"] * 30, *NORMAL[:40].round(1)))
    assert doubted(path).startswith("Stop: Column 'x' holds readings") and "'x=No Data'" in doubted(path)


@pytest.mark.parametrize(
    ("formula", "numbers"), [("x*1.8+32", [98.6, 32]), ("x/4", [9.25, 0]), ("x-1", [36, -1])]
)
def test_a_formula_converts_the_numbers_but_not_the_missing_codes(load, write, formula, numbers):
    table = load(
        write(column("37,0", 0, "NA", -99)), file={"recode": (f"site:x:x={formula}",)}, missing=("-99",)
    )
    np.testing.assert_allclose(table.numbers("x"), [*numbers, np.nan, np.nan])


def test_lists_of_choices_are_not_decimals(load, write):
    path = write(column(*[1, "1,3", 2, "2,4"] * 3))
    with pytest.raises(InputError, match="line 3, column 'x': this cell may be a list"):
        load(path)
    assert len(load(path, categorical=("x",)).schema.categories[0].levels) == 4


def test_each_column_keeps_its_own_decimal_mark(load, write):
    path = write("a;b;y\n1,250;0.5;0\n7,5;1.250;1\n")
    assert load(path).rows.numbers.tolist() == [[1.25, 0.5], [7.5, 1.25]]
    with pytest.raises(InputError, match=r"column 'b'.*contradict"):
        load(path, file={"decimal": ","})


@pytest.mark.parametrize(
    "cells",
    [
        ("26:10:00", "1:30:00"),
        ("26:10", "01:30"),
        ("1 day, 2:10:00", "1:30:00"),
        ("1 days 02:10:00", "0 days 01:30:00"),
        ("P1DT2H10M", "PT90M"),
        ("26h 10min", "90 min"),
    ],
)
def test_durations_are_seconds(load, write, cells):
    table = load(write(column(*cells, "")))
    np.testing.assert_array_equal(table.numbers("x"), [94_200, 5_400, np.nan])
    assert table.parse(write(column(cells[1]))).numbers[0, 0] == 5_400


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S CEST",
        "%Y-%m-%d %H:%M:%S Europe/Berlin",
        "%Y-%m-%dT%H:%M:%S+01:00[Europe/Paris]",
        "%d.%m.%Y %H:%M:%S,250",
        "%Y-%m-%d %H:%M:%S:250",
        "%Y-%m-%d %Hh%M",
        "%d%b%Y:%H:%M:%S",
        "%Y%m%dT%H%M%SZ",
        "%Y%m%d%H%M",
        "%a %b %d %H:%M:%S CET %Y",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %Y %H:%M:%S GMT+0100 (Central European Time)",
        "%d%b%Y",
        "%Y%m%d",
    ],
)
def test_forms_of_times(load, write, form):
    moments = [
        datetime(2023, *parts[: None if "%H" in form else 2]) for parts in [(1, 25, 18, 5), (11, 3, 7, 0)]
    ]
    typed = load(pa.table({"x": moments, "z": [0, 0.125], "y": [0, 1]}))
    load(write(column(*(moment.strftime(form) for moment in moments)))).assert_same_rows(typed)


def test_an_unknown_form_of_date_is_named(write):
    assert "form that is not known" in doubted(write(column(*(f"2024 week {n}" for n in range(30)))))


@pytest.mark.parametrize("cells", [("1:10", "1:20", "1:40"), ("3:05", "14:59"), ("0:45:10", "2:10:00")])
def test_durations_and_titres_that_pass_for_times_of_day_are_doubted(write, cells):
    assert "lengths of time or ratios" in doubted(write(column(*cells)))


@pytest.mark.parametrize("cells", [("8:30", "14:00"), ("1:20", "23:10"), ("01:20", "04:00"), ("1:20 PM",)])
def test_plain_times_of_day_are_not_doubted(write, cells):
    assert not doubted(write(column(*cells)))


def test_serial_numbers_of_dates_are_doubted(write):
    assert "spreadsheet's dates" in doubted(write(column(*range(45_000, 45_300, 7))))
    assert "spreadsheet's dates" in doubted(write(column(19_000, 31_000, name="birth_date")))
    assert doubted(write(column(*range(20_000, 60_000, 900)))) == ""


def test_two_digit_years_in_the_future(load, write):
    path = write(column("13/04/68", "14/04/99"))
    assert f"--last-year {datetime.now(UTC).year}" in doubted(path)
    assert doubted(path, last_year=2025) == ""
    assert load(path, file={"last_year": 2025}).numbers("x (year)").astype(int).tolist() == [1968, 1999]


def test_counters_and_subject_numbers(load, write):
    for name in "...1", "X", "X.1":
        assert name in load(write(column(*range(1, 9), name=name))).left_out
    assert "X" in load(write(column(4, 9, 2, 7, name="X"))).kinds
    assert "subject#" in load(write(column(*[*range(1, 30)] * 4, name="subject#"))).left_out
    counted = "lfd,y\n" + "".join(f"{n},{n // 20}\n" for n in range(40))
    assert "Stop: Column 'lfd' counts the rows" in doubted(write(counted))
    assert doubted(write(column(*range(1, 41), name="lfd"))) == ""


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        *((("yes", "no"), odd) for odd in ("yse", "y", "Yess", ".", ".a", "-", "unknown")),
        *((("1", "0"), odd) for odd in ("9", "-99", ".")),
        (("malignant", "benign"), "maligant"),
    ],
)
def test_a_doubtful_label_does_not_become_class_0(load, usual, odd):
    table = labels(*usual * 10, odd)
    with pytest.raises(InputError, match="column 'y': a label would be class 0") as caught:
        load(table, positive=usual[:1])
    assert f"row 21. The cell holds {odd!r}" in caught.value.detail
    assert np.isnan(load(table, positive=usual[:1], missing=(f"y={odd}",)).rows.targets[-1, 0])
    with pytest.raises(InputError, match="would be class 0"):
        load(table[:20], positive=usual[:1]).parse(table)


@pytest.mark.parametrize(
    "texts",
    [
        ("stage 1", "none", "stage 2"),
        ("type a", "none", "type b"),
        ("ER+", "x", "ER-"),
        ("7", "8", "9"),
        ("A", "C", "B"),
    ],
)
def test_rare_labels_that_differ_on_purpose(load, texts):
    assert set(load(labels(*texts[:2] * 10, texts[2]), positive=texts[:1]).schema.negative) == set(texts[1:])


def test_recoding_is_simultaneous_and_may_name_its_file(load, write):
    first, second = write("x,y\n1.5,0\n2.5,1\n", "a.csv"), write("Dosis,y\n1.5,1.0\n2.5,2\n", "b.csv")
    edits = {"recode": ("b.csv:y:2=1", "b.csv:y:1=0"), "rename": ("dosis=x",)}
    load(first, second, file=edits).assert_same_rows(load(first, first))
    assert "no column that --recode 'yy:1=0' names" in doubted(first, recode=("yy:1=0",))


@pytest.mark.parametrize(
    ("values", "wild"),
    [
        ([*NORMAL, -9999, -9998], True),
        ([*NORMAL, 1e20], True),
        ([*np.round(55 + 15 * NORMAL), 999], True),
        ([0, 1, -9999] * 9, True),
        ([*(1000 + 200 * NORMAL), -200, -200, -200], True),
        ([1, 2, 3, 4, 5, 9] * 9, True),
        ([*np.round(55 + 9 * NORMAL), -1, -1, -1], True),
        ([0] * 300 + [1] * 9 + [2, 9], False),
        ([0] * 900 + [*np.exp(8 + NORMAL[:90] / 2).round(), 99999, 99999], False),
        (np.exp(2 * NORMAL), False),
        (NORMAL, False),
        (np.exp(NORMAL), False),
        ([0] * 300 + [1, 2, 3], False),
        (list(range(100)), False),
    ],
)
def test_extreme_values(values, wild):
    assert bool(extreme_value("x", np.array(values, float), np.zeros(0), target=False)) == wild


@pytest.mark.parametrize(
    ("before", "after", "line"), [(30, 0, 32), (0, 30, 2), (12, 18, 14)], ids=["last", "first", "subtotal"]
)
def test_a_row_that_adds_up_others_is_doubted_whatever_its_label(write, before, after, line):
    values = (50 + 9 * NORMAL[:30]).round(2)
    total = values[:before].sum() or values.sum()
    path = write(column(*values[:before], round(total, 1), *values[30 - after :]))
    assert f"line {line}, column 'x': this is the sum" in doubted(path)
    assert doubted(path, skip_rows=(str(line),)) == ""


@pytest.mark.parametrize("values", [2.0 ** np.arange(30), np.exp(3 * NORMAL), NORMAL.round()])
def test_growth_and_heavy_tails_are_no_totals(write, values):
    assert doubted(write(column(*values))) == ""


def test_a_sum_in_one_of_many_columns_is_chance():
    columns = {f"x{n}": NORMAL[n : n + 10] for n in range(30)} | {"y": [2.0] * 9 + [18]}
    assert doubted(pa.table(columns)) == "" and "sum" in doubted(pa.table(columns).select(["x0", "y"]))


@pytest.mark.parametrize("filler", ["1900-01-01", "9999-12-31", "2204-05-06"])
def test_a_date_far_from_the_others_is_doubted(load, write, filler):
    births = np.datetime64("1931-02-03") + 700 * np.arange(36)
    assert doubted(write(column(*births))) == ""
    path = write(column(filler, *births, filler))
    assert "line 2, column 'x': this date lies far" in doubted(path) and f"'x={filler}'" in doubted(path)
    assert np.isnan(load(path, missing=(f"x={filler}",)).numbers("x (year)")).sum() == 2


def test_two_digit_years_that_may_come_first_are_doubted(write):
    days = [datetime(2019 + n % 5, 1 + n % 12, 1 + n % 28) for n in range(40)]
    assert "year last" in doubted(write(column(*(f"{day:%y-%m-%d}" for day in days))))
    for form in "%d-%m-%y", "%m/%d/%y":
        assert doubted(write(column(*(f"{day:{form}}" for day in days)))) == ""


@pytest.mark.parametrize("form", ["'{}", "1{}/80", "{}+2", "\u2013{}.5", "{} 1/2"])
def test_figures_are_not_just_called_identifiers(write, form):
    assert "quantities in a form" in doubted(write(column(*map(form.format, range(10, 40)))))
    assert doubted(write(column(*(f"{n}-4711" for n in range(10, 40))))) == ""


@pytest.mark.parametrize("codes", [("250.1", "250.10", "V10"), ("0123", "123", "V10"), ("AA", "Aa", "aa")])
def test_codes_that_become_one_are_doubted(write, codes):
    assert "--dictionary" in doubted(write(column(*codes[:2], *codes[2:] * 9)))
    assert doubted(write(column("1", "1.0", *["V10", "v10"] * 9))) == ""


def test_a_copy_in_a_folder_is_doubted_in_any_format(write):
    folder = write(column(*NORMAL[:20]), "ward/a.csv").parent
    write(column(*NORMAL[20:40]), "ward/b.csv")
    assert doubted(folder) == ""
    pq.write_table(
        pa.table({"y": np.arange(30) % 2, "x": NORMAL[:30], "z": np.arange(30) / 8}), folder / "c.parquet"
    )
    assert doubted(folder).startswith("Stop: ward/c.parquet begins with the same rows as ward/a.csv")


@pytest.mark.parametrize(
    ("positive", "negative", "other"), [("yes", "no", "1"), ("1", "0", "Y"), ("0", "1", "no")]
)
def test_another_word_for_the_positive_label_is_refused(load, positive, negative, other):
    table = labels(*[positive, negative, other] * 9)
    with pytest.raises(InputError, match="would be class 0, but it resembles"):
        load(table, positive=(positive,))
    assert load(table, positive=(positive, other)).rows.targets.sum() == 18
