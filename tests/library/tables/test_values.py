"""Numbers, labels and times, in the ways that people write them."""

from datetime import UTC, datetime, time

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedelm.errors import InputError
from fedelm.tables.cells.numerals import Notation
from fedelm.tables.cells.times import readings, typed_times
from fedelm.tables.cells.words import Words

quick = settings(max_examples=40, deadline=None, derandomize=True)


def column(*cells, separator=";"):
    return f"x{separator}y\n" + "".join(f'"{cell}"{separator}{n % 2}\n' for n, cell in enumerate(cells))


@quick
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_numbers_are_read_as_python_reads_them(numbers):
    for notation, marks in [(Notation.POINT, {}), (Notation.COMMA, str.maketrans(".,", ",."))]:
        for form in ("{!r}", "{:,.3f}", "{:+.6e}"):
            texts = [form.format(number) for number in numbers]
            found = Words.read(pa.array([text.translate(marks) for text in texts]), notation)
            assert found.numbers.tolist() == [float(text.replace(",", "")) for text in texts]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234", "2.5"], [1234, 2.5]),
        (["1.234", "2,5"], [1234, 2.5]),
        (["1,234", "0,125"], [1.234, 0.125]),
        (["1\u202f234,5", "1 000"], [1234.5, 1000]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["$1,200.50", "-$3", "4 €"], [1200.5, -3, 4]),
        (["12.5%", "7 %"], [0.125, 0.07]),
        (["TRUE", "false"], [1, 0]),
    ],
)
def test_written_numbers(load, write, cells, numbers):
    assert load(write(column(*cells))).numbers("x").tolist() == numbers


@pytest.mark.parametrize(("mark", "separator"), [(",", ","), (",", ";"), (".", ";")])
def test_a_mark_that_could_be_either_needs_the_option(load, write, mark, separator):
    path = write(column("7", f"1{mark}234", separator=separator))
    with pytest.raises(InputError, match=r"line 3, column 'x'.*decimal"):
        load(path)
    assert load(path, file={"decimal": mark}).numbers("x")[1] == 1.234
    assert load(path, file={"decimal": ".,".replace(mark, "")}).numbers("x")[1] == 1234


@pytest.mark.parametrize(
    "cells",
    [
        [*range(9), "secret"],
        [*range(30), *["secret"] * 60],
        [f"{n} kg" for n in range(30)] * 3,
    ],
    ids=["one word", "mostly a word", "units"],
)
def test_numbers_never_become_a_category_in_silence(load, write, cells):
    with pytest.raises(InputError, match=r"column 'x'.*missing.*categorical") as caught:
        load(write(column(*cells)))
    assert cells[-1] not in str(caught.value)
    assert "secret" in caught.value.detail or "kg" in caught.value.detail
    assert load(write(column(*cells)), categorical=("X",)).kinds == {"x": "category"}


def test_missing_codes(load, write):
    path = write("a;b=c;d;y\n0;0;x;0\n-9,0;-9;None;1\n1,5;.;x;0\n2;2;x;-9\n")
    table = load(path, missing=("-9", "A=0.0", "b=c=.", "d=none"))
    np.testing.assert_array_equal(table.rows.numbers.T, [[np.nan, np.nan, 1.5, 2], [0, np.nan, np.nan, 2]])
    assert table.rows.levels.ravel().tolist() == [0, -1, 0, 0]
    assert np.isnan(table.rows.targets.ravel()).tolist() == [False, False, False, True]


def test_a_missing_code_matches_single_precision(load):
    table = load(pa.table({"x": np.float32([-99.9, 1]), "y": [0, 1]}), missing=("-99.9",))
    np.testing.assert_array_equal(table.numbers("x"), [np.nan, 1])


def test_labels_that_differ_only_in_spelling_are_one(load, write):
    labels = ["1", "1.0", "+1", "10", "2", "Café", "cafe\u0301", " Café ", "ΟΔΟΣ", "οδος"]
    table = load(write("x,y\n" + "".join(f"0,{label}\n" for label in labels)), task="classification")
    assert table.schema.classes == ("1", "2", "10", "Café", "οδος")
    assert table.rows.targets.ravel().tolist() == [0, 0, 0, 2, 1, 3, 3, 3, 4, 4]


def test_codes_that_are_equal_as_numbers_stay_apart_only_behind_a_letter(load, write):
    table = load(write(column("1.1", "1.10", "v1.1", "v1.10")), categorical=("x",))
    assert table.schema.categories[0].levels == ("1.1", "v1.1", "v1.10")


