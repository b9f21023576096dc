"""What a few rows alone hold reaches no message, model, checkpoint or report of a run of several sites."""

import html
import re
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import fedelm
import fedelm_sites
from fedelm.errors import InputError
from fedelm.features.drift import Unfamiliar
from fedelm.features.encoding import label_of
from fedelm.federation.coordinator import planning
from fedelm.federation.coordinator.checkpoint import Checkpoint, Progress
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.small_cells import Usable
from fedelm.federation.coordinator.training import fit
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.columns import Describe, SumColumns
from fedelm.federation.protocol.replies import Share
from fedelm.formats.record import loads
from fedelm.tables.parsing import parse
from fedelm.tables.readers.sources import open_source
from fedelm_cli.main import main
from federations import FIXED, dealt, engine_of, settings, train
from garbling import Tap

ROWS = 240
PLANTED = {
    "assay": {3: 7351.0437, 130: 8127.9113},  # No other row has the column.
    "dose": {50: 6113.7291, 201: 9533.1873},  # Every other row has 0.
    "ward": {10: "Zebra unit", 170: "Zebra unit"},
    "grade": {20: "Quokka", 100: "Quokka"},
    "pulse": {30: None, 220: None},
}
RARE_NAMES = ("Zebra", "Quokka")


def patients():
    random = np.random.default_rng(0)
    age, ward = random.normal(5000, 1500, ROWS).round(4), random.choice(["east", "north", "west"], ROWS)
    cost = (age / 2 + 900 * (ward == "west") + random.normal(0, 300, ROWS)).round(4)
    columns = {
        "age": age.tolist(),
        "ward": ward.tolist(),
        "pulse": random.normal(70, 9, ROWS).round(3).tolist(),
        "assay": [None] * ROWS,
        "dose": [0.0] * ROWS,
        "grade": np.array(["low", "mid", "high"])[np.searchsorted([2400, 3200], cost)].tolist(),
        "cost": cost.tolist(),
    }
    for name, cells in PLANTED.items():
        for row, value in cells.items():
            columns[name][row] = value
    return pa.table(columns)


TABLE = patients()


def secrets():
    """Each planted number, and the total, mean and spread of each pair. Of a rare label's rows, the ages."""
    ages, found = TABLE["age"].to_numpy(), []
    for name, cells in PLANTED.items():
        own = name in ("assay", "dose")
        pair = np.array([*cells.values()]) if own else ages[[*cells]]
        found += [pair.sum(), pair.mean(), pair.std(), pair.std(ddof=1), *(pair if own else ())]
        found += [pair.sum() / rows for rows in (ROWS, ROWS - 2)] if own else []
    return np.array(found)


def leaves(value):
    if is_dataclass(value):
        value = [getattr(value, each.name) for each in fields(value)]
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def found_in(thing):
    parts = list(leaves(thing))
    numbers = np.concatenate(
        [[], *(np.ravel(part) for part in parts if isinstance(part, float | np.ndarray))]
    )
    text = " ".join(part for part in parts if isinstance(part, str))
    hits = [float(each) for each in secrets() if np.isclose(numbers, each, rtol=2e-8, atol=0).any()]
    return hits + [name for name in RARE_NAMES if name in text]


def run(folder, monkeypatch, *flags):
    """The real command. It gives the model, the report, every checkpoint, and every message and total."""
    monkeypatch.chdir(folder)
    for name, table in zip("abc", dealt(TABLE, 3), strict=True):
        pyarrow.csv.write_csv(table, f"{name}.csv")
    messages, checkpoints, gather, save = [], [], Federation._gather, Checkpoint.save

    def overheard(self, request, expected, take):
        replies = []
        gather(self, request, expected, lambda site, reply: (replies.append(reply), take(site, reply)))
        # Without masks, a site's own sums can be read too.
        sums = [[each] for each in replies] + [replies] if expected is Share else []
        messages.append((request, [wire.total(request, shares) for shares in sums] or replies))

    def kept(self, now=False):
        save(self, now=now)
        if now and self.path:
            checkpoints.append(loads(self.path.read_bytes(), Progress))

    monkeypatch.setattr(Federation, "_gather", overheard)
    monkeypatch.setattr(Checkpoint, "save", kept)
    command = ["coordinate", "a.csv", "b.csv", "c.csv", "--engine=inline", "--no-masking", "--report=r.html"]
    assert main([*command, *flags]) == 0 and checkpoints
    return fedelm.load("model.parquet"), Path("r.html").read_text(), checkpoints, messages


