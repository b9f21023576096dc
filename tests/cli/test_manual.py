"""The manual's local examples, on generated files of the same names and columns."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from manual import PAGES, ROOT, blocks, commands

HOSPITAL_HEADER = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal"


def patients(seed, rows=40):
    random = np.random.default_rng(seed)
    age, years = random.integers(10, 90, rows), random.uniform(1, 3, rows)
    outcome = (age + random.normal(0, 20, rows) > 50).astype(int)
    return pa.table({"age": age, "years": years, "visits": random.poisson(years), "outcome": outcome})


@pytest.fixture(autouse=True)
def files(folder, write):
    for seed, name in enumerate(["north.csv", "south.csv", "west.csv", "new.csv"]):
        write(name, patients(seed))
    pq.write_table(patients(9), "east.parquet")


@pytest.fixture
def run(fedelm):
    def each_command(block, *quick):
        assert commands(block)
        for program, command, *arguments in commands(block):
            small = ["--neurons=20"] * ("linear" not in " ".join([*arguments, *quick]))
            result = fedelm(
                command, *arguments, *["--engine=inline", *small, *quick] * (command == "coordinate")
            )
            assert (program, result.status) == ("fedelm", 0), result.err

    return each_command


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/commands.md",
        "docs/data.md",
        "docs/layers.md",
        "docs/own-models.md",
        "docs/regression.md",
        "docs/study.md",
        "docs/survival.md",
    ],
)
def test_the_opening_commands_run(page, run):
    run(blocks(page, "sh")[0], "--tol=0.01", "--no-masking")


@pytest.mark.parametrize("page", ["README.md", "docs/architecture.md", "docs/methods.md", "docs/python.md"])
def test_the_opening_program_runs(page):
    exec(blocks(page, "python")[0], names := {})
    assert {"model", "classifier", "solution"} & set(names)


def test_the_tutorial_leads_to_a_report(run, write):
    random = np.random.default_rng(0)
    for name in "cleveland", "hungarian", "switzerland", "va":
        columns = {column: random.integers(5, size=60) for column in HOSPITAL_HEADER.split(",")}
        write(f"{name}.csv", pa.table(columns | {"num": columns["cp"] * random.integers(2, size=60)}))
    for name in "early", "middle", "late":
        size, death = random.choice(["<=20", "20-50"], 60), random.integers(2, size=60)
        days = random.integers(30, 4000, size=60)
        write(
            f"{name}.csv",
            pa.table({"age": random.integers(30, 80, 60), "size": size, "dtime": days, "death": death}),
        )
    *first, survival = blocks("docs/tutorial.md", "sh")
    run(survival, "--layer=linear", "--no-masking")
    assert "number at risk" in Path("breast.html").read_text()
    example = "".join(first)
    assert len(commands(example)) <= 5
    run(example, "--layer=linear", "--C=0.1", "--tol=0.1", "--no-masking")
    report = Path("heart.html").read_text()
    assert all(
        part in report for part in ("By site", "At sites that it never saw", "ROC curve", "Importance")
    )


def test_the_threat_models_preview_sends_nothing(fedelm):
    ((_, *preview),) = commands(blocks("docs/privacy.md", "sh")[0])
    result = fedelm(*preview)
    assert result.status == 0 and "Nothing was sent" in result.out + result.err


def test_the_model_file_reads_without_fedelm(coordinate):
    assert coordinate("north.csv", "--target=outcome").status == 0
    exec(blocks("docs/model-file.md", "python")[0], names := {})
    assert len(names["neurons"]) == names["model"].neurons_kept
    assert names["about"]["encoding"]["schema"]["targets"] == ["outcome"]


def test_the_speed_pages_example_prints_a_runs_cost(capsys):
    exec(blocks("docs/speed.md", "python")[0], {})
    assert re.fullmatch(r"[\d.]+ s, [1-9]\d* exchanges, [1-9][\d,]+ bytes .*\n", capsys.readouterr().out)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), name


def test_the_index_lists_every_page():
    listed = re.findall(r"\]\((\S+\.md)\)", (ROOT / "docs/README.md").read_text())
    assert sorted(listed) == sorted(page.name for page in PAGES if page.name != "README.md")
