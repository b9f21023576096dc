import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from fedelm.errors import InputError
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.scoring import Deliver, Score
from fedelm.federation.protocol.streaming import AddRows, Poll
from fedelm.optim.rounds import Start, Step
from federations import blobs, curves, dealt, engine_of, evaluate, table_of, train
from streams import AS_THEY_ARE, Followed, is_optimal


def of_classes(table, *classes):
    return table.filter(pc.is_in(table["y"], pa.array(classes)))


@pytest.mark.parametrize(
    "options",
    [
        AS_THEY_ARE,
        {"lambda1": 0.0, "holdout": 0.2},
        {"lambda1": 0.0, "curvature": "gram"},
        {"lambda1": 0.0, "loss": "l21", "tol": 1e-2, "holdout": 0.2},
    ],
    ids=str,
)
def test_each_update_is_the_optimum_on_all_rows_so_far(tmp_path, options):
    parts = dealt(curves(360), 6)
    sites = Followed(tmp_path, parts[:2], target=("y", "z"), **options)
    models = [sites.update(), sites.update(*parts[2:4]), sites.update(parts[4])]
    assert sites.update() is None
    for number, (model, count) in enumerate(zip(models, (2, 4, 5), strict=True)):
        assert model.summary.update.number == number
        assert model.summary.rows.training + model.summary.rows.holdout == 60 * count
        assert model.encoding == models[0].encoding
        assert is_optimal(model, *sites.optimum(model, parts[:count]))


def test_the_first_model_is_the_batch_model_with_its_tuning(tmp_path):
    parts, options = dealt(blobs(200), 2), {"neurons": 6, "C": None, "calibrate": True, "tol": 1e-6}
    first, batch = Followed(tmp_path, parts, **options).update(), train(parts, **options)
    assert (first.summary.C, first.sharpness) == (batch.summary.C, batch.sharpness)
    assert first.summary.objective == pytest.approx(batch.summary.objective, rel=2e-6)


def test_scores_on_new_rows_and_on_the_holdout_are_those_of_a_pass_over_the_rows(tmp_path):
    parts = dealt(blobs(400), 4)
    sites = Followed(tmp_path, parts[:2], holdout=0.3, calibrate=True)
    first, second = sites.update(), sites.update(*parts[2:])
    direct = evaluate(Federation(engine_of(parts[2:])), first)
    assert second.summary.update.previous.confusion == direct.confusion
    assert second.summary.update.previous.log_loss == pytest.approx(direct.log_loss)
    pooled = Federation(engine_of(parts))
    pooled.begin()
    np.testing.assert_allclose(
        second.summary.holdout.confusion,
        pooled.total(Score(second, 0.3)).confusion[0],
        atol=2 * second.summary.holdout.blurred,
    )


@pytest.mark.parametrize("loss", ["squared", "l21"])
def test_forgetting_weighs_a_row_by_its_age_at_every_site(tmp_path, loss):
    parts = dealt(curves(200), 4)
    sites = Followed(tmp_path, parts[:2], forget=0.5, loss=loss, lambda1=0.0, target=("y", "z"), tol=1e-2)
    model = [sites.update(), sites.update(parts[2]), sites.update(parts[3])][-1]
    assert is_optimal(model, *sites.optimum(model, parts, np.repeat([0.25, 0.25, 0.5, 1], 50)))


def test_a_robust_loss_trains_on_each_sites_latest_rows(tmp_path):
    parts = dealt(curves(200), 4)
    sites = Followed(tmp_path, parts[:2], window=70, loss="l21", lambda1=0.0, target=("y", "z"), tol=1e-2)
    sites.update()
    model = sites.update(parts[2])
    assert is_optimal(model, *sites.optimum(model, [parts[0][30:], parts[2], parts[1]]))


def test_a_robust_loss_drops_rows_that_are_all_but_forgotten(tmp_path):
    parts = dealt(curves(150), 3)
    sites = Followed(tmp_path, parts[:1], forget=0.01, loss="l21", lambda1=0.0, target=("y", "z"), tol=1e-2)
    model = [sites.update(), sites.update(parts[1]), sites.update(parts[2])][-1]
    assert is_optimal(model, *sites.optimum(model, parts[1:], np.repeat([0.01, 1], 50)))


@pytest.mark.parametrize(("early", "loss"), [((0, 2), "squared"), ((1, 2, 3), "squared"), ((0, 2), "l21")])
def test_late_classes_need_no_old_rows(tmp_path, early, loss):
    first, late = dealt(of_classes(blobs(200, 4), *early), 2), blobs(80, 4, seed=1)
    sites = Followed(
        tmp_path, first, lambda1=0.0, loss=loss, tol=1e-2, calibrate=True, holdout=0.1, neurons=20
    )
    sites.update()
    for site in range(2):
        sites.file(site).unlink()
    sites.add(0, late, "late.csv")
    model = sites.update()
    assert model.schema.classes == ("0", "1", "2", "3") and "New class" in sites.heard.text
    assert model.summary.update.previous.unknown_class_rows == len(late) - len(of_classes(late, *early))
    assert is_optimal(model, *sites.optimum(model, [*first, late]))
    assert model.predict_proba(late).shape == (80, 4)


