"""Whole runs: the encoding that the sites agree on, the options, and what crosses the wire."""

import numpy as np
import pyarrow as pa
import pytest

from fedelm import InputError
from fedelm.errors import SiteLostError
from fedelm.federation.coordinator.checkpoint import Checkpoint
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.training import fit
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.replies import Share
from fedelm.federation.protocol.scoring import Deliver
from fedelm.optim import memory
from fedelm.tables.parsing import parse
from fedelm.tables.readers.sources import open_source
from federations import blobs, curves, dealt, engine_of, settings, table_of, train


def features(model, table):
    return np.vstack([model.encoding.features(rows) for rows in parse(open_source(table), model.schema)])


class Recorded:
    """An engine that keeps every exchange, and can lose a site at one of them."""

    def __init__(self, tables, fail_at=None):
        self.engine, self.fail_at, self.log = engine_of(tables), fail_at, []
        self.sites = self.engine.sites

    def arrivals(self, request):
        self.log.append((wire.decode(request), self.engine.exchange(request)))
        if len(self.log) == self.fail_at:
            raise SiteLostError("Site s0 is gone.")
        return enumerate(self.log[-1][1])


def test_the_encoding_is_that_of_the_pooled_rows():
    a = pa.table(
        {"size": [1.0, 3.0, None], "kind": ["p", "q", "p"], "y": ["no", "no", "no"], "same": [7, 7, 7]}
    )
    b = pa.table(
        {"y": ["yes", None, "yes"], "same": [7, 7, 7], "kind": ["r", "p", None], "size": [8.0, 99.0, 4.0]}
    )
    c = pa.table({"y": ["yes"], "same": [7], "kind": ["p"], "size": pa.array([None], pa.float64())})
    model = train([pa.concat_tables([table] * 5) for table in (a, b, c)])  # So that no cell is small.
    assert model.schema.classes == ("no", "yes")
    assert (model.summary.rows.training, model.summary.rows.skipped) == (30, 5)
    deviation, shares = np.std([1, 3, 8, 4]), np.array([3, 1, 1]) / 5
    expected = [
        [(8 - 4) / deviation, -2 / 6, *([0, 0, 1] - shares), -1 / 6],
        [(99 - 4) / deviation, -2 / 6, *([1, 0, 0] - shares), -1 / 6],
        [0, -2 / 6, 0, 0, 0, 5 / 6],
    ]
    np.testing.assert_allclose(features(model, b), expected, atol=1e-12)
    np.testing.assert_allclose(features(model, c)[0, :2], [0, 4 / 6], atol=1e-12)


@pytest.mark.parametrize(("unit", "shift"), [(1e-9, 0), (1e12, 0), (1, 1e9)])
def test_the_unit_and_origin_of_a_column_do_not_matter(unit, shift):
    table = curves()
    moved = pa.table({name: unit * table[name].to_numpy() + shift for name in table.column_names})
    plain, other = (train(dealt(t, 3), ["y", "z"], tol=1e-10).predict(t) for t in (table, moved))
    np.testing.assert_allclose((other - shift) / unit, plain, atol=1e-2, rtol=1e-4)


def test_a_site_in_another_unit_is_the_one_named():
    tables = dealt(curves(), 4)
    tables[2] = tables[2].set_column(0, "x0", pa.array(1000 * tables[2]["x0"].to_numpy()))
    engine, heard = engine_of(tables), [[] for _ in tables]
    engine.responders = [
        engine_of([t], notify=h.append).responders[0] for t, h in zip(tables, heard, strict=True)
    ]
    with pytest.raises(InputError, match="'x0' seems to have another unit at site s2"):
        fit(Federation(engine), *settings(["y", "z"], neurons=5))
    assert [len(warnings) for warnings in heard] == [0, 0, 0, 0]


def test_the_holdout_is_the_same_however_the_rows_are_dealt_and_is_not_trained_on():
    table = blobs(600)
    one, four = (train(tables, holdout=0.25, tol=1e-9) for tables in ([table], dealt(table, 4, by="y")))
    assert one.summary.holdout.rows == four.summary.holdout.rows
    assert one.summary.holdout.log_loss == pytest.approx(four.summary.holdout.log_loss, rel=1e-4)
    assert 110 < one.summary.rows.holdout == one.summary.holdout.rows < 190
    (rows,) = parse(open_source(table), one.schema)
    assert train([table.filter(rows.draw >= 0.25)], tol=1e-9).summary.objective == pytest.approx(
        one.summary.objective
    )


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_site_whose_rows_are_all_held_out_does_no_harm():
    table = blobs(400).append_column("ward", pa.array(np.arange(400) % 25))
    model = train(
        [table.filter(np.arange(400) % 25 == ward) for ward in range(25)],
        holdout=0.4,
        group=("ward",),
        ignore=("ward",),
    )
    assert model.summary.converged
    assert model.summary.rows.holdout in range(16, 400, 16)


