"""The dictionary and the doubts, through the commands and their Python twins."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import fedelm_sites
from fedelm import ELMRegressor, FitWarning, InputError, load

QUICK = {
    "layer": "random",
    "loss": "squared",
    "neurons": 20,
    "scale": 1,
    "C": 1,
    "lambda1": 0,
    "calibrate": False,
}
FIELDS = [
    {"name": "zip", "type": "string"},
    {"name": "gene", "type": "string", "constraints": {"enum": ["AA", "Aa", "aa"]}},
    {"name": "age", "type": "integer", "constraints": {"minimum": 18, "maximum": 99, "required": True}},
    {"name": "dose", "type": "number"},
    {"name": "seen", "type": "date", "format": "%Y day %j"},
    {"name": "smoker", "type": "boolean", "trueValues": ["ja"], "falseValues": ["nein"]},
    {"name": "y", "type": "string", "constraints": {"enum": ["01", "1", "NA", "OC"]}},
]


@pytest.fixture
def frame():
    n = np.arange(60)
    return pd.DataFrame(
        {
            "zip": np.take(["01234", "1234"], n % 2),
            "gene": np.take(["AA", "Aa", "aa"], n // 2 % 3),
            "age": 20 + n * 7 % 50,
            "dose": np.where(n == 3, -9, n / 4),
            "seen": [f"2024 day {day + 1}" for day in n],
            "smoker": np.take(["ja", "nein"], n // 5 % 2),
            "y": np.take(["01", "1", "NA"], n % 3),
        }
    )


@pytest.fixture
def declared(frame):
    frame.to_csv("a.csv", index=False)
    Path("d.json").write_text(json.dumps({"fields": FIELDS, "missingValues": ["", "-9", "NA"]}))
    return "--dictionary", "d.json"


@pytest.fixture
def readings():
    x = np.random.default_rng(0).normal(size=80)
    return pd.DataFrame({"kg": 75 + 10 * x, "z": x[::-1], "y": x})


def test_what_is_declared_wins_and_is_stored(coordinate, fedelm, declared):
    assert coordinate("a.csv", "--target", "y", *declared).status == 0
    model = load("model.parquet")
    kinds = {feature.name: feature.levels or feature.kind for feature in model.schema.features}
    assert kinds == {"zip": ("01234", "1234"), "gene": ("AA", "Aa", "aa"), "seen": "time"} | dict.fromkeys(
        ("age", "dose", "smoker"), "number"
    )
    assert model.schema.classes == ("01", "1", "NA", "OC")
    assert [item.mean for item in model.encoding.inputs if item.role == "number missing"] == pytest.approx(
        [1 / 60]
    )
    scores = fedelm("evaluate", "model.parquet", "a.csv", "--json").json
    assert [sum(row) for row in scores["confusion"]] == [20, 20, 20, 0]


def test_onnx_matches_declared_levels_as_the_model_does(fedelm):
    texts = np.array(["01", "1", "NA", "Aa", "aa", ""] * 5, dtype=object)
    table = pd.DataFrame({"c": texts, "y": np.arange(30) % 6 / 2})
    field = {"name": "c", "type": "string", "constraints": {"enum": list(texts[:5])}}
    model = fedelm_sites.train(table, target="y", dictionary={"fields": [field]}, out="m.parquet", **QUICK)
    assert fedelm("export", "m.parquet", "--out", "m.onnx").status == 0
    exported = onnxruntime.InferenceSession("m.onnx").run(None, {"c": texts})[0]
    np.testing.assert_allclose(exported.ravel(), model.predict(table), atol=1e-6)


def test_a_dry_run_lists_every_breach_and_a_run_names_no_row(coordinate, fedelm, declared, frame):
    frame = frame.astype(str).rename(columns={"dose": "dosis"})
    frame.loc[[4, 5, 6, 7], "age"] = ["171", "171", "", "20.5"]
    frame.loc[9, "gene"] = "A/A"
    frame.to_csv("a.csv", index=False)
    result = fedelm("serve-site", "a.csv", "--dry-run", *declared)
    assert result.refused("5 warnings")
    for part in (
        "no column 'dose'",
        "line 6, column 'age'",
        "maximum (2 rows)",
        "requires it",
        "`integer`",
        "A/A",
    ):
        assert part in result.err
    with pytest.raises(InputError, match="column 'gene': a cell is none of") as caught:
        fedelm_sites.train("a.csv", target="y", dictionary="d.json", rename="dosis=dose", engine="inline")
    assert "line" not in caught.value.message and "line 11" in caught.value.detail
    edits = [
        "--rename=dosis=dose",
        *(f"--recode={edit}" for edit in ("age:171=71", "age:=40", "age:20.5=20", "gene:A/A=AA")),
    ]
    assert fedelm("serve-site", "a.csv", "--dry-run", *declared, *edits).status == 0
    assert coordinate("a.csv", "--target", "y", *declared, *edits).status == 0
    assert (
        "above the dictionary's maximum"
        in fedelm("predict", "model.parquet", "a.csv", *edits[:1], *edits[2:]).err
    )


def test_a_listed_column_may_be_ignored_where_it_is_lacking(coordinate, declared, frame):
    frame.drop(columns="dose").to_csv("a.csv", index=False)
    assert coordinate("a.csv", "--target=y", *declared).refused("no column 'dose'", "--ignore")
    assert coordinate("a.csv", "--target=y", *declared, "--ignore=dose").status == 0


def test_a_first_dictionary_fits_its_file_and_changes_nothing(coordinate, fedelm, sites):
    assert fedelm("serve-site", "a.csv", "--dry-run", "--write-dictionary", "d.json").status == 0
    assert fedelm("serve-site", "a.csv", "--dry-run", "--write-dictionary", "d.json").refused("exists")
    runs = (coordinate("a.csv", "--target=y", "--json", *more) for more in ([], ["--dictionary=d.json"]))
    assert len({run.json["objective"] for run in runs}) == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("name,type", "not a Frictionless Table Schema"),
        ('{"fields": [{"name": "y", "type": "float"}]}', "unknown type 'float'"),
        ('{"fields": [{"name": "y"}, {"name": "Y"}]}', "twice"),
    ],
)
def test_a_bad_dictionary(coordinate, sites, text, words):
    Path("d.json").write_text(text)
    assert coordinate(*sites, "--target", "y", "--dictionary", "d.json").refused(words)


def test_a_run_accounts_for_its_rows_and_labels(coordinate, readings):
    readings.assign(y=[0, 1] * 40).to_csv("a.csv", index=False)
    readings.assign(y=[1, 2] * 40).to_csv("b.csv", index=False)
    flags = "a.csv", "b.csv", "--target=y", "--positive=1", "--skip-rows=b.csv:2-3"
    assert coordinate(*flags).refused("--recode 'b:y:1=0' --recode 'b:y:2=1'", "--accept 'y'")
    assert coordinate(*flags, "--recode=b:y:1=0", "--recode=b:y:2=1").status == 0
    said = coordinate(*flags, "--accept=y").err
    assert "Site a: Read 80 rows from a.csv.\n" in said
    assert "Site b: Read 78 rows from b.csv. In b.csv, skipped lines 2-3" in said
    assert "Site b: In 'y', class 1 is '1' (39), and class 0 is '2' (39)." in said
    assert "Class 1: 1; class 0: 0, 2" in said
    assert load("model.parquet").schema.options.accept == ("y",)


def test_a_value_too_large_to_sum_names_its_column(coordinate, readings):
    readings.assign(z=readings.z.mask(readings.index == 2, 3.4e38)).to_csv("a.csv", index=False)
    assert coordinate("a.csv", "--target=y").refused("column 'z'", "--missing")
    assert coordinate("a.csv", "--target=y", "--missing=z=3.4e+38").status == 0


def test_frames_are_sites(readings):
    halves = [readings[:40], readings[40:]]
    for number, half in enumerate(halves, 1):
        half.to_parquet(f"table{number}.parquet")
    framed = fedelm_sites.train(halves, target="y", **QUICK)
    filed = fedelm_sites.train(["table1.parquet", halves[1]], target="y", **QUICK)
    assert framed.summary.site_names == ("table1", "table2")
    np.testing.assert_array_equal(framed.weights, filed.weights)
    assert fedelm_sites.evaluate(framed, readings).rows == 80


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda kg: 2.2 * kg, "Many values of 'kg' lie far"),
        (lambda kg: kg * np.nan, "'kg' are missing"),
        (lambda kg: kg.mask(kg.index == 0, -9999), "A few values of 'kg'"),
    ],
)
def test_the_same_doubts_everywhere(fedelm, readings, change, words):
    model = fedelm_sites.train(readings, target="y", out="model.parquet", **QUICK)
    (odd := readings.assign(kg=change(readings.kg))).to_csv("odd.csv", index=False)
    for command in "predict", "evaluate":
        assert words in fedelm(command, "model.parquet", "odd.csv").err
    for call in model.predict, lambda table: fedelm_sites.evaluate(model, table):
        with pytest.warns(FitWarning, match=words):
            call(odd)


def test_an_estimator_doubts_extreme_values(readings):
    with pytest.warns(FitWarning, match="'x0'") as heard:
        ELMRegressor(**QUICK).fit(np.c_[[*readings.kg[1:], -9999]], readings.y)
    assert any("has a value apart" in str(warning.message) for warning in heard)


def test_an_estimator_takes_a_random_state_and_one_weight_for_all_rows(readings):
    def weights(sample_weight=None, **options):
        estimator = ELMRegressor(**QUICK | options).fit(readings[["kg"]], readings.y, sample_weight)
        return estimator.model_.weights.tolist()

    assert weights(random_state=3) == weights(seed=3) != weights(random_state=np.random.RandomState(3))
    assert weights(2) == weights(np.full(len(readings), 2.0)) != weights()
