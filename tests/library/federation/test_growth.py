import re

import numpy as np
import onnxruntime
import pyarrow as pa
import pytest
from sklearn.metrics import r2_score

import fedelm
import oracle
from fedelm.errors import PolicyError
from fedelm.events import Notice, Tried
from fedelm.federation.coordinator.checkpoint import Checkpoint
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.training import fit
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.growth import CountValues
from fedelm.layers.hidden import with_intercept
from fedelm.model.reading import rules_in_words
from fedelm.onnx_export import export_onnx
from fedelm.optim.folds import Folds
from fedelm.tables.parsing import parse
from fedelm.tables.readers.sources import open_source
from federations import blobs, dealt, engine_of, settings, table_of, train
from garbling import Tap
from hosted import Hosted

SMALL = {"layer": "grown", "neurons": 90}


def wards(rows=900, seed=0):
    """A threshold within a level, a curve, a gap that matters, and a column of noise."""
    random = np.random.default_rng(seed)
    age, dose, noise = random.uniform(20, 90, rows), random.normal(size=rows), random.normal(size=rows)
    ward, absent = random.choice(["east", "north", "west"], rows), random.random(rows) < 0.2
    y = (
        3.0 * ((age > 60) & (ward == "east"))
        + np.where(absent, 2, np.sin(2 * dose))
        + 0.2 * random.normal(size=rows)
    )
    return pa.table({"age": age, "dose": pa.array(dose, mask=absent), "ward": ward, "noise": noise, "y": y})


def score(model, table):
    return r2_score(table["y"], model.predict(table))


@pytest.fixture(scope="module")
def tap():
    tap = Tap(engine_of(dealt(wards(), 3, by="y")))
    tap.model = fit(Federation(tap), *settings(**SMALL))
    return tap


def test_it_finds_what_a_random_layer_misses_and_sends_no_gram_matrix(tap):
    random = train([wards()], neurons=90, scale=None, C=None, lambda1=None, curvature="gram")
    assert score(tap.model, wards(seed=1)) > max(0.9, score(random, wards(seed=1)) + 0.05)
    assert tap.model.summary.masked and "Prepare.grams" not in tap.model.summary.revealed


def test_the_final_fit_is_certified_on_its_layer(tap):
    model, summary = tap.model, tap.model.summary
    (rows,) = parse(open_source(wards()), model.schema)
    X, T, layer = model.encoding.features(rows), model.encoding.targets(rows), model.layer
    unseen = layer.forest(X, Folds.CROSS.part_of(rows.draw, 0.0))
    H = with_intercept(np.hstack([layer.dense(X), unseen, layer.rules(X)]), True)
    problem = {"C": summary.C, "lambda1": summary.lambda1, "intercept": True}
    assert oracle.objective(np.vstack([model.intercept, model.weights]), H, T, **problem) == pytest.approx(
        summary.objective
    )
    assert (
        summary.objective - oracle.optimum(H, T, **problem)
        <= summary.gap * summary.objective
        <= 1e-4 * summary.objective
    )


def test_no_knot_is_a_cell_and_no_rule_is_rare(tap):
    model, table = tap.model, wards()
    (rows,) = parse(open_source(table), model.schema)
    assert (model.layer.rules(model.encoding.features(rows)) > 0).sum(axis=0).min(initial=10) >= 10
    requests = [wire.decode(request) for request, _ in tap.exchanges]
    knots = [request.edges.ravel() for request in requests if isinstance(request, CountValues)]
    for place, *ends in np.unique(model.layer.rules.conditions.reshape(-1, 3), axis=0)[1:]:
        item = model.encoding.inputs[int(place)]
        knots.append(item.centre + item.spread * np.array(ends))
    for place, edges in zip(
        model.layer.forest.binning.inputs, model.layer.forest.binning.edges, strict=False
    ):
        item = model.encoding.inputs[place]
        knots.append(item.centre + item.spread * edges)
    assert np.nanmin(np.abs(rows.numbers.ravel()[:, None] - np.concatenate(knots))) > 1e-7


@pytest.mark.parametrize("filled", [12, 40])
def test_a_sparse_column_has_no_rule_for_a_handful_of_its_cells(filled):
    table, random = wards(380), np.random.default_rng(1)
    lab = pa.array(random.normal(size=380), mask=np.arange(380) >= filled)
    model = train([table.append_column("lab", lab)], layer="grown", neurons=400, C=1.0, lambda1=0.0)
    (rows,) = parse(open_source(table.append_column("lab", lab)), model.schema)
    outputs = model.layer(model.encoding.features(rows))[:, len(model.layer.biases) :]
    assert min((outputs > 0).sum(axis=0).min(), (outputs < outputs.max(axis=0)).sum(axis=0).min()) >= 9
    assert any("lab >" in str(rule) for rule in rules_in_words(model)) == (filled >= 20)


