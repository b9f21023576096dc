"""The commands that open the pages of measurements, on a generated DATA."""

import subprocess
import sys

import numpy as np
import pandas as pd

from manual import ROOT, blocks, commands


def run_opening(page, folder):
    ((_, script, *arguments),) = commands(blocks(page, "sh")[0])
    command = [sys.executable, ROOT / script, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def test_the_accuracy_pages_example_scores_a_table(tmp_path):
    for folder, listed in ("tables", ""), ("more-tables", "vee,regression\n"):
        (tables := tmp_path / "DATA" / folder).mkdir(parents=True)
        (tables / "index.csv").write_text(f"name,task\n{listed}")
    x = np.random.default_rng(0).normal(size=300)
    pd.DataFrame({"x": x, "y": np.abs(x)}).to_parquet(tables / "vee.parquet")
    header, _, scores, *_ = map(str.split, run_opening("docs/benchmarks.md", tmp_path).splitlines())
    assert header[1:] == ["fedelm", "linear"]
    assert float(scores[1]) > 0.8 > 0.2 > float(scores[2])


def test_the_papers_example_draws_the_sinc(tmp_path):
    (sets := tmp_path / "DATA/benchmarks").mkdir(parents=True)
    (sets / "index.csv").write_text("name,task,targets,thesis_train_rows\n")
    (sets / "published.csv").write_text("dataset,method,processors,outlier_fraction,metric,value\n")
    assert run_opening("docs/papers.md", tmp_path).startswith("## sinc")
    assert (tmp_path / "papers/sinc.png").stat().st_size
