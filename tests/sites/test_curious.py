"""An honest but curious coordinator keeps every total and file of default runs, and looks for people."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import fedelm
import fedelm_sites
from curious import Curious, effects, singled_out
from fedelm.errors import InputError
from fedelm.federation.protocol.forest import PlantForest
from fedelm.forest.steps import Advance
from fedelm.layers.forest import folds_of
from fedelm.tables.parsing import parse
from fedelm.tables.readers.sources import open_source
from fedelm_cli.main import main
from federations import dealt, table_of, train
from hosted import Hosted

VISITS, PATIENTS = 8, 60
FILES = ["a.csv", "b.csv", "c.csv"]
ODD_DOSE, USUAL_DOSE, ASSAYS = 61.137291, 7.25, 7351.0437 + np.arange(VISITS) * 1.0173


@pytest.fixture
def curious(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return Curious(monkeypatch)


def visits():
    """Patient 0 alone has been to one ward, and has an assay. One visit of patient 30 had another dose."""
    random, patient = np.random.default_rng(0), np.repeat(np.arange(PATIENTS), VISITS)
    pulse = random.normal(70, 9, len(patient)).round(1)
    return pa.table(
        {
            "patient": [f"p{number}" for number in patient],
            "pulse": pulse,
            "ward": np.where(patient == 0, "Zebra unit", random.choice(["east", "west"], len(patient))),
            "assay": [*ASSAYS, *[None] * (len(patient) - VISITS)],
            "dose": np.where(np.arange(len(patient)) == 30 * VISITS, ODD_DOSE, USUAL_DOSE),
            "ill": np.where(pulse + random.normal(0, 9, len(patient)) > 70, "yes", "no"),
        }
    )


def write(table):
    for name, part in zip(FILES, dealt(table, 3), strict=True):
        pyarrow.csv.write_csv(part, name)


@pytest.mark.parametrize("command", ["describe", "coordinate --report=r.html"])
def test_no_total_or_file_holds_one_patients_values(curious, capsys, command):
    write(table := visits())
    flags = ["--target=ill", "--group=patient", "--ignore=patient", "--engine=inline", "--json"]
    assert main([*command.split(), *FILES, *flags]) == 0
    doses = table["dose"].to_numpy()
    assert curious.knows(table["pulse"].to_numpy().sum())
    for secret in ASSAYS.sum(), doses.sum(), ODD_DOSE - USUAL_DOSE:
        assert not curious.knows(secret)
    texts = [capsys.readouterr().out, *(path.read_text() for path in Path().glob("*.html"))]
    texts += [repr(fedelm.load(path)) + repr(fedelm.load(path).encoding) for path in Path().glob("*.parquet")]
    for secret in "Zebra", f"{ASSAYS.mean():.1f}", f"{ASSAYS.mean():,.0f}", f"{doses.mean():.3f}":
        assert not any(secret in text for text in texts)


def test_a_served_site_names_only_what_five_of_its_people_have(tmp_path):
    table = visits()
    rare = np.where(np.arange(len(table)) % 160 < 4 * VISITS, "four", "many")
    rare[np.arange(len(table)) % 160 >= 15 * VISITS] = "five"
    sites = Hosted(tmp_path, dealt(table.append_column("kin", [rare]).drop_columns("dose"), 3))
    sites.train(target="ill", group=("patient",), ignore=("patient", "assay"), layer="linear")
    assert b"five" in sites.tap.traffic
    assert b"Zebra" not in sites.tap.traffic and b"four" not in sites.tap.traffic


def people(rows, seed, steepness=1.0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 2)).round(3)
    return table_of(X, y=1 * (steepness * X[:, 0] + random.normal(size=rows) > 0))


def test_no_score_gives_an_outcome_whichever_threshold_is_tried(curious):
    model, table = train([people(200, 0)], layer="linear"), people(52, 1)
    curious.heard.clear()
    for threshold in 0.3, 0.33:
        fedelm_sites.evaluate(model, dealt(table, 3), threshold=threshold)
    moves = effects([request for request, _ in list(curious.heard)], table)
    assert moves.shape[2] > 10 and singled_out(moves) == set()


def test_a_model_that_sets_one_person_apart_shows_no_outcome(curious):
    def marked(table, rows):
        return table_of(np.column_stack([np.arange(len(table)) < rows]).astype(float), y=table["y"])

    table = marked(people(30, 1), 1)
    model = train([marked(people(200, 0), 60)], layer="linear")
    model = replace(model, weights=np.full_like(model.weights, 3), intercept=np.full(1, -1.0))
    results = []
    for outcomes in [1, 0], [0, 1]:  # The same number are ill, so only that person's outcome differs.
        curious.heard.clear()
        swapped = table.set_column(1, "y", [[*outcomes, *table["y"].to_pylist()[2:]]])
        got = fedelm_sites.evaluate(model, dealt(swapped, 3))
        results.append(
            (asdict(got), [[part.tolist() for part in sums.values()] for _, sums in curious.heard])
        )
    assert results[0][1] == results[1][1] and results[0][0]["confusion"] == results[1][0]["confusion"]
    with pytest.raises(InputError, match="sets so few apart"):
        fedelm_sites.explain(model, dealt(table, 3))


def test_no_count_by_class_gives_the_outcome_of_a_rare_level_or_code(curious):
    rows = np.arange(24)
    ward, flag = np.where(rows == 7, "annexe", np.array(["east", "west"])[rows % 2]), 1 * (rows // 2 == 9)
    table = pa.table({"ward": ward, "flag": flag, "y": 1 * (rows % 3 == 0)})
    fedelm_sites.describe(dealt(table, 3), target="y")
    moves = effects([request for request, _ in list(curious.heard) if hasattr(request, "schema")], table)
    assert moves.shape[2] > 2 and not singled_out(moves) & {7, 18, 19}


def test_no_count_by_class_gives_the_outcome_of_a_gap_or_a_value(curious):
    """Whatever the search for the quartiles of each class asks."""
    random = np.random.default_rng(0)
    age, kids = random.normal(size=24).round(3), np.resize([0, 1, 3], 24)
    kids[5] = 2
    table = pa.table({"age": age, "kids": kids, "bmi": [None, *age[1:] ** 2], "y": np.arange(24) % 2})
    cohort = fedelm_sites.describe(dealt(table, 3), target="y")
    assert all(group.columns[0].quartiles for group in cohort.groups if group.by == "outcome")
    means = [each.mean for group in cohort.groups[:3] for each in group.columns if each.name == "bmi"]
    assert means == [pytest.approx(np.mean(age[1:] ** 2), abs=0.01), None, None]
    by_class = [each for each, sums in curious.heard if len(sums.get("below", sums.get("groups", ()))) == 3]
    moves = effects(by_class, table)
    assert moves.shape[2] > 4 and singled_out(moves) == set()


def test_no_printed_figure_gives_a_small_count_back(curious, capsys):
    """Two tables differ only in how many ill people the model misses."""
    train([people(200, 0)], layer="linear").save("m.parquet")
    x, printed = np.repeat([-2.0, 2.0], 30), []
    for missed in 1, 4:
        ill = [1] * missed + [0] * (30 - missed) + [1] * (24 - missed) + [0] * (6 + missed)
        write(table_of(np.column_stack([x, 0 * x]), y=ill))
        assert main(["evaluate", "m.parquet", *FILES, "--engine=inline", "--json"]) == 0
        got = json.loads(capsys.readouterr().out)
        (curves,) = got["curves"]
        printed.append([got["confusion"][1], got["sensitivity"], {point[1] for point in curves["roc"]}])
    assert printed[0] == printed[1]


def test_the_leaves_of_a_default_forest_give_no_outcome(curious):
    """This coordinator is even told each row's fold, and so knows who is in every leaf."""
    X = np.random.default_rng(0).normal(size=(600, 4)).round(3)
    ill = X[:, 0] * X[:, 1] + X[:, 2] / 2 + np.random.default_rng(1).normal(size=600) > 0
    model = train(dealt(table := table_of(X, y=1 * ill), 3), layer="auto")
    (rows,) = parse(open_source(table), model.schema)
    (binning,) = (request.binning for request, _ in curious.heard if isinstance(request, PlantForest))
    bins, folds = binning(model.encoding.features(rows)), folds_of(rows.draw, 0, 5)
    members, residuals = [], []
    for step, sums in curious.heard:
        if isinstance(step, Advance) and step.finished:
            members.append(own := np.zeros((len(sums["leaves"]), 600), np.float32))
            for fold in range(5):
                own[step.finished.leaves(bins, fold), np.arange(600)] = folds != fold
            residuals.append(sums["leaves"][:, 0] * step.units[0])
    members, residuals = np.vstack(members)[:6000], np.concatenate(residuals)
    sizes = members.sum(axis=1)
    more, fewer = np.nonzero((members @ members.T == sizes) & (sizes[:, None] == sizes + 1))
    odd = (members[more] - members[fewer]).argmax(axis=1)
    assert sizes.min() == 10 and len(odd) > 20
    assert np.mean((residuals[more] > residuals[fewer]) == ill[odd]) < 0.8


def test_a_fold_of_a_few_people_joins_another(curious):
    train(dealt(people(21, 0), 3))
    folds = [sums["rows"] for request, sums in curious.heard if type(request).__name__ == "Prepare"]
    assert np.count_nonzero(folds[0]) > 1 and not np.any((np.array(folds) > 0) & (np.array(folds) < 5))
