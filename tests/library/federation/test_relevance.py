import numpy as np
import pytest
from scipy import stats

from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.training import fit
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.columns import SumClasses
from federations import dealt, engine_of, settings, table_of, train
from garbling import Tap

UNPRUNED = {"lambda1": 0.0, "curvature": "gram", "calibrate": False}


def haystack(sizes, inputs=60, shift=1.5, seed=0):
    """Noise, but that input k is shifted in class k."""
    y = np.repeat(np.arange(len(sizes)), sizes)
    return np.random.default_rng(seed).normal(size=(len(y), inputs)) + shift * np.eye(inputs)[y], y


def factors(tables, **options):
    """Each input's, in the order of the columns: its hidden weights over those drawn without relevance."""
    weighed, plain = (train(tables, relevance=on, **UNPRUNED | options) for on in (True, False))
    numbers = [int(weighed.schema.features[item.column].name[1:]) for item in weighed.encoding.inputs]
    return (weighed.layer.weights / plain.layer.weights)[np.argsort(numbers), 0]


def groups_asked_for(table, **options):
    tap = Tap(engine_of([table]))
    fit(Federation(tap), *settings(**UNPRUNED | options))
    requests = (wire.decode(request) for request, _ in tap.exchanges)
    return [request.groups for request in requests if isinstance(request, SumClasses)]


@pytest.mark.parametrize("sizes", [(70, 30), (40, 25, 60, 35)])
def test_the_factors_follow_scipys_analysis_of_variance_on_the_pooled_rows(sizes, monkeypatch):
    for module in "protocol.columns", "site.statistics":  # So that no two of these rows share a bin.
        monkeypatch.setattr(f"fedelm.federation.{module}.CASE_BINS", 2**16)
    X, y = haystack(sizes)
    within, freedom = len(y) - len(sizes), len(sizes) - 1
    ratio = stats.f_oneway(*(X[y == k] for k in range(len(sizes)))).statistic * freedom / within
    squares = len(y) * ratio / (1 + ratio) / (1 + 1 / min(sizes))
    found = np.sum(stats.false_discovery_control(stats.chi2.sf(squares, freedom)) <= 0.1)
    shares = (1 + np.maximum(squares - stats.chi2.isf(0.1 * found / 60, freedom), 0) / freedom) ** 2
    assert found >= len(sizes)
    expected = np.sqrt(1 / 3 + 2 / 3 * shares / shares.mean())
    np.testing.assert_allclose(factors(dealt(table_of(X, y=y), 3)), expected)


@pytest.mark.parametrize("weight", [1.0, 1000.0])
def test_noise_leaves_the_layer_as_it_was_drawn(weight):
    X, y = haystack((50, 50), inputs=200, shift=0)
    np.testing.assert_allclose(factors([table_of(X, y=y, w=np.full(100, weight))], weight="w"), 1)


def test_rare_levels_do_not_stand_out_by_chance():
    for seed in range(2):
        levels = np.random.default_rng(seed).integers(60, size=(300, 24))
        table = table_of(np.char.add("level", levels.astype(str)), y=np.arange(300) < 30)
        np.testing.assert_allclose(factors([table]), 1)


def test_the_levels_of_a_category_are_one_column():
    y = np.arange(300) % 30
    assert groups_asked_for(table_of(np.char.add("level", y.astype(str))[:, None], y=y < 15)) == []


def test_missing_cells_are_not_favoured():
    X, y = haystack((50, 50), shift=0)
    X[y == 1, 0] = np.nan
    np.testing.assert_allclose(factors([table_of(X, y=y)]), 1)


@pytest.mark.parametrize("unit", [1, 1e-3])
def test_a_weight_of_two_units_is_a_repeated_row(unit):
    X, y = haystack((30, 30))
    counts = 1 + np.arange(60) % 2
    repeated = factors(dealt(table_of(np.vstack([X, X[1::2]]), y=np.append(y, y[1::2])), 2))
    assert repeated.max() > 2
    np.testing.assert_allclose(factors([table_of(X, y=y, w=unit * counts)], weight="w"), repeated)


def test_a_few_neurons_find_the_inputs_that_matter_among_many():
    (X, y), (X_new, y_new) = (haystack((100, 100), inputs=300, shift=2.5, seed=seed) for seed in (0, 1))
    weighed, plain = (
        np.mean(train([table_of(X, y=y)], relevance=on, **UNPRUNED).predict(table_of(X_new)) == y_new)
        for on in (True, False)
    )
    assert weighed > 0.9 > 0.8 > plain


@pytest.mark.parametrize(
    ("sizes", "inputs", "options", "expected"),
    [
        ((1, 40, 9, 14), 21, {}, [(1, 0, 1, 1)]),
        ((60, 9), 21, {}, []),
        ((30, 30), 20, {}, []),
        ((30, 30), 21, {"relevance": False}, []),
        ((30, 30), 21, {"recipe": "thesis"}, []),
        ((30, 30), 21, {"task": "regression"}, []),
    ],
)
def test_class_totals_leave_only_when_needed_and_never_for_a_rare_class(sizes, inputs, options, expected):
    X, y = haystack(sizes, inputs)
    heavy = table_of(X, y=y, w=np.full(len(y), 100.0))
    assert groups_asked_for(heavy, weight="w", **options) == expected
