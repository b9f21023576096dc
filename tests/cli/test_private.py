"""The commands under --epsilon, and the page on it."""

import json
from pathlib import Path

import pytest

import fedelm_sites
from fedelm.errors import InputError
from manual import blocks
from private_runs import dictionary, patients

RUN = ["coordinate", "north.csv", "--target=ill", "--dictionary=columns.json", "--engine=inline"]


@pytest.fixture(autouse=True)
def files(folder, write):
    for seed, name in enumerate(["north.csv", "south.csv", "east.csv"]):
        write(name, patients(1000, seed))
    Path("columns.json").write_text(blocks("docs/differential-privacy.md", "json")[0])


def test_a_private_model_is_an_ordinary_file_with_no_exact_figure(fedelm):
    record = fedelm(*RUN, "--epsilon=2", "--delta=1e-7", "--json", "--report=report.html").json
    assert (record["epsilon"], record["delta"], record["privacy"]["unit"]) == (2, 1e-7, [])
    assert [record[key] for key in ("objective", "gap", "seconds", "skipped_rows", "holdout")] == [None] * 5
    assert fedelm("inspect", "model.parquet", "--json").json == record
    assert "epsilon 2, delta 1e-07" in Path("report.html").read_text()
    assert len(fedelm("predict", "model.parquet", "east.csv", "--proba").columns["probability_1"]) == 1000
    assert fedelm("explain", "model.parquet", "east.csv", "--json").json["importance"]["age"] > 0.5
    assert fedelm("export", "model.parquet").status == 0
    exact = fedelm("evaluate", "model.parquet", "east.csv", "--json").json
    noisy = fedelm("evaluate", "model.parquet", "east.csv", "--json", "--epsilon=50", "--report=e.html").json
    assert (exact["epsilon"], noisy["epsilon"]) == (None, 50)
    assert noisy["auc"] == pytest.approx(exact["auc"], abs=0.02)
    assert fedelm("evaluate", "model.parquet", "east.csv", "--epsilon=1", "--by-site").refused("--by-site")


def test_the_seed_does_not_fix_the_noise(fedelm):
    first, second = (fedelm(*RUN, "--epsilon=1", "--seed=0", "--json").json["rules"] for _ in range(2))
    assert first != second


@pytest.mark.parametrize(
    "flag",
    [
        *(
            "--holdout=0.2",
            "--holdout-after=seen=2023-01-01",
            "--leave-site-out",
            "--where=age>3",
            "--resume",
        ),
        *("--weight=cost", "--follow", "--layer=linear", "--loss=poisson", "--neurons=5", "--lambda1=0"),
        *("--curvature=gram", "--no-calibrate", "--no-missing-flags", "--tol=0.1"),
    ],
)
def test_a_flag_that_cannot_be_private_is_refused_by_name(fedelm, flag):
    assert fedelm(*RUN, "--epsilon=1", flag).refused(f"{flag.split('=')[0]} cannot go with --epsilon")


def test_bad_terms_are_refused_before_any_noise(fedelm):
    assert fedelm(*RUN, "--delta=1e-6").refused("--delta needs --epsilon")
    assert fedelm(*RUN, "--epsilon=0").refused("--epsilon must lie")
    assert fedelm(*RUN, "--epsilon=nan").refused("--epsilon must lie")
    assert fedelm(*RUN, "--epsilon=1", "--honest-sites=2").refused("--honest-sites")
    assert fedelm("coordinate", "north.csv", "--target=ill", "--epsilon=1").refused("--dictionary")
    assert fedelm("describe", "north.csv", "--epsilon=1", "--where=age>3").refused("--where")
    lacking = dictionary("ill", "age")
    lacking["fields"][1]["name"] = "height"
    Path("columns.json").write_text(json.dumps(lacking))
    assert fedelm(*RUN, "--epsilon=1").refused("no column 'height'")
    with pytest.raises(InputError, match="explanation cannot be private"):
        fedelm_sites.explain("model.parquet", "north.csv", epsilon=1)