@pytest.mark.parametrize("loss", ["squared", "l21"])
def test_a_weight_of_two_is_a_repeated_row(loss):
    table, weights = curves(100), np.random.default_rng(0).integers(0, 3, 100)
    weighted = train(dealt(table.append_column("w", pa.array(weights)), 2), ["y", "z"], weight="w", loss=loss)
    repeated = train([table.take(np.repeat(np.arange(100), weights))], ["y", "z"], loss=loss)
    assert weighted.summary.objective == pytest.approx(repeated.summary.objective, rel=1e-4)


def test_balanced_class_weights_are_row_weights_by_the_pooled_counts():
    table = blobs(300, classes=5)
    positive = table["y"].to_numpy() == 0
    weights = 300 / 2 / np.where(positive, positive.sum(), 300 - positive.sum())
    options = {"positive": ("0",), "recipe": "thesis"}
    balanced = train(dealt(table, 3, by="y"), class_weight="balanced", **options)
    by_hand = train([table.append_column("w", pa.array(weights))], weight="w", **options)
    assert balanced.summary.objective == pytest.approx(by_hand.summary.objective, rel=1e-4)


@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "relu", "rbf"])
def test_every_activation_learns_a_curved_boundary(activation):
    X = np.random.default_rng(0).normal(size=(900, 2))
    table = table_of(X, y=(X**2).sum(axis=1) > 1.4)
    model = train(dealt(table, 3, by="y"), activation=activation, neurons=80, scale=2.0, holdout=0.3)
    assert model.summary.holdout.accuracy > 0.92


@pytest.mark.parametrize("size", [10, 1e7])
def test_outliers_spoil_neither_the_targets_scale_nor_a_robust_fit(size):
    clean, test = curves(400).drop_columns("z"), curves(400, seed=1)
    y = clean["y"].to_numpy().copy()
    y[::5] += size
    tables = dealt(clean.set_column(3, "y", pa.array(y)), 4)
    robust, squared = (train(tables, loss=loss, tol=1e-3 / size) for loss in ("l21", "squared"))
    assert robust.encoding.target_centres[0] == pytest.approx(np.median(y), abs=0.1)
    assert robust.encoding.target_spreads[0] == pytest.approx(
        1.4826 * np.median(abs(y - np.median(y))), rel=0.1
    )
    errors = [
        np.sqrt(np.mean((model.predict(test) - test["y"].to_numpy()) ** 2)) for model in (robust, squared)
    ]
    assert errors[0] < 0.25 < 1.5 < errors[1]
    (rows,) = parse(open_source(pa.concat_tables(tables).combine_chunks()), robust.schema)
    assert set(np.argsort(robust.residuals(rows)[1])[-80:]) == set(range(0, 400, 5))


@pytest.mark.parametrize("loss", ["squared", "l21", "l1"])
@pytest.mark.parametrize("options", [{}, {"scale": None, "C": None, "lambda1": None}])
def test_an_all_zero_target_gives_a_constant_model_and_a_warning(loss, options):
    table = table_of(np.random.default_rng(0).normal(size=(60, 2)), y=np.zeros(60))
    model = train(dealt(table, 2), task="regression", loss=loss, neurons=10, **options)
    assert model.predict(table).tolist() == [0] * 60
    assert "constant" in model.summary.warnings[0]


@pytest.mark.parametrize(("loss", "centre"), [("squared", np.mean), ("l1", np.median)])
def test_a_lambda1_that_removes_every_neuron_leaves_the_intercept(loss, centre):
    table = curves(201).drop_columns("y")
    model = train(dealt(table, 2), "z", loss=loss, lambda1=1e5, tol=1e-7)
    np.testing.assert_allclose(model.predict(table), centre(table["z"]), rtol=2e-3)
    assert "constant" in model.summary.warnings[0]


def test_a_run_cut_short_warns_with_its_gap():
    summary = train(dealt(blobs(), 3, by="y"), max_rounds=2).summary
    assert not summary.converged
    assert f"{summary.gap:.1e}" in summary.warnings[0]


@pytest.mark.parametrize("loss", ["squared", "l21"])
@pytest.mark.parametrize("curvature", ["none", "moments", "gram"])
def test_no_reply_grows_with_the_rows_and_only_gram_sends_an_L_by_L_array(curvature, loss):
    table, neurons = blobs(600), 200
    engine = Recorded([table[:30], table[30:]])
    options = {"neurons": neurons, "lambda1": None, "max_rounds": 5, "tol": 1e-2}
    fit(Federation(engine), *settings(curvature=curvature, loss=loss, **options))
    assert all(len(small) == len(large) for _, (small, large) in engine.log)
    replies = [wire.decode(reply) for _, (reply, _) in engine.log]
    largest = max(
        len(data) for reply in replies if isinstance(reply, Share) for data in reply.fields.values()
    )
    assert (largest >= 8 * neurons**2 / 2) == (curvature == "gram")


