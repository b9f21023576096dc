"""Rows arrive in lots: two runs of a served site never differ by a few people."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import fedelm_sites
import studies
from fedelm.errors import PolicyError
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.study import inquiries
from fedelm.federation.coordinator.study.scope import Scope
from fedelm.federation.coordinator.training import fit
from fedelm.federation.protocol.columns import CountCells, SumColumns
from fedelm.federation.site.lots import ready
from fedelm.tables.options import ColumnOptions
from fedelm.tables.schema import Feature, Rows, Schema
from federations import settings
from hosted import Heard
from streams import LINEAR, Followed
from studies import Approved

STUDY = 'target = "ill"\nlayer = "linear"\nC = 1\ncalibrate = false\nignore = ["patient", "note"]\n'
GROUPED = STUDY.replace('"patient", ', "") + 'group = "patient"\n'
FEATURES = (Feature("age", "number"), Feature("ward", "category", ("east", "north", "west")))
SCHEMA = Schema(
    options=ColumnOptions(), task="classification", targets=("ill",), classes=("0", "1"), features=FEATURES
)


def visits(rows, seed, **columns):
    return studies.visits(rows, seed, **{"note": ["a"] * rows} | columns)


def with_first(table, name, value):
    return table.set_column(
        table.column_names.index(name), name, pa.array([value, *table[name].to_pylist()[1:]])
    )


FIRST, *OTHERS = (visits(60, seed) for seed in range(3))


def sites_with(folder, *tables, text=STUDY):
    """No site is under a study, and none has a policy."""
    return Approved(folder, text, [pa.concat_tables(tables), *OTHERS], bound=False)


def summed(folder, *tables, text=STUDY):
    """The first site's rows in a training's first sums."""
    sites = sites_with(folder, *tables, text=text)
    (federation := sites.federation()).begin()
    schema = replace(SCHEMA, options=sites.study.columns, split="units")
    return federation.total(SumColumns(schema, sites.study.training.holdout)).rows.sum() - 120


def test_one_new_row_waits_and_both_ends_hear_of_it(tmp_path):
    def described(*tables):
        sites, heard = sites_with(tmp_path, *tables), Heard()
        cohort = inquiries.describe(sites.federation("describe"), Scope(sites.study.columns), heard)
        return repr(cohort), heard.text, sites.heard.text

    before, after = described(FIRST), described(visits(1, 9), FIRST)
    assert after[0] == before[0]
    assert "new rows of 's0' are left out" in after[1] and "Holding back 1 new row" in after[2]
    assert summed(tmp_path, visits(1, 9), FIRST) == 60
    assert summed(tmp_path, visits(1, 9), FIRST, visits(40, 10)) == 101


@pytest.mark.parametrize(
    "odd",
    [
        {"ill": [1] + [0] * 23},
        {"ward": ["icu"] + ["east"] * 23},
        {"age": [None, *range(30, 53)]},
        {"age": [80.0] + [40.0] * 23},
    ],
    ids=["class", "level", "gap", "exception"],
)
def test_a_month_goes_in_without_its_odd_person(tmp_path, odd):
    month = visits(24, 9, **odd).cast(FIRST.schema)
    assert summed(tmp_path, FIRST) == 60
    assert summed(tmp_path, FIRST, month) == summed(tmp_path, FIRST, month) == 83
    # Those who waited go in with the next ones like them.
    alike = [with_first(month, "patient", f"q{number}")[:1] for number in range(9)]
    assert summed(tmp_path, FIRST, month, *alike, visits(40, 10)) == 133


def test_many_visits_of_one_patient_are_one_person(tmp_path):
    assert summed(tmp_path, FIRST, text=GROUPED) == 60
    assert summed(tmp_path, FIRST, visits(40, 9, patient=["new"] * 40), text=GROUPED) == 60
    with pytest.raises(PolicyError, match="gone or changed"):
        summed(tmp_path, with_first(FIRST, "age", 99.0), text=GROUPED)


def test_a_patient_whom_no_option_names_is_one_person_too(tmp_path):
    returning = visits(120, 8, patient=[f"r{row // 3}" for row in range(120)])
    regulars = [visits(20, 9 + n, patient=[f"regular{n}"] * 20) for n in range(2)]
    assert summed(tmp_path, returning, regulars[0]) == summed(tmp_path, returning, *regulars) == 140
    with pytest.raises(PolicyError, match="gone or changed"):
        summed(tmp_path, returning)


def test_a_lot_suits_an_earlier_holdout_whichever_run_comes_first(tmp_path):
    held, month = "holdout = 0.3\n" + STUDY, visits(48, 9, ward=["icu"] * 5 + ["east"] * 43)
    summed(tmp_path, FIRST, text=held)
    whole = summed(tmp_path, FIRST, month)
    assert 90 < whole <= 103  # Of the five, some would be held out.
    assert summed(tmp_path, FIRST, month, text=held) == whole


@pytest.mark.parametrize("odd", [{"ill": [1] * 20 + [0] * 380}, {"ward": ["north"] * 20 + ["east"] * 380}])
def test_two_holdouts_may_not_differ_by_a_few_people_of_a_class_or_level(tmp_path, odd):
    """A tenth of the rows holds about two of the twenty, and half of them about ten."""

    def held(share, folder=tmp_path, **columns):
        tables = [visits(400, 1, **columns), visits(400, 2), visits(400, 3)]
        (federation := Approved(folder, STUDY, tables, bound=False).federation()).begin()
        return federation.total(SumColumns(replace(SCHEMA, split="units"), share)).rows.sum()

    assert held(0.2, **odd) == held(0, **odd) == 1200
    with pytest.raises(PolicyError, match=r"Use holdout=0\.2, or none"):
        held(0.3, **odd)
    assert held(0.7, **odd) == held(0.2, **odd) == 1200
    (even := tmp_path / "even").mkdir()
    assert held(0.2, even) == held(0.3, even) == 1200


def test_an_edit_of_an_unused_cell_is_refused_where_it_would_move_the_row_to_another_fold(tmp_path):
    edited = with_first(FIRST, "note", "b")
    assert summed(tmp_path, FIRST, text=GROUPED) == summed(tmp_path, edited, text=GROUPED)
    summed(tmp_path, edited)
    with pytest.raises(PolicyError, match="gone or changed"):
        summed(tmp_path, FIRST)
    fedelm_sites.serve(tmp_path / "s0.csv", withdraw=True, state=tmp_path / "state", observer=Heard())
    assert summed(tmp_path, FIRST) == 60


def test_corrections_are_a_lot_only_if_each_column_has_five(tmp_path):
    def corrected(ages, doses):
        first, place = visits(60, 0, ward=["east"] * 60, ill=[0, 1] * 10 + [0] * 40), np.arange(60)[::-1]
        age, dose = first["age"].to_numpy() + (place < ages), place / 7 + (place < doses) / 100
        table = first.set_column(0, "age", pa.array(age)).append_column("dose", pa.array(dose))
        others = [each.append_column("dose", each["age"]) for each in OTHERS]
        return Approved(tmp_path, STUDY, [table, *others], bound=False).train().summary.rows.training

    corrected(0, 0)
    with pytest.raises(PolicyError, match="gone or changed"):
        corrected(12, 1)
    assert corrected(12, 12) == 180


@pytest.mark.parametrize("odd", ["class", "level"])
def test_rows_that_time_moves_into_training_must_make_a_lot(tmp_path, odd):
    """Of the earliest rows that the first run holds out, only one is ill, or in one ward."""

    def days(start, flags):
        dates = np.datetime64("2020-01-01") + np.arange(start, start + len(flags))
        columns = {"ill": flags} if odd == "class" else {"ward": np.where(flags, "north", "east")}
        return visits(len(flags), start, **columns).append_column("date", pa.array(dates))

    def trained(*tables):
        sites = Approved(tmp_path, text, [pa.concat_tables(tables), *OTHERS], bound=False)
        (federation := sites.federation()).begin()
        sums = federation.total(CountCells(replace(SCHEMA, options=sites.study.columns, split="units"), 0.25))
        return np.array([sums.rows[:2].sum(), *(sums.classes if odd == "class" else sums.levels[0, :2])])

    text, first = "holdout = 0.25\n" + STUDY, days(0, [0, 0, 1, 1] * 70 + [0] * 30 + [1] + [0] * 89)
    before, month = trained(first), days(400, [0, 0, 1, 1] * 15)
    for _ in range(2):
        rows, common, rare = trained(first, month) - before
        assert (rows, rare) == (60, 0) and common > 20
    assert np.all(trained(first, days(400, [0, 0, 1, 1] * 75)) - before >= [300, 50, 5])


def test_a_month_goes_in_without_its_one_early_event(tmp_path):
    def followed(table, days):
        return table.append_column("days", pa.array(np.array(days, float)))

    def rows(*tables):
        others = [followed(each, 200 + np.arange(60)) for each in OTHERS]
        sites = Approved(
            tmp_path, STUDY + 'duration = "days"', [pa.concat_tables(tables), *others], bound=False
        )
        return inquiries.describe(sites.federation("describe"), Scope(sites.study.columns)).groups[0].rows

    first = followed(FIRST, 200 + np.arange(60))
    assert rows(first) == 180
    assert rows(first, followed(visits(24, 9), [210, 3, *range(220, 242)])) == 180 + 23


def test_another_order_an_unused_column_and_another_table_change_nothing(tmp_path):
    assert summed(tmp_path, FIRST) == 60
    assert summed(tmp_path, FIRST[::-1]) == summed(tmp_path, visits(60, 0, note=["b"] * 60)) == 60
    assert summed(tmp_path, visits(60, 9)) == 60
    assert summed(tmp_path, FIRST, visits(2, 10)) == 60
    assert summed(tmp_path, FIRST[20:], visits(20, 11)) == 60  # A window that has moved on.


@pytest.mark.parametrize("change", ["rewritten", "dropped"])
def test_a_column_that_is_rewritten_or_dropped_hides_no_odd_person(tmp_path, change):
    def rows(*tables, changed=True):
        tables = [pa.concat_tables(tables), *OTHERS]
        doses = [table["age"].to_numpy() ** 2 % 7 * (1 + changed) for table in tables]
        if not (changed and change == "dropped"):
            tables = [
                table.append_column("dose", pa.array(own)) for table, own in zip(tables, doses, strict=True)
            ]
        sites = Approved(tmp_path, STUDY, tables, bound=False)
        return (
            inquiries.describe(sites.federation("describe"), Scope(sites.study.columns)).groups[0].rows - 120
        )

    rows(FIRST, changed=False)
    for table in FIRST[1:], with_first(FIRST, "ill", 1):
        with pytest.raises(PolicyError, match="gone or changed"):
            rows(table, visits(20, 8))
    assert rows(FIRST, visits(24, 9, ill=[1] + [0] * 23)) == 83


def test_a_stream_and_an_ordinary_run_take_each_others_rows_first(tmp_path):
    """Each month alone is a lot. Either of the odd people would also pass with the month before."""
    options = {"target": "ill", "ignore": ("patient", "note"), **LINEAR}
    followed = Followed(tmp_path, [FIRST, *OTHERS], rules="version = 2", **options)
    followed.configs = [replace(each, memory=tmp_path / "state" / each.name) for each in followed.configs]
    followed.restart()

    def batch(*tables):
        for site, table in enumerate(tables):
            followed.add(site, table)
        return fit(Federation(followed.tap), *settings(**options), deliver=False).summary.rows.training

    def month(seed, ill):
        return [visits(24, seed, ill=ill), visits(20, seed + 1), visits(20, seed + 2)]

    followed.update()
    assert followed.update(*month(10, [0, 1] * 12)).summary.rows.training == 180 + 64
    assert batch(*month(20, [1] + [0] * 23)) == 180 + 64 + 63
    assert batch(*month(30, [0, 1] * 12)) == 180 + 3 * 64
    assert followed.update(*month(40, [1] + [0] * 23)).summary.rows.training == 180 + 3 * 64 + 63


@pytest.mark.parametrize(
    "kept", [np.arange(1, 60), np.r_[1:30:2, 30:60, 2:30:2][14:]], ids=["one", "one ill"]
)
def test_withdrawing_a_person_takes_the_sites_word(tmp_path, kept):
    summed(tmp_path, FIRST)
    with pytest.raises(PolicyError, match=r"s0.*gone or changed.*withdraw"):
        summed(tmp_path, FIRST.take(kept))
    fedelm_sites.serve(
        tmp_path / "s0.csv", withdraw=True, state=tmp_path / "state", observer=(heard := Heard())
    )
    assert f"Withdrew {60 - len(kept)} row" in heard.text and "can work out" in heard.text
    assert summed(tmp_path, FIRST.take(kept), visits(1, 9)) == len(kept)
    with pytest.raises(PolicyError, match="gone or changed"):
        summed(tmp_path, FIRST.take(kept[1:]))


def test_a_stream_keeps_an_odd_person_waiting_across_a_restart(tmp_path):
    options = {"target": "ill", "ignore": ("patient", "note"), **LINEAR}
    followed = Followed(tmp_path, [FIRST, *OTHERS], rules="version = 2", **options)
    assert followed.update().summary.rows.training == 180
    month = with_first(visits(24, 9), "ward", "icu")
    assert followed.update(month, visits(20, 10), visits(20, 11)).summary.rows.training == 180 + 63
    assert "Holding back 1 new row" in followed.at_sites.text
    followed.restart()
    month = visits(24, 12, ward=["icu"] * 4 + ["east"] * 20)
    assert followed.update(month, visits(20, 13), visits(20, 14)).summary.rows.training == 180 + 128


def test_a_lot_is_the_largest_that_has_no_thin_cell():
    """Against sets of people, thinned one row at a time."""
    random, sizes = np.random.default_rng(0), set()
    for count in random.integers(5, 120, 60):
        person = random.choice(random.random(count // 2), count)
        rows = Rows(
            numbers=np.where(random.random((count, 1)) < 0.1, np.nan, random.random((count, 1))),
            levels=random.choice(np.arange(-1, 4), (count, 1), p=[0.05, 0.5, 0.3, 0.1, 0.05]),
            targets=1.0 * (random.random((count, 1)) < 0.3),
            weights=np.ones(count),
            draw=person,
            person=person,
        )

        def cells(row, rows=rows):
            y, gap = rows.targets[row, 0], np.isnan(rows.numbers[row, 0])
            own = [("y", y), ("a", rows.levels[row, 0]), ("gap",) if gap else ("x", y)]
            return [*own, ("held", y)] if rows.draw[row] < 0.2 else [*own, *(("train", *c) for c in own)]

        left = set(range(count))
        while True:
            people = defaultdict(set)
            for row in left:
                for cell in cells(row):
                    people[cell].add(person[row])
            thin = [row for row in left if any(len(people[cell]) < 5 for cell in cells(row))]
            if not thin:
                break
            left.remove(thin[0])
        found = ready(lambda rows=rows: [rows[:7], rows[7:]], np.ones(count, bool), SCHEMA, 0.2, 2, 5)
        assert set(np.flatnonzero(found)) == left
        sizes.add(len(left))
    assert len(sizes) > 15