@pytest.mark.parametrize(
    "flags",
    [
        "--target=grade --ignore=cost --neurons=30",
        "--target=cost --layer=linear --fill-gaps --loss=l21",
        "--target=cost --layer=random --neurons=8 --scale=1 --C=1 --lambda1=0 --curvature=gram --tol=0.01",
    ],
)
def test_planted_values_and_their_means_are_nowhere(tmp_path, monkeypatch, flags):
    model, report, checkpoints, messages = run(tmp_path, monkeypatch, *flags.split())
    assert found_in(model) == found_in(checkpoints) == []
    # To be counted, a label must be named. A served site's rule `min_level_count` is what withholds it.
    counting = False
    for message in messages:
        counting = isinstance(message[0], Describe) or (counting and not isinstance(message[0], SumColumns))
        assert counting or found_in(message) == []
    assert set(found_in(messages)) == set(RARE_NAMES)
    shown = set(re.findall(r"\d[\d,]*\.?\d*", re.sub(r"<svg.*?</svg>", "", report, flags=re.DOTALL)))
    assert not shown & {f"{each:,.{digits}f}" for each in secrets()[:6] for digits in range(5)}
    assert not any(name in report for name in RARE_NAMES)
    assert "does without the values of 'assay', 'dose'" in html.unescape(report)


def test_the_search_finds_them_when_nothing_is_counted_first(tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "usable", lambda federation, schema, *_: Usable(schema))
    model, report, checkpoints, messages = run(
        tmp_path, monkeypatch, "--target=cost", "--layer=linear", "--fill-gaps"
    )
    mean = np.mean([*PLANTED["assay"].values()])
    assert pytest.approx(mean) in found_in(model) and pytest.approx(mean) in found_in(messages)
    assert "Zebra" in found_in(model) and "Zebra" in report and checkpoints


@pytest.mark.parametrize("counting", [True, False])
@pytest.mark.parametrize("listed", [True, False])
def test_no_mix_of_the_inputs_marks_the_rows_of_a_rare_level_or_gap(monkeypatch, counting, listed):
    """If one did, the same mix of the covariance's rows would give their mean in every column."""
    if not counting:
        monkeypatch.setattr(planning, "usable", lambda federation, schema, *_: Usable(schema))
    enum = {"name": "ward", "constraints": {"enum": ["Zebra unit", "east", "north", "west"]}}
    table, dictionary = TABLE.drop_columns("grade"), {"fields": [enum]} if listed else None
    encoding = fedelm_sites.train(
        dealt(table, 3), target="cost", dictionary=dictionary, observer=print, **FIXED
    ).encoding
    (rows,) = parse(open_source(table), encoding.schema)
    X = np.column_stack([np.ones(ROWS), encoding.features(rows)])
    for name in "ward", "pulse":
        marked = np.isin(np.arange(ROWS), [*PLANTED[name]]).astype(float)
        missed = np.sum((marked - X @ np.linalg.lstsq(X, marked)[0]) ** 2)
        assert missed > 1.5 if counting else missed < 1e-9


def test_a_linear_model_counts_a_rare_level_with_its_reference():
    table = TABLE.select(["age", "ward", "cost"])
    summary = fedelm_sites.train(dealt(table, 3), target="cost", layer="linear", observer=print).summary
    terms = summary.coefficients
    assert "rare levels of 'ward' count as the reference level" in summary.warnings[0]
    assert [(term.level, term.reference) for term in terms[2:]] == [("north", "east"), ("west", "east")]
    ward = np.array(table["ward"])
    X = np.column_stack([np.ones(ROWS), table["age"], ward == "north", ward == "west"])
    expected = np.linalg.lstsq(X, np.array(table["cost"]))[0]
    assert [term.estimate for term in terms] == pytest.approx(expected, rel=1e-5)


