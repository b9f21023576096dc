from pathlib import Path

import pytest

from fedelm import load
from federations import blobs

STUDY = """
data = ["a.csv"]
out = "study.parquet"
target = "y"
positive = [1, 2]
missing = -9
engine = "inline"
layer = "random"
loss = "squared"
neurons = 30
scale = 1
C = 1
lambda1 = 0.3
norm = [2, 1]
max_rounds = 500
class-weight = "balanced"
no-calibrate = true
"""


@pytest.fixture
def study(write):
    Path("study").mkdir()
    write("study/a.csv", blobs())
    Path("study/run.toml").write_text(STUDY, "utf-8-sig")
    return "study/run.toml"


def test_a_file_gives_the_same_model_as_its_flags(fedelm, coordinate, study):
    assert fedelm("coordinate", "--config", study).status == 0
    flags = "--target y --positive 1,2 --missing -9 --max-rounds 500 --class-weight balanced"
    assert coordinate("study/a.csv", *flags.split()).status == 0
    configured, flagged = load("study/study.parquet"), load("model.parquet")
    assert (configured.summary.options, configured.schema) == (flagged.summary.options, flagged.schema)
    assert (configured.weights == flagged.weights).all()


def test_flags_override_the_file(fedelm, study, sites):
    line = f"--neurons 10 --config {study} --calibrate --positive 0 --out here.parquet --json"
    record = fedelm("coordinate", *sites, *line.split()).json
    assert [record[key] for key in ("sites", "neurons", "calibrated", "positive")] == [2, 10, True, ["0"]]
    assert load("here.parquet").summary.options.class_weight == "balanced"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nuerons = 5", "Did you mean 'neurons'?"),
        ("neurons = 2.5", "run.toml: neurons cannot be 2.5"),
        ("neurons = true", "run.toml: neurons cannot be True"),
        ('calibrate = "no"', "true or false"),
        ("max_rounds = 1\nmax-rounds = 2", "twice"),
        ("[missing]\nchol = 0", "missing cannot be"),
        ("target = y", "line 1"),
        (None, "Cannot read"),
    ],
)
def test_a_faulty_file_is_refused(fedelm, text, cause):
    if text:
        Path("run.toml").write_text(text)
    assert fedelm("coordinate", "a.csv", "--target", "y", "--config", "run.toml").refused(cause)
