"""The local commands of the README and the tutorial, on generated files of the same names and columns."""

import re
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from federations import blobs

ROOT = Path(__file__).parents[2]
HOSPITAL_HEADER = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture(autouse=True)
def files(folder, write):
    for seed, name in enumerate(["north.csv", "south.csv", "west.csv", "new.csv"]):
        write(name, blobs(60, seed=seed).rename_columns({"y": "outcome"}))
    pq.write_table(blobs(60, seed=9).rename_columns({"y": "outcome"}), "east.parquet")
    random = np.random.default_rng(0)
    for name in "cleveland", "hungarian", "switzerland", "va":
        columns = {column: random.integers(5, size=60) for column in HOSPITAL_HEADER.split(",")}
        write(f"{name}.csv", pa.table(columns | {"num": columns["cp"] * random.integers(2, size=60)}))


@pytest.mark.parametrize(
    ("page", "small"),
    [("README.md", "--neurons=20"), ("docs/tutorial.md", "--layer=linear --C=0.1 --tol=0.1 --no-masking")],
)
def test_the_commands_run(page, small, fedelm):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    assert 3 <= len(lines) <= 5
    for program, command, *arguments in map(shlex.split, lines):
        quick = ["--engine", "inline", *small.split()] if command == "coordinate" else []
        result = fedelm(command, *arguments, *quick)
        assert (program, result.status) == ("fedelm", 0), result.err
    if "tutorial" in page:
        report = Path("heart.html").read_text()
        assert all(
            part in report for part in ("By site", "At sites that it never saw", "ROC curve", "Importance")
        )


def test_the_python_example_runs():
    (example,), names = blocks("README.md", "python"), {}
    exec(example, names)
    assert len(names["labels"]) == 60
    assert names["classifier"].score(names["X"], names["y"]) > 0.9


def test_the_speed_pages_example_prints_a_runs_cost(capsys):
    exec(blocks("docs/speed.md", "python")[0], {})
    assert re.fullmatch(r"[\d.]+ s, [1-9]\d* exchanges, [1-9][\d,]+ bytes .*\n", capsys.readouterr().out)


def test_the_threat_models_preview_and_the_model_files_reading_run(fedelm):
    (preview,), (reading,), names = (
        blocks("docs/privacy.md", "sh"),
        blocks("docs/model-file.md", "python")[:1],
        {},
    )
    result = fedelm(*shlex.split(preview)[1:])
    assert result.status == 0 and "Nothing was sent" in result.out + result.err
    assert (
        fedelm("coordinate", "north.csv", "--target=outcome", "--engine=inline", "--layer=linear").status == 0
    )
    exec(reading, names)
    assert len(names["neurons"]) == names["model"].neurons_kept
    assert names["about"]["encoding"]["schema"]["targets"] == ["outcome"]


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