def test_a_linear_model_says_which_gaps_have_no_term():
    events, table = [], TABLE.select(["age", "pulse", "cost"])
    model = fedelm_sites.train(dealt(table, 3), target="cost", layer="linear", observer=events.append)
    assert [term.level for term in model.summary.coefficients] == [None] * 3
    assert any("few gaps in 'pulse' take the mean" in str(event) for event in events)


def test_a_site_of_a_few_rows_gets_no_score_when_it_is_left_out():
    table = TABLE.select(["age", "cost"])
    sites = [table[:2], *dealt(table[2:], 2)]
    model = fedelm_sites.train(sites, target="cost", layer="linear", leave_site_out=True, observer=print)
    assert list(model.summary.site_validation) == ["table2", "table3"]
    assert "table1 has no score" in model.summary.warnings[-1] and "under 5" in model.summary.warnings[-1]


def test_a_level_that_shelters_rare_ones_is_still_known_to_the_model():
    model = train(dealt(TABLE.select(["age", "ward", "cost"]), 3), "cost")
    assert sum(item.role == "level" for item in model.encoding.inputs) == 2
    for ward, known in ("east", True), ("north", True), ("west", True), ("south", False):
        unfamiliar = Unfamiliar(model.encoding)
        unfamiliar.add(
            *parse(open_source(pa.table({"age": [5000], "ward": [ward], "cost": [1]})), model.schema)
        )
        assert (not unfamiliar.warnings()) == known


def test_five_rows_in_all_are_enough_though_no_site_has_them():
    assay = [float(row) + 3.5 if row % 50 == 0 else None for row in range(ROWS)]
    ward = ["annexe" if row % 50 == 1 else "main" for row in range(ROWS)]
    model = train(dealt(pa.table({"assay": assay, "ward": ward, "cost": TABLE["cost"]}), 3), "cost")
    means = {label_of(model.schema, item): item.mean for item in model.encoding.inputs}
    assert means["assay", None] == 103.5 and means["ward", "annexe"] == pytest.approx(5 / ROWS)


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ([1, 1] + [0] * 38, "lacks two classes"),
        ([0.7, 9.1] + [0] * 38, "the same in all but"),
        ([3.5, 4.5, 6, 9], "fewer to"),
    ],
)
def test_a_target_of_a_few_rows_trains_at_one_site_alone(target, cause):
    table = pa.table({"x": np.arange(len(target)) ** 0.5, "y": target})
    tap = Tap(engine_of([table[::2], table[1::2]]))
    with pytest.raises(InputError, match=cause):
        fit(Federation(tap), *settings())
    assert SumColumns not in tap.first_of_each_kind()
    assert train([table]).encoding.inputs[0].mean == pytest.approx(np.mean(table["x"].to_numpy()))


def test_a_holdout_of_a_few_rows_is_refused_before_any_sum():
    tap = Tap(engine_of(dealt(TABLE.select(["age", "cost"]), 3)))
    with pytest.raises(InputError, match="the holdout has fewer"):
        fit(Federation(tap), *settings("cost", holdout=0.012))
    assert SumColumns not in tap.first_of_each_kind()


def test_a_report_rounds_a_confusion_matrix_that_has_a_small_count(tmp_path, monkeypatch):
    model, report, *_ = run(
        tmp_path,
        monkeypatch,
        "--target=grade",
        "--layer=random",
        "--neurons=8",
        "--C=1",
        "--scale=1",
        "--layer=random",
        "--lambda1=0",
        "--holdout=0.3",
    )
    assert model.summary.holdout.blurred and not np.any(np.mod(model.summary.holdout.confusion, 5))
    matrix = report.split("rounded like its rates")[1].split("</table>")[0]
    counts = [int(text) for text in re.findall(r">(\d+)</td>", matrix)]
    assert len(counts) == 9 and not any(count % 5 for count in counts)
