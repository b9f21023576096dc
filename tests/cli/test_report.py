from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedelm import load
from fedelm.federation.protocol.catalogue import CATALOGUE
from fedelm.federation.protocol.rounds import Prepare
from fedelm.model.summary import Candidate
from fedelm_cli.report import write_report
from fedelm_cli.report.charts import Axis
from fedelm_cli.report.traffic import traffic
from federations import blobs, curves, dealt, train

SECTIONS = ["What was predicted", "The cohort", "How well it does", "What drives it", "What left the sites"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts += filter(None, [text.strip()])

    def all(self, tag):
        return [attributes for name, attributes in self.elements if name == tag]

    def has_row(self, *cells):
        return any(self.texts[at : at + len(cells)] == list(cells) for at in range(len(self.texts)))


def test_a_classifier(coordinate, sites):
    coordinate(*sites, "--target", "y", "--holdout", 0.3, "--ignore", "x3", "--report", "report.html")
    page, summary = Page("report.html"), load("model.parquet").summary
    assert page.has_row("Accuracy", f"{summary.holdout.accuracy:.1%}")
    assert page.has_row("2", *(str(5 * round(count / 5)) for count in summary.holdout.confusion[2]))
    assert page.has_row("x0", "number")
    assert page.has_row("x3", "left out")
    assert all(request in page.texts for request, _ in summary.bytes_by_request)
    heights = [float(dot["cy"]) for dot in page.all("circle")]
    goal = page.elements[page.elements.index(("g", {"class": "goal"})) + 1][1]["points"]
    assert heights[-len(summary.gaps)] < float(goal.split()[0].split(",")[1]) <= heights[-1]
    assert page.texts.count("Ordinary regression") == 1
    in_order = [*SECTIONS[:3], "Importance", SECTIONS[4], "Gap by round"]
    assert [text for text in page.texts if text in in_order] == in_order
    assert not any({"src", "href"} & set(attributes) for _, attributes in page.elements)


def test_an_evaluation_by_site(fedelm, write):
    train([blobs(classes=2)], layer="linear").save("model.parquet")
    files = [write(f"{name}.csv", blobs(80, 2, seed)) for seed, name in enumerate("ab", 1)]
    options = ["--by-site", "--threshold", 0.25, "--where", "x0>-9", "--report", "report.html", "--json"]
    record, page = fedelm("evaluate", "model.parquet", *files, *options).json, Page("report.html")
    own = record["by_site"]["b"]
    assert [text for text in page.texts if text in SECTIONS] == SECTIONS
    assert {"ROC curve", "Calibration", "Decision curve", "AUC by site"} <= set(page.texts)
    assert page.has_row("b", "80", f"{own['auc']:.3f} ({own['auc_low']:.3f} to {own['auc_high']:.3f})")
    assert page.has_row("b", f"{own['sensitivity']:.1%}", f"{own['specificity']:.1%}")
    assert page.has_row("x0 > -9", "0") and page.has_row("Rows", "80", "80")
    assert fedelm("evaluate", "model.parquet", *files, "--report", "a.csv").refused("would be lost")


def test_an_evaluation_says_that_it_went_beyond_the_trainings_rows(coordinate, fedelm, write):
    coordinate(write("a.csv", blobs(80, 2)), "--target=y", "--where=x0>-1")
    fedelm("evaluate", "model.parquet", "a.csv", "--report=report.html")
    assert any("80 rows of a, whether or not they meet" in text for text in Page("report.html").texts)


def test_no_other_table_gives_away_what_the_cohort_hides(coordinate, write):
    table = blobs(103, 2).append_column("ward", pa.array(["x"] * 3 + ["a", "b"] * 50))
    table = table.append_column("rare", pa.array([1] * 7 + [0] * 94 + [None] * 2))
    coordinate(write("a.csv", table), "--target=y", "--where=ward!=x", "--report=report.html")
    page = Page("report.html")
    assert page.has_row("ward != x", "*") and page.has_row("rare", "0", "*")
    assert page.has_row("Rows", "100 for training") and not any("3 excluded" in text for text in page.texts)
    assert page.has_row("rare", "number", "centred and scaled; gaps filled with the mean and flagged")


def test_a_regressor_through_inspect(coordinate, fedelm, write):
    coordinate(write("a.csv", curves()), "--target", "y", "--target", "z", "--holdout", 0.3)
    fedelm("inspect", "model.parquet", "--report", "report.html")
    z = load("model.parquet").summary.holdout.by_target[1]
    assert Page("report.html").has_row("z", f"{z.rmse:.4g}", f"{z.r2:.4g}", f"{z.rrmse:.4g}")


def test_the_chosen_setting_stands_out(classifier):
    tried = [
        Candidate(scale=1.0, C=1.0, lambda1=lambda1, neurons=neurons, score=score, scores=())
        for lambda1, neurons, score in [(3.0, 2, 0.9), (0.3, 20, 0.4), (0.03, 40, 0.5)]
    ]
    summary = replace(classifier.summary, candidates=tuple(tried), gaps=())
    write_report(replace(classifier, summary=summary), Path("report.html"))
    small, large, chosen = Page("report.html").all("circle")
    assert chosen["class"] == "chosen"
    assert float(small["cx"]) < float(chosen["cx"]) < float(large["cx"])
    assert float(small["cy"]) < float(large["cy"]) < float(chosen["cy"])


def test_names_stay_text(coordinate, write):
    names = ["<script>alert(1)</script>", '"><img src=x>', "{{ 7 * 7 }}&amp;"]
    table = blobs().rename_columns([*names, "x3", "y"])
    table = table.set_column(4, "</title><b>", pa.array(names).take(table["y"]))
    coordinate(
        write("<i>.csv", table), "--target", "</title><b>", "--holdout", 0.3, "--report", "report.html"
    )
    page = Page("report.html")
    assert not any(map(page.all, ["script", "img", "b", "i"]))
    assert all(page.has_row(name, "number") and f"{name}, mean (SD)" in page.texts for name in names)
    assert all(f"</title><b> = {name}" in page.texts for name in names)


@pytest.mark.parametrize(
    ("sites", "options", "revealed"),
    [
        (2, {}, {"moments"}),
        (1, {}, set()),
        (2, {"curvature": "gram"}, {"grams"}),
        (1, {"curvature": "gram", "loss": "l21"}, set()),
    ],
)
def test_it_says_what_left_and_nothing_else(sites, options, revealed):
    model = train(dealt(blobs(60), sites), neurons=10, tol=0.1, calibrate=False, **options)
    (text,) = (row[2] for row in traffic("", model.summary).rows if row[0] == "Prepare")
    assert {name for name, extra in CATALOGUE[Prepare].extras.items() if extra.reveals in text} == revealed


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(-(10**6), 10**6), min_size=1), st.integers(-9, 6), st.booleans())
def test_an_axis_covers_its_values(counts, exponent, whole):
    values = [count * 10.0**exponent for count in counts]
    axis = Axis.over("", values, whole=whole)
    assert all(-1e-6 <= axis.place(value) <= 1 + 1e-6 for value in values)
    assert 2 <= len(axis.ticks) <= 8
