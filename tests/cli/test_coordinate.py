import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedelm import load
from fedelm.tables.options import ColumnOptions
from federations import blobs, curves, dealt, train

PROMISED = """
sites rows rounds objective gap converged neurons neurons_kept scale C lambda1 lambda2 bytes_per_site seconds
"""


def test_json_describes_the_model_that_the_library_trains(coordinate, fedelm, sites):
    record = coordinate(*sites, "--target", "y", "--holdout", 0.2, "--json").json
    expected = train(dealt(blobs(), 2), neurons=30, holdout=0.2, calibrate=False)
    assert set(PROMISED.split()) <= set(record)
    assert (record["sites"], record["site_names"], record["task"]) == (2, ["a", "b"], "classification")
    assert record["rows"] + record["holdout"]["rows"] == 300
    assert record["objective"] == pytest.approx(expected.summary.objective, rel=1e-4)
    assert record["holdout"]["accuracy"] == expected.summary.holdout.accuracy
    assert record["neurons_kept"] == load("model.parquet").neurons_kept < record["neurons"] == 30
    assert fedelm("inspect", "model.parquet", "--json").json == record


def test_it_says_what_it_inferred_left_out_and_skipped(coordinate, write):
    table = blobs(100).append_column("patient", pa.array([f"P-{n * 7919:08}" for n in range(100)]))
    table = table.set_column(4, "y", pa.array([None] * 3 + table["y"].to_pylist()[3:]))
    result = coordinate(write("a.csv", table), "--target", "y", "--ignore", "x0", "--holdout", 0.3)
    assert "Task: classification of y, 3 classes (0, 1, 2)" in result.err
    assert "Left out patient" in result.err
    assert "Left out x0" in result.err
    assert "Skipped 3 rows" in result.err
    assert "Confusion matrix" in result.out


def test_flags_reach_the_model(coordinate, write):
    table = blobs().append_column("w", pa.array(np.arange(300) % 3 + 1.0))
    flags = (
        "--target y --positive 1,2 --group x0,x1 --weight w --missing x2=-9 --missing none "
        "--norm 3,1 --activation tanh --precision single --loss l21 --lambda2 0.5 --seed 4 --tol 0.01 "
        "--curvature none --task classification --C 2 --class-weight balanced --max-rounds 200"
    )
    assert coordinate(write("a.csv", table), *flags.split()).status == 0
    model = load("model.parquet")
    options = model.summary.options
    assert model.schema.options == ColumnOptions(
        target=("y",),
        task="classification",
        positive=("1", "2"),
        group=("x0", "x1"),
        weight="w",
        missing=("x2=-9", "none"),
    )
    assert (options.class_weight, options.norm, options.activation) == ("balanced", (3, 1), "tanh")
    assert (options.loss, options.C, options.lambda2, options.seed) == ("l21", 2, 0.5, 4)
    assert (options.curvature, options.solver.tol, options.solver.max_rounds) == ("none", 0.01, 200)
    assert (options.precision, model.sharpness) == ("single", None)


def test_max_neurons(fedelm, sites):
    flags = "--target y --engine inline --layer random --neurons 30 --scale 1 --C 1 --max-neurons 4 --json"
    assert 1 <= fedelm("coordinate", *sites, "--curvature", "gram", *flags.split()).json["neurons_kept"] <= 4


def test_file_flags_serve_training_and_prediction(coordinate, fedelm):
    lines = [f"{n % 7},{n:03};{'été' if n % 7 > 3 else 'hiver'}" for n in range(60)]
    Path("a.csv").write_bytes("\n".join(lines).encode("cp1252"))
    flags = ["--no-header", "--encoding", "cp1252", "--decimal", ","]
    assert coordinate("a.csv", "--target", "column2", *flags).status == 0
    assert fedelm("evaluate", "model.parquet", "a.csv", "--json", *flags).json["accuracy"] > 0.9
    assert set(fedelm("predict", "model.parquet", "a.csv", *flags).columns["column2"]) == {"été", "hiver"}


def test_stopping_short_writes_the_model_and_warns(coordinate, sites):
    result = coordinate(*sites, "--target", "y", "--max-rounds", 2, "--json")
    assert result.json["converged"] is False
    assert f"Warning: Training stopped at a gap of {result.json['gap']:.1e}" in result.err
    assert load("model.parquet").neurons_kept == result.json["neurons_kept"]


def test_plain_least_squares_has_no_gap(coordinate, write):
    line = "a.csv --target y --ignore z --lambda1 0 --lambda2 0 --curvature gram --report r.html"
    write("a.csv", curves())
    assert "solved directly" in coordinate(*line.split()).out
    assert coordinate(*line.split(), "--json").json["gap"] is None


def test_a_bad_cell_is_shown_once_and_the_model_stays(coordinate, sites):
    Path("model.parquet").write_bytes(b"earlier")
    with Path("b.csv").open("a") as file:
        file.write("1,2,stray,4,0\n")
    result = coordinate(*sites, "--target", "y")
    assert result.refused("b.csv", "x2", "stray")
    assert result.err.count("stray") == 1
    assert Path("model.parquet").read_bytes() == b"earlier"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a.csv b.csv --out a.csv", "input"),
        ("a.csv b.csv --report ./b.csv", "input"),
        ("a.csv b.csv --out link.parquet", "input"),
        ("a.csv --config run.toml --report run.toml", "input"),
        ("site --out site/c.parquet", "input"),
        ("site --out site/model.parquet", "data folder"),
        ("--report a.csv b.csv", "holds a table"),
        ("--out site/c.parquet b.csv", "holds a table"),
        ("a.csv --out same --report same", "both"),
        ("a.csv --report nowhere/r.html", "does not exist"),
        ("a.csv --out pipe", "pipe"),
    ],
)
def test_no_output_harms_an_input(coordinate, sites, folder, line, cause):
    Path("site").mkdir()
    pq.write_table(blobs(), "site/c.parquet")
    Path("link.parquet").symlink_to("a.csv")
    Path("run.toml").write_text("seed = 1")
    os.mkfifo("pipe")

    def contents():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    before = contents()
    assert coordinate(*line.split(), "--target", "y").refused(cause)
    assert contents() == before


def test_a_dry_run_takes_positive(fedelm, write):
    write("ward.csv", blobs(60))
    result = fedelm("serve-site", "ward.csv", "--dry-run", "--target", "y", "--positive", "1,2")
    assert result.status == 0 and "y: category; names '0', '1', '2'" in result.err
