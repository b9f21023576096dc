"""What a reader of the printed coefficients and rules can work out from them."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from fedelm import load

RANDOM = np.random.default_rng(0)
INCOME, YEARS = RANDOM.uniform(0, 1e5, 200), RANDOM.uniform(1, 3, 200)
ROWS = pa.table({"income": INCOME, "years": YEARS, "y": RANDOM.poisson(YEARS * np.exp(INCOME / 5e4))})
COUNTS = ["--engine=inline", "--target=y", "--loss=poisson", "--exposure=years"]


def test_a_ratio_near_one_keeps_its_digits(fedelm, write):
    shown = fedelm("coordinate", write("a.csv", ROWS), *COUNTS, "--layer=linear", "--report=r.html").out
    assert "The count of y, in proportion to years" in Path("r.html").read_text("utf-8")
    term = load("model.parquet").summary.coefficients[1]
    printed = np.array(re.search(r"income +(\S+) +(\S+) to (\S+)", shown).groups(), float)
    assert np.log(printed) == pytest.approx([term.estimate, term.low, term.high], rel=0.05)
    assert "poisson loss, no penalty" in shown
    assert list(fedelm("explain", "model.parquet", "a.csv", "--json").json["importance"]) == ["income"]


@pytest.mark.parametrize("counts", [True, False])
def test_the_baseline_and_the_rules_give_the_prediction(fedelm, write, counts):
    flags = COUNTS if counts else [*COUNTS[:2], "--task=regression", "--ignore=years"]
    rows = ROWS if counts else ROWS.set_column(2, "y", pa.array(7 + INCOME / 1e4 + YEARS))
    fedelm("coordinate", write("a.csv", rows), *flags, "--max-neurons=1")
    shown = fedelm("inspect", "model.parquet").out
    baseline = float(re.search(r"\(baseline\) +(\S+)", shown)[1])
    start, slope = map(float, re.search(r"income \(per unit, from (\S+) to \S+\) +(\S+)", shown).groups())
    score = baseline + slope * (INCOME - start)
    expected = YEARS * np.exp(score) if counts else score
    assert load("model.parquet").predict(ROWS) == pytest.approx(expected, rel=0.03, abs=0.15)