def test_long_codes_stay_apart(load):
    table = load(pa.table({"x": [2**60, 2**60 + 1], "y": [0, 1]}), categorical=("x",))
    assert table.rows.levels.ravel().tolist() == [0, 1]


def test_numbers_in_early_batches_are_levels_if_words_prevail(load, write, small_batches):
    table = load(write(column(*[1, 2] * 150, *["few", "many"] * 300)))
    assert table.schema.categories[0].levels == ("1", "2", "few", "many")


@quick
@given(st.lists(st.datetimes(datetime(1970, 1, 1), datetime(2068, 1, 1)), min_size=1, max_size=5))
def test_times_are_read_as_python_writes_them(moments):
    expected = [moment.replace(tzinfo=UTC, microsecond=0).timestamp() for moment in moments]
    assert typed_times(pa.array(moments)).seconds.tolist() == expected
    for order, form in [
        ("mdy", "%Y-%m-%dT%H:%M:%S.%fZ"),
        ("dmy", "%Y/%m/%d %H:%M:%S+02:00"),
        ("dmy", "%d/%m/%Y %H.%M.%S"),
        ("mdy", "%m/%d/%y %I:%M:%S %p"),
        ("mdy", "%d.%m.%Y %H:%M:%S"),
        ("mdy", "%d-%b-%Y %H:%M:%S"),
        ("dmy", "%B %d, %Y %H:%M:%S"),
    ]:
        texts = pa.array([moment.strftime(form).lower() for moment in moments])
        assert readings(texts)[order].seconds.tolist() == expected, form


def test_calendar_features(load, write):
    table = load(write(column("2024-01-01 06:00", "2024-01-08 18:00", "2024-07-02", "2025-01-01", "")))
    np.testing.assert_allclose(table.numbers("x (year)"), [2024, 2024.02, 2024.5, 2025, np.nan], atol=0.005)
    np.testing.assert_allclose(table.numbers("x (season cosine)")[:4], [1, 1, -1, 1], atol=0.01)
    np.testing.assert_array_equal(table.numbers("x (hour sine)"), [1, -1, 0, 0, np.nan])
    first, week_later, tuesday, *_ = table.numbers("x (weekday sine)")
    assert first == week_later != tuesday


def test_a_time_of_day_has_no_date_features(load, write):
    typed = load(pa.table({"x": [time(10, 10, 10), time(18)], "y": [0, 1]}))
    assert typed.schema.numbers == ("x (hour sine)", "x (hour cosine)")
    load(write(column("10.10.10", "18.00.00"))).assert_same_rows(typed)
    load(write(column("10:10:10", "6:00 PM"))).assert_same_rows(typed)


def test_a_zoned_time_is_read_on_its_own_clock(load, write):
    moments = pa.array([datetime(2024, 1, 1, 5, tzinfo=UTC)] * 2).cast(pa.timestamp("ns", "+01:00"))
    text = write(column(*["2024-01-01T06:00+01:00"] * 2))
    load(pa.table({"x": moments, "y": [0, 1]})).assert_same_rows(load(text))


def test_one_late_date_settles_the_order_for_the_file_and_for_predictions(load, write, small_batches):
    iso = load(write(column(*["2024-02-01"] * 600, "2024-02-13")))
    load(write(column(*["01/02/2024"] * 600, "13/02/2024"))).assert_same_rows(iso)
    american = load(write(column(*["02/01/2024"] * 600, "02/13/2024")))
    american.assert_same_rows(iso)
    np.testing.assert_array_equal(american.parse(write(column("02/01/2024"))).numbers, iso.rows.numbers[:1])


def test_dates_that_could_be_either_need_the_option(load, write):
    path = write(column("01/02/2024", "03/04/2024"), "short.csv")
    iso = load(write(column("2024-01-02", "2024-03-04")))
    for attempt in (load, iso.parse):
        with pytest.raises(InputError, match=r"line 2, column 'x'.*date_order"):
            attempt(path)
    load(path, file={"date_order": "mdy"}).assert_same_rows(iso)


@pytest.mark.parametrize("cell", ["2023-02-29", "soon", "45000"])
def test_a_stray_cell_among_dates(load, write, cell):
    with pytest.raises(InputError, match="line 4, column 'x': the cell is not a date"):
        load(write(column("2024-02-29", "2024-03-01", cell)))
