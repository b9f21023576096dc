"""A clinical study from the command line: risks by a time, subgroups, an existing score and saved tables."""

import csv
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score
from statsmodels.stats.meta_analysis import combine_effects

from fedelm.model.pooling import random_effects

FILES = ["a.csv", "b.csv", "c.csv"]
FORMULA = '=HYPERLINK("x"), too'
LINEAR = ["--target=died", "--layer=linear", "--engine=inline", "--ignore=score"]


@pytest.fixture
def frame():
    random, rows = np.random.default_rng(0), 450
    age, ward = random.normal(60, 10, rows).round(1), random.choice(["+east", FORMULA], rows)
    death, end = random.exponential(50 * np.exp((60 - age) / 12)), random.uniform(10, 80, rows)
    score = np.where(np.arange(rows) % 10, (age + random.normal(0, 12, rows)).round(), np.nan)
    frame = pd.DataFrame({"age": age, "ward": ward, "score": score, "days": np.ceil(np.minimum(death, end))})
    frame["died"] = (death < end).astype(int)
    frame.loc[:2, "ward"] = "west"
    for at, name in enumerate(FILES):
        frame[at::3].to_csv(name, index=False)
    frame.to_csv("all.csv", index=False)
    return frame


def test_two_classes_are_validated_as_reviewers_ask(fedelm, frame):
    assert fedelm("coordinate", *FILES, *LINEAR, "--ignore=days").status == 0
    predicted = fedelm("predict", "model.parquet", "all.csv", "--proba", "--threshold=0.3").columns
    risks, died = np.array(predicted["probability_1"], float), frame.died.to_numpy()
    assert predicted["died"] == [str(int(risk >= 0.3)) for risk in risks]
    found = fedelm(
        "evaluate", "model.parquet", *FILES, "--by-site", "--by=ward", "--against=score", "--json"
    ).json

    def ends(name):
        return [found[f"{name}_low"], found[f"{name}_high"]]

    line = sm.Logit(died, sm.add_constant(logit(risks))).fit(disp=0)
    level = sm.Logit(died, np.ones(len(died)), offset=logit(risks)).fit(disp=0)
    assert ends("calibration_slope") == pytest.approx(line.conf_int()[1], abs=2e-3)
    assert ends("calibration_intercept") == pytest.approx(level.conf_int()[0], abs=2e-3)
    assert found["observed_over_expected"] == pytest.approx(died.sum() / risks.sum())
    pooled = found["across_sites"]["auc"]
    assert pooled["new_low"] < pooled["low"] < found["auc"] < pooled["high"] < pooled["new_high"]

    # The three people of the west ward would be what both other wards leave of the whole.
    ((ward, scores),) = found["by_group"].items()
    assert scores["auc"] == pytest.approx(
        roc_auc_score(died[frame.ward == ward], risks[frame.ward == ward]), abs=1e-3
    )

    given, against = np.flatnonzero(frame.score.notna()), found["against"]

    def aucs(rows):
        return np.array([roc_auc_score(died[rows], each[rows]) for each in (risks, frame.score.to_numpy())])

    assert [against["rows"], against["model"], against["other"]] == pytest.approx(
        [405, *aucs(given)], abs=1e-3
    )
    draws = np.random.default_rng(0).choice(given, (60, len(given)))
    error = np.std([np.diff(aucs(rows)) for rows in draws])
    assert (against["high"] - against["low"]) / 3.92 == pytest.approx(error, rel=0.25)


def test_random_effects_are_paule_and_mandels():
    values, variances = logit([0.62, 0.71, 0.8, 0.74, 0.55]), np.array([0.02, 0.05, 0.03, 0.01, 0.04])
    peer = combine_effects(values, variances, method_re="pm", use_t=True)
    mean, low, high, _, new_high = random_effects(values, variances)
    assert [mean, low, high] == pytest.approx([peer.mean_effect_re, *peer.conf_int()[3]], abs=1e-4)
    assert expit(new_high) == pytest.approx(
        expit(mean + 3.1824 * np.sqrt(peer.tau2 + peer.var_eff_w_re)), abs=1e-4
    )


def test_a_survival_study_leads_to_risks_tables_and_a_report(fedelm, frame):
    trained = fedelm(
        "coordinate", *FILES, *LINEAR, "--duration=days", "--holdout=0.3", "--report=r.html", "--table=t.csv"
    )
    assert all(text in trained.out for text in ("Hazard ratio", "proportional hazards", "C-index"))
    assert not any(text in trained.out for text in ("Neurons", "Gap", "Accuracy", "(intercept)"))
    assert all(
        text in Path("r.html").read_text() for text in ("number at risk", "Calibration", "the C-index is")
    )
    age, ward = csv.DictReader(Path("t.csv").read_text().splitlines())
    assert float(age["hazard_ratio"]) == pytest.approx(np.exp(float(age["estimate"])))
    assert (ward["level"], ward["reference"]) == ("'" + FORMULA, "'+east")

    frame.drop(columns=["days", "died"]).to_csv("new.csv", index=False)
    early, late = (fedelm("predict", "model.parquet", "new.csv", "--horizon", t).columns for t in (10, 40))
    assert list(early) == ["risk", "relative_hazard"]
    assert np.all(np.array(early["risk"], float) < np.array(late["risk"], float))
    assert fedelm("predict", "model.parquet", "new.csv", "--proba").refused("--horizon")
    assert fedelm("evaluate", "model.parquet", "a.csv", "--horizon=900").refused("--horizon", "at most")
    found = fedelm("evaluate", "model.parquet", *FILES, "--horizon=30", "--against=score", "--json").json
    assert found["horizon"] == 30 and 0 < found["brier"] < 0.25
    assert found["against"]["low"] > 0 and found["against"]["model"] == pytest.approx(
        found["c_index"], abs=0.02
    )


def test_a_workbook_keeps_text_as_text_and_replaces_no_data(fedelm, frame):
    arguments = "describe", *FILES[1:], "--target=died", "--duration=days"
    for _ in range(2):
        assert fedelm(*arguments, "--table=cohort.xlsx").status == 0
    book = openpyxl.load_workbook("cohort.xlsx")
    assert book.sheetnames == ["Cohort", "Survival"]
    assert [cell.value for cell in book["Cohort"][1]] == [
        "Characteristic",
        "All",
        "died = 0",
        "died = 1",
        "b",
        "c",
    ]
    assert fedelm(*arguments, "--table=a.csv").refused("would be lost")
    assert fedelm("coordinate", "all.csv", *LINEAR, "--ignore=days", "--table=ratios.xlsx").status == 0
    cells = [cell for row in openpyxl.load_workbook("ratios.xlsx").active for cell in row]
    assert [cell.data_type for cell in cells if cell.value == FORMULA] == ["s"]