@pytest.mark.parametrize(
    "asked", [{"C": None, "lambda1": None, "scale": None, "neurons": 12}, {"layer": "grown", "neurons": 20}]
)
def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit(asked, tmp_path):
    tables, (columns, options) = dealt(blobs(150), 2, by="y"), settings(**asked)
    whole = fit(Federation(engine_of(tables)), columns, options)
    for share in 0.35, 0.7, 0.98:
        checkpoint = Checkpoint(columns, options, tmp_path / "checkpoint")
        engine = Recorded(tables, int(share * whole.summary.rounds))
        with pytest.raises(SiteLostError):
            fit(Federation(engine), columns, options, checkpoint=checkpoint)
        checkpoint.save(now=True)
        checkpoint = Checkpoint(columns, options, checkpoint.path, resume=True)
        model = fit(Federation(engine_of(tables)), columns, options, checkpoint=checkpoint)
        np.testing.assert_array_equal(model.predict_proba(tables[0]), whole.predict_proba(tables[0]))
        assert (model.summary.candidates, model.summary.gaps) == (
            whole.summary.candidates,
            whole.summary.gaps,
        )
    assert model.summary.rounds < 0.5 * whole.summary.rounds


def test_a_checkpoint_refuses_other_options_sites_rows_and_damage(tmp_path):
    tables, path = dealt(blobs(), 3), tmp_path / "checkpoint"
    fit(Federation(engine_of(tables)), *settings(), checkpoint=Checkpoint(*settings(), path))
    with pytest.raises(InputError, match="neurons"):
        Checkpoint(*settings(neurons=41), path, resume=True)
    for others, cause in ((tables[:2], "s0, s1, s2"), ([*tables[:2], tables[2][1:]], "rows have changed")):
        with pytest.raises(InputError, match=cause):
            fit(
                Federation(engine_of(others)),
                *settings(),
                checkpoint=Checkpoint(*settings(), path, resume=True),
            )
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(InputError, match="damaged"):
        Checkpoint(*settings(), path, resume=True)


def test_matrices_that_cannot_fit_are_refused_with_the_figure_and_the_remedy():
    with pytest.raises(InputError, match=r"needs 48000\.0 GB .* lower neurons to [\d,]+ or fewer"):
        memory.check_memory(1_000_000, 6, "It")


def test_the_search_for_a_median_does_not_home_in_on_a_cell_while_another_target_has_ties():
    random = np.random.default_rng(0)
    salaries = random.normal(50_000, 9_000, 201)
    table = table_of(random.normal(size=(201, 2)), y=salaries, z=random.integers(3, size=201) / 2)
    centres = train(dealt(table, 2), ["y", "z"], loss="l21", max_rounds=1).encoding.target_centres
    assert 0.1 < abs(centres[0] - np.median(salaries)) < 500


def test_a_containers_limit_and_a_robust_losss_rows_count_as_memory(tmp_path, monkeypatch):
    (tmp_path / "own").write_text("0::/pod/job\n")
    (tmp_path / "pod" / "job").mkdir(parents=True)
    for folder, limit in ("pod", "3000000"), ("pod/job", "max"):
        files = {"memory.max": limit, "memory.current": "1500000", "memory.stat": "inactive_file 500000\n"}
        for name, text in files.items():
            (tmp_path / folder / name).write_text(text)
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    with pytest.raises(InputError, match="lower neurons to 204 or fewer"):
        train([blobs()], neurons=205)
    train([blobs(3000)], neurons=5, calibrate=False)
    with pytest.raises(InputError, match="robust loss keeps of each row"):
        train([blobs(3000)], neurons=5, calibrate=False, loss="l21")


@pytest.mark.parametrize("change", [lambda y: y + 10, lambda y: y[::-1]], ids=["renamed", "shuffled"])
def test_a_checkpoint_refuses_changed_labels(change):
    table, checkpoint = blobs(90), Checkpoint(*settings())
    fit(Federation(engine_of([table])), *settings(), checkpoint=checkpoint)
    changed = table.set_column(4, "y", [change(table["y"].to_numpy())])
    with pytest.raises(InputError, match="rows have changed"):
        fit(Federation(engine_of([changed])), *settings(), checkpoint=checkpoint)


def test_a_site_lost_in_delivery_costs_no_model(monkeypatch):
    engine, tables = engine_of(dealt(blobs(), 2)), dealt(blobs(), 2)
    arrivals = engine.arrivals

    def losing(request):
        if isinstance(wire.decode(request), Deliver):
            raise SiteLostError("Site s1 is gone.")
        return arrivals(request)

    monkeypatch.setattr(engine, "arrivals", losing)
    model = fit(Federation(engine), *settings())
    np.testing.assert_array_equal(model.weights, train(tables).weights)
    assert "Site s1 is gone. The model was finished" in model.summary.warnings[-1]
