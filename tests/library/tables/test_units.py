"""What a site holds out, on generated tables with and without each kind of unit."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fedelm.tables.expressions import read_derived
from fedelm.tables.options import ColumnOptions
from fedelm.tables.parsing import parse
from fedelm.tables.readers.sources import open_source
from fedelm.tables.schema import Feature, Rows, Schema
from fedelm.tables.units import values
from fedelm.tables.units.finding import find_units

SEEDS = range(3)


def schema_of(*features, **options):
    return Schema(
        options=ColumnOptions(target=("y",), **options),
        task="regression",
        targets=("y",),
        features=tuple(Feature(name, "number") for name in features),
        split="units",
    )


def units_of(frame, **options):
    return find_units(open_source(frame), schema_of(**options))


def rows_of(frame, *features, **options):
    schema = schema_of(*features, **options)
    return Rows.joined(schema, parse(open_source(frame), schema))


def people(rng, count):
    height = rng.normal(170, 9, count).round()
    weight = (0.7 * height - 45 + rng.normal(0, 10, count)).round()
    return pd.DataFrame(
        {
            "age": rng.integers(20, 90, count),
            "height": height,
            "weight": weight,
            "sbp": rng.normal(130, 15, count).round(),
            "y": rng.normal(size=count),
        }
    )


def visits(rng, subjects=60, each=12):
    subject = np.repeat(np.arange(subjects), each)
    return people(rng, len(subject)), subject


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    ("name", "spelling"),
    [("patient", "Ann {}"), ("SubjectID", "{}"), ("engine", "E{:03}"), ("unit", "{}"), ("loan_id", "{}7f")],
)
def test_an_identifier_that_recurs_is_a_group(name, spelling, shuffled):
    frame, subject = visits(np.random.default_rng(0))
    frame[name] = list(map(spelling.format, subject))
    frame = frame.sample(frac=1, random_state=0) if shuffled else frame
    found = units_of(frame)
    assert (found.kind, found.key, found.named) == ("groups", (name,), True)
    rows = rows_of(frame, "age", ignore=(name,))
    assert len(set(zip(frame[name], rows.draw, rows.person, strict=True))) == len(set(rows.person)) == 60
    assert units_of(frame, categorical=(name,)).kind == units_of(frame, independent_rows=True).kind == "rows"


@pytest.mark.parametrize(("counter", "shuffled"), [("lauf", False), ("visit", True)])
def test_a_column_whose_rows_are_numbered_is_a_group_whatever_its_name(counter, shuffled):
    frame, subject = visits(np.random.default_rng(1))
    frame = frame.assign(esn=subject * 37, **{counter: np.arange(len(frame)) % 12})
    found = units_of(frame.sample(frac=1, random_state=0) if shuffled else frame)
    assert (found.kind, found.key, found.named) == ("groups", ("esn",), False)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("subjects", "each"), [(15, 40), (200, 5), (900, 2)])
def test_twins_stay_together(seed, subjects, each):
    rng = np.random.default_rng(seed)
    subject = rng.permutation(np.repeat(np.arange(subjects), each))
    frame = people(rng, subjects).assign(ldl=rng.normal(3, 1, subjects).round(2)).iloc[subject]
    frame = frame.assign(pulse=rng.integers(50, 99, len(frame)), y=rng.normal(size=len(frame)))
    assert units_of(frame).kind == "twins"
    draws = rows_of(frame, "pulse").draw
    assert len(set(zip(subject, draws, strict=True))) == subjects >= len(set(draws)) > 0.8 * subjects


SOUND = {
    "plain": lambda frame, rng: frame,
    "sorted": lambda frame, rng: frame.sort_values(["age", "weight"]).assign(no=np.arange(len(frame))),
    "sorted by target": lambda frame, rng: frame.sort_values("y").assign(no=np.arange(len(frame))),
    "computed": lambda frame, rng: frame.assign(bmi=(frame.weight / frame.height**2 * 1e4).round(1)),
    "other units": lambda frame, rng: frame.assign(inches=frame.height / 2.54, feet=frame.height / 30.48),
    "zeros": lambda frame, rng: frame.mul(rng.random(len(frame)) < 0.4, axis=0).assign(y=frame.y),
    "levels": lambda frame, rng: frame.assign(
        product=sorted(f"P{n}" for n in rng.integers(0, 300, len(frame)))
    ),
    "a code": lambda frame, rng: frame.assign(ward_id=rng.geometric(0.3, len(frame))),
    "a size": lambda frame, rng: frame.assign(engine=rng.integers(10, 40, len(frame)) * 100),
    "each once": lambda frame, rng: frame.assign(patient_id=np.arange(len(frame))),
    "births": lambda frame, rng: frame.assign(
        dob=pd.to_datetime(rng.integers(0, 9000, len(frame)), unit="D")
    ),
    "follow-up": lambda frame, rng: frame.assign(time=np.sort(rng.exponential(900, len(frame)).round())),
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", SOUND)
def test_independent_rows_get_no_units(kind, seed):
    rng = np.random.default_rng(seed)
    assert units_of(SOUND[kind](people(rng, (150, 900, 5000)[seed]), rng)).kind == "rows"


HOURS = pd.date_range("2023-11-20", periods=3000, freq="h")
CLOCKS = {
    "typed": {"when": HOURS},
    "text": {"when": HOURS.strftime("%d/%m/%Y %H:%M")},
    "compact": {"when": HOURS.strftime("%Y%m%d").astype(int)},
    "epoch": {"timestamp": HOURS.astype("datetime64[s]").astype("int64")},
    "parts": {"year": HOURS.year, "month": HOURS.month, "day": HOURS.day},
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_the_latest_rows_are_held_out(clock, monkeypatch):
    monkeypatch.setattr(values, "SAMPLE_ROWS", 1024)
    frame = (
        people(np.random.default_rng(0), len(HOURS)).assign(**CLOCKS[clock]).sample(frac=1, random_state=0)
    )
    held = rows_of(frame, "age").draw < 0.2
    assert frame.index[held].min() > frame.index[~held].max()
    assert held.mean() == pytest.approx(0.2, abs=0.04)


def test_a_counter_is_a_time_if_the_readings_drift_along_it():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(600, 3)).cumsum(axis=0), columns=["a", "b", "y"]).assign(
        no=range(600)
    )
    assert units_of(frame).time == ("no",)


def test_time_names_one_of_several_dates_and_outranks_a_guessed_group():
    rng = np.random.default_rng(0)
    frame, subject = visits(rng, 200, 3)
    dates = (pd.to_datetime(rng.integers(0, 900, len(frame)), unit="D") for _ in range(2))
    frame = frame.assign(patient=subject, **dict(zip(("seen", "billed"), dates, strict=True)))
    assert units_of(frame).kind == "groups"
    assert units_of(frame, time="Seen").time == ("seen",)


def test_a_few_long_series_are_cut_by_time():
    frame = people(np.random.default_rng(0), len(HOURS))
    found = units_of(
        frame.assign(machine=np.arange(len(frame)) % 10, when=HOURS[np.arange(len(frame)) // 10])
    )
    assert (found.kind, found.key, found.named) == ("time", (), False)


def test_the_draw_ignores_the_choice_of_columns_and_the_order_of_rows():
    frame = people(np.random.default_rng(0), 500)
    draws = rows_of(frame, "age", "sbp").draw
    assert np.array_equal(draws, rows_of(frame, "height", ignore=("age",), weight="weight").draw)
    assert np.array_equal(draws[::-1], rows_of(frame.iloc[::-1, ::-1], "age").draw)


def test_equal_rows_fall_on_both_sides_across_batches_and_updates():
    frame = pd.DataFrame({"score": np.arange(150_000) % 3, "y": np.arange(150_000) % 2})
    rows = rows_of(frame, "score")
    assert len(set(rows.draw)) == len(frame)
    assert frame.assign(held=rows.draw < 0.2).groupby(["score", "y"]).held.mean().between(0.19, 0.21).all()
    units = units_of(frame)
    assert (units.after(40).first, replace(units, copies=False).after(40).first) == (40, 0)


@pytest.mark.parametrize("spelling", ["K{:04}", "{}"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_value_whose_rows_are_alike_is_a_group_and_a_mere_level_is_not(seed, spelling):
    rng = np.random.default_rng(seed)
    subject = rng.permutation(np.repeat(np.arange(80), rng.integers(3, 12, 80)))
    noise = pd.DataFrame(rng.normal(size=(len(subject), 4)), columns=[*"abcy"])
    frame = (noise / 2 + rng.normal(size=(80, 4))[subject]).assign(tag=list(map(spelling.format, subject)))
    assert units_of(frame).key == ("tag",)
    assert units_of(frame.assign(**noise.drop(columns="y"))).kind == "rows"
    assert units_of((noise + subject[:, None]).assign(age=subject)).kind == "rows"


@pytest.mark.parametrize("seed", SEEDS)
def test_twins_may_agree_in_two_numbers_and_some_categories(seed):
    rng = np.random.default_rng(seed)
    frame = people(rng, 900)[["age", "height", "y"]].assign(
        sex=rng.choice([*"fm"], 900), ward=rng.integers(0, 5, 900), smoker=rng.integers(0, 2, 900)
    )
    assert units_of(frame.assign(band=frame.age // 15, tall=frame.height > 170)).kind == "rows"
    assert units_of(frame.iloc[np.arange(900) % 120].assign(y=frame.y.to_numpy())).kind == "twins"


def test_columns_that_follow_from_two_rounded_ones_make_no_twins():
    rng = np.random.default_rng(0)
    aspect, slope = rng.uniform(0, 360, 16_000), rng.gamma(4, 3.5, 16_000)
    shades = {f"shade{sun}": 200 + 1.5 * slope * np.cos(np.radians(aspect - sun)) for sun in (100, 180, 250)}
    frame = pd.DataFrame({"aspect": aspect, "slope": slope, **shades}).round()
    assert units_of(frame.assign(y=rng.normal(size=len(frame)))).kind == "rows"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ["day", "hours", "sample"])
def test_a_count_along_which_only_the_target_drifts_is_a_time(name, seed):
    rng = np.random.default_rng(seed)
    frame, steps = people(rng, 1000), np.arange(1000)
    frame[name] = {"day": steps // 10, "hours": rng.exponential(size=1000).cumsum(), "sample": steps}[name]
    order = rng.permutation(steps) if name == "day" else steps
    assert units_of(frame.iloc[order]).kind == "rows"
    drifting = frame.assign(y=frame.y + frame.age / 10 + 1.5 * np.sin(steps / 70))
    assert units_of(drifting.iloc[order]).time == (name,)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("subjects", "each"), [(40, 12), (300, 3)])
def test_rows_that_nearly_repeat_stay_together(seed, subjects, each):
    rng = np.random.default_rng(seed)
    subject = rng.permutation(np.repeat(np.arange(subjects), each))
    noise = pd.DataFrame(rng.normal(size=(len(subject), 7)), columns=[*"abcdepy"])
    frame = noise * [*[0.03] * 5, 1, 1] + rng.normal(size=(subjects, 7))[subject]
    assert units_of(frame).kind == "twins"
    draws = rows_of(frame, "a").draw
    assert len(set(zip(subject, draws, strict=True))) < 1.1 * subjects
    assert len(set(draws)) > 0.9 * subjects
    along_a_curve = noise.assign(b=noise.a**2, c=noise.a**3, d=np.exp(noise.a)).drop(columns=[*"ep"])
    assert units_of(noise).kind == units_of(along_a_curve).kind == "rows"


def test_the_date_from_which_an_outcome_is_derived_is_no_time():
    frame = people(np.random.default_rng(0), len(HOURS)).assign(end=HOURS, start=HOURS[0])
    assert units_of(frame).time == ("end",)
    assert not units_of(frame, duration="stay", derive=read_derived("stay=days(end-start)")).time