def test_a_label_in_another_spelling_is_no_new_class(tmp_path):
    def spelled(seed, *labels):
        table = blobs(60, 2, seed)
        return table.set_column(4, "y", pa.array(labels).take(table["y"]))

    sites = Followed(tmp_path, [spelled(0, "no", "yes")], class_weight="balanced")
    sites.update()
    assert sites.update(spelled(1, "NO", "Yes")).schema.classes == ("no", "yes")
    assert sites.update(spelled(2, "Maybe", "YES")).schema.classes == ("Maybe", "no", "yes")


def test_a_pruned_neuron_comes_back(tmp_path):
    sites = Followed(tmp_path, [curves(30)], ignore=("z",), lambda1=1.0)
    before, after = sites.update(), sites.update(curves(600, seed=1))
    assert set(after.layer.biases) - set(before.layer.biases)


def test_an_update_starts_from_the_last_solution(tmp_path):
    sites = Followed(tmp_path, dealt(blobs(200), 2))
    sites.update()
    Z = sites.checkpoint.progress.stream.Z
    sites.restart()
    sites.update(blobs(5, seed=1))
    start = wire.decode(sites.tap.exchanges[sites.tap.first_of_each_kind()[Start]][0])
    assert Z.any() and np.array_equal(start.Z, Z)


def test_every_waits_for_rows_over_all_the_sites(tmp_path):
    sites = Followed(tmp_path, dealt(blobs(100), 2), every=30)
    sites.update()
    assert sites.update(blobs(20, seed=1), blobs(9, seed=2)) is None
    assert sites.update(blobs(1, seed=3)).summary.update.previous.rows == 30


def test_only_columns_far_outside_the_first_range_are_named(tmp_path):
    def weather(seed, warmth, month):
        X = np.random.default_rng(seed).normal(size=(200, 2)) + np.array([0, warmth])
        return table_of(X, month=np.full(200, month), y=X[:, 0])

    sites = Followed(tmp_path, [weather(0, 0, 3)])
    sites.update()
    assert not sites.update(weather(1, 1, 3)).summary.warnings
    summary = sites.update(weather(2, 4, 8)).summary
    (warning,) = summary.warnings
    assert summary.history[-1].woken == ("month",)
    assert "'x1'" in warning and "'x0'" not in warning and "--refit" in warning
    assert warning in sites.heard.text


@pytest.mark.parametrize(("kind", "answering"), [(AddRows, 0), (AddRows, 1), (Step, 1), (Deliver, 2)])
def test_a_kill_at_any_point_of_an_update_counts_each_row_once(tmp_path, kind, answering):
    first, new = dealt(of_classes(blobs(150), 0, 1), 2), dealt(blobs(90, seed=1), 3)
    sites = Followed(tmp_path, first, lambda1=0.0, forget=0.5, tol=1e-2)
    sites.update()
    exchange = sites.tap.exchange

    def dying(request):
        if not isinstance(wire.decode(request), kind):
            return exchange(request)
        for responder in sites.tap.engine.responders[:answering]:
            responder.respond(request)
        raise KeyboardInterrupt

    sites.tap.exchange = dying
    with pytest.raises(KeyboardInterrupt):
        sites.update(*new[:2])
    sites.restart()
    model = sites.update()
    assert (model.summary.update.number, model.summary.update.previous.rows) == (1, 60)
    model = sites.update(new[2])
    ages = np.repeat([2, 1, 0], [sum(map(len, first)), 60, 30])
    assert is_optimal(model, *sites.optimum(model, [*first, *new], 0.5**ages))


@pytest.mark.parametrize("harm", ["lost", "damaged", "stale"])
def test_a_site_without_the_streams_state_stops_it(tmp_path, harm):
    sites = Followed(tmp_path, dealt(blobs(100), 2))
    state = tmp_path / "state" / "s1" / "stream.state"
    sites.update()
    early = state.read_bytes()
    sites.update(blobs(10, seed=1))
    state.write_bytes(early if harm == "stale" else early[:-9])
    if harm == "lost":
        state.unlink()
    sites.restart()
    with pytest.raises(InputError, match=r"Site s1: .*refit=True"):
        sites.update(blobs(10, seed=2))


def test_a_site_that_does_not_follow_says_so():
    federation = Federation(engine_of([blobs(20)]))
    federation.begin()
    with pytest.raises(InputError, match="serve-site --follow"):
        federation.total(Poll(bytes(16), 0, 1, 1))
