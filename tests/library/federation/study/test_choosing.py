"""Choosing the cohort with `where`."""

import numpy as np
import pandas as pd
import pytest

import fedelm
from fedelm import FitWarning, InputError
from fedelm_sites import describe, evaluate, follow, train

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "Age": np.where(RANDOM.random(300) < 0.1, np.nan, RANDOM.integers(20, 90, 300)),
        "ward": RANDOM.choice(["east", "west", "a,b", "x' OR 1=1"], 300),
        "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(RANDOM.integers(10 * 24, size=300), "h"),
        "y": RANDOM.normal(size=300),
    }
)
ROWS["y"] += ROWS.Age.fillna(50) / 10
LINEAR = {"target": "y", "layer": "linear", "ignore": "seen", "engine": "inline"}


@pytest.fixture(scope="module")
def model():
    return train(ROWS, **LINEAR)


@pytest.mark.parametrize(
    ("condition", "meets"),
    [
        ("age>=50", ROWS.Age >= 50),
        (" Age < 50.5 ", ROWS.Age <= 50),
        ("age=", ROWS.Age.isna()),
        ("age!=", ROWS.Age.notna()),
        ('ward=East,"a,b"', ROWS.ward.isin(["east", "a,b"])),
        ("ward!=west", ROWS.ward != "west"),
        ("""ward="x' OR 1=1" """, ROWS.ward == "x' OR 1=1"),
        ("seen<=2024-01-04", ROWS.seen < "2024-01-05"),
        ("seen>=2024-01-04", ROWS.seen >= "2024-01-04"),
        ("seen=2024-01-04", ROWS.seen.dt.day == 4),
        ("seen>2024-01-04 06:00", ROWS.seen > "2024-01-04 06:00"),
    ],
)
def test_a_condition(model, condition, meets):
    got = evaluate(model, ROWS, where=condition)
    assert (got.rows, got.exclusions[0].rows) == (meets.sum(), 300 - meets.sum())
    assert got.bias == pytest.approx((model.predict(ROWS) - ROWS.y)[meets].mean())


def test_the_model_is_that_of_the_chosen_rows_even_if_a_site_has_none(tmp_path):
    sites, chosen = (
        [own for _, own in ROWS.groupby(ROWS.ward == "west")],
        ROWS.query("Age >= 50 and ward != 'west'"),
    )
    with pytest.warns(FitWarning, match="None of its rows") as heard:
        train(sites, where=["age>=50", "ward!=west"], out=tmp_path / "model.parquet", **LINEAR)
    model, expected, older = (
        fedelm.load(tmp_path / "model.parquet"),
        train(chosen, **LINEAR),
        sum(ROWS.Age >= 50),
    )
    assert len(heard) == 1
    assert [step.rows for step in model.summary.exclusions] == [300 - older, older - len(chosen)]
    assert (model.summary.rows, model.schema.features) == (expected.summary.rows, expected.schema.features)
    np.testing.assert_allclose(model.predict(chosen), expected.predict(chosen), atol=1e-8)
    with pytest.warns(FitWarning, match="trained where `age >= 50`"):
        assert evaluate(model, chosen).rows == len(chosen)


def test_a_label_that_no_site_has_is_doubted(model):
    with pytest.warns(FitWarning, match="`ward = wset`.*spelling"):
        evaluate(model, ROWS, where="ward=east,wset")


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        ("age", "cannot read"),
        ("age=>5", "cannot read"),
        ("age>5 and ward=east", "Repeat the option"),
        ("agee>5", "no column 'agee'"),
        ("age>__import__('os')", "needs a number"),
        ("ward>5", "needs a number, and the cell is none"),
        ("seen>5", "like 2024-06-30"),
        ("seen>01/02/2024", "one way only"),
        ("age>500", "excludes 300"),
    ],
)
def test_a_slip_is_refused(condition, words):
    with pytest.raises(InputError, match=words):
        describe(ROWS, where=condition, observer=lambda event: None)


def test_only_a_chosen_rows_bad_cell_is_a_fault_and_keeps_its_line(tmp_path):
    lines = [f"{'bad' if n in (3, 30) else n},{n},{n % 7}.5" for n in range(40)]
    (path := tmp_path / "a.csv").write_text("\n".join(["x,t,y", *lines]))
    with pytest.raises(InputError, match="line 32"):
        describe(path, target="y", where=["t>5", "t>10"])
    assert describe(path, target="y", where=["t>5", "t<30"]).groups[0].rows == 24
    with pytest.raises(InputError, match="stream takes no where"):
        next(follow(path, target="y", where="t>5", out=tmp_path / "model.parquet", engine="inline"))


def test_a_row_of_weight_zero_is_not_counted_as_trained_on():
    rows = train(ROWS.assign(w=np.arange(300) % 3), weight="w", fill_gaps=True, **LINEAR).summary.rows
    assert (rows.training, rows.skipped) == (200, 100)