def test_drawn_neurons_do_not_inherit_the_large_C_that_two_close_columns_need():
    x, gap, noise = np.random.default_rng(0).normal(size=(3, 200))
    table = table_of(np.column_stack([x, x + gap / 50]), y=gap + noise / 2)
    tried = train([table], layer="grown", neurons=30).summary.candidates
    assert max(each.C for each in tried if each.neurons == 2) > 1
    assert next(each.C for each in tried if each.neurons > 2) < 0.1


def test_the_file_and_onnx_hold_the_same_model(tap, tmp_path):
    tap.model.save(tmp_path / "model.parquet")
    export_onnx(fedelm.load(tmp_path / "model.parquet"), tmp_path / "model.onnx")
    table = wards(50, seed=2)
    feed = {name: table[name].to_numpy() for name in ("age", "dose", "ward", "noise")}
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    np.testing.assert_allclose(found, tap.model.predict(table), atol=1e-9)


def test_a_run_resumes_in_mid_growth(tap, tmp_path):
    tables, path = dealt(wards(), 3, by="y"), tmp_path / "checkpoint"
    checkpoint = Checkpoint(*settings(**SMALL), path)

    def stop(event):
        if isinstance(event, Tried) and checkpoint.progress.growth:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(Federation(engine_of(tables)), *settings(**SMALL), checkpoint=checkpoint, observer=stop)
    checkpoint.save(now=True)
    checkpoint = Checkpoint(*settings(**SMALL), path, resume=True)
    model = fit(Federation(engine_of(tables)), *settings(**SMALL), checkpoint=checkpoint)
    assert model.summary.rounds < 0.8 * tap.model.summary.rounds
    assert score(model, wards(seed=1)) == pytest.approx(score(tap.model, wards(seed=1)), abs=0.01)


def test_a_tiny_cap_gives_readable_rules():
    model = train([wards()], layer="grown", max_neurons=12)
    texts = [text for text, _ in rules_in_words(model)]
    assert len(texts) == model.neurons_kept <= 12 and score(model, wards(seed=1)) > 0.85
    assert any(re.search(r"age > (5[89]|6[01])", text) and "ward = east" in text for text in texts)


@pytest.mark.parametrize("wild", [1e3, -1e30])
def test_a_linear_table_keeps_the_linear_answer_whatever_one_cell_holds(wild):
    random = np.random.default_rng(0)
    X = random.normal(size=(1000, 4))
    y = X @ [2.0, -1.0, 0.5, 0.0] + 0.15 * random.normal(size=1000)
    new, linear = table_of(X[500:], y=y[500:]), train([table_of(X[:500], y=y[:500])], layer="linear")
    assert score(train([table_of(X[:500], y=y[:500])], **SMALL), new) > score(linear, new) - 1e-3
    X[0, 0] = wild
    model = train([table_of(X[:500], y=y[:500])], **SMALL, accept=("x0",))
    assert score(model, new) > score(linear, new) - 0.01


@pytest.mark.parametrize(
    "options",
    [{"loss": "l21", "tol": 0.01}, {"curvature": "none"}, {"curvature": "gram"}, {"activation": "relu"}],
)
def test_every_loss_and_curvature_grows(options):
    model = train(dealt(wards(600), 2), **SMALL | options)
    assert model.summary.converged and score(model, wards(seed=1)) > 0.85


def test_a_policy_from_before_the_rule_does_not_grant_growth(tmp_path):
    heard, options = [], settings(layer="auto", neurons=10, tol=0.01, C=None)
    for rules, layer in (
        ("min_rows = 10", "random"),
        ("allow_growth = true", "grown"),
        ("version = 2", "grown"),
    ):
        sites = Hosted(tmp_path, dealt(blobs(80), 2), rules)
        assert fit(Federation(sites.tap), *options, observer=heard.append).summary.options.layer == layer
        for host in sites.hosts:
            host.wait()
    (text,) = (event.text for event in heard if isinstance(event, Notice) and "drawn at" in event.text)
    assert "`allow_growth` of site s0" in text
    federation = Hosted(tmp_path, dealt(blobs(80), 2), "min_rows = 10").federation()
    with pytest.raises(PolicyError, match="allow_growth"):
        federation.total(CountValues(train([blobs(20)]).schema, np.zeros((4, 1)), True))
