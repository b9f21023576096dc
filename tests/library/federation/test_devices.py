"""`--device`. Every test runs on a stand-in for a card, and on a real one where there is one."""

from functools import cache

import numpy as np
import pytest

from fedelm import ELMClassifier, InputError
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.training import fit
from fedelm.federation.protocol.rounds import Prepare
from fedelm.federation.site.row_pass import Resources, sum_blocks
from fedelm.layers.hidden import HiddenLayer
from fedelm.layers.rules import SHARP, Rules
from fedelm.optim import backend
from fedelm.optim.folds import Folds
from fedelm.tables.parsing import parse
from fedelm.tables.readers.sources import open_source
from fedelm.tables.schema import in_blocks
from federations import dealt, engine_of, settings, table_of, train

ACTIVATIONS = {
    "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
    "tanh": np.tanh,
    "relu": lambda z: z * (z > 0),
    "rbf": np.cos,
}
DEFAULT = {"layer": "auto", "neurons": 20}
MODELS = {
    "two classes": ("two", DEFAULT),
    "three classes": ("three", DEFAULT | {"neurons": 8}),
    "regression": ("value", DEFAULT),
    "counts": ("count", DEFAULT | {"loss": "poisson"}),
    "time to event": ("two", DEFAULT | {"duration": "days"}),
    "odds ratios": ("two", {"layer": "linear"}),
    "robust": ("value", {"loss": "l21", "max_rounds": 8}),
    "robust, single": ("value", {"loss": "l21", "max_rounds": 8, "precision": "single"}),
    "logistic, single": ("two", {"loss": "logistic", "precision": "single"}),
}


@pytest.fixture(params=["stand-in", "cuda"])
def card(request, monkeypatch):
    torch = pytest.importorskip("torch")
    if request.param == "stand-in":
        monkeypatch.setattr(backend, "_torch", lambda device: __import__("cards").TORCH)
    elif not torch.cuda.is_available():
        pytest.skip("no GPU")
    return "cuda"


def rows_with(*names, rows=150):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 3))
    signal = X[:, 0] + 2 * (X[:, 1] > 0) * (X[:, 2] > 0)
    columns = {
        "two": signal + random.logistic(size=rows) / 2 > 0.5,
        "three": np.array(list("abc"))[np.digitize(signal + random.normal(size=rows), [0, 1])],
        "value": signal + random.normal(size=rows) / 3,
        "count": random.poisson(np.exp(signal / 2)),
        "days": np.ceil(100 * random.exponential(np.exp(-signal))),
        "w": random.random(rows),
    }
    return table_of(X, **{name: columns[name] for name in names if name})


def trained(name, device):
    target, options = MODELS[name]
    table = rows_with(target, options.get("duration"), rows=450 if name == "regression" else 150)  # A forest.
    engine = engine_of(dealt(table, 2), resources=Resources(device=device, threads=1))
    model = fit(Federation(engine), *settings(target, **options))
    return model.summary, model.decision_function(table)


on_cpu = cache(lambda name: trained(name, "cpu"))


@pytest.mark.parametrize("name", MODELS)
def test_a_card_trains_the_model_that_numpy_does(name, card, monkeypatch):
    expected, scores = on_cpu(name)
    monkeypatch.setattr(backend, "linear", None)  # No pass may fall back on NumPy's product.
    summary, found = trained(name, card)
    assert (summary.converged, summary.options.loss) == (expected.converged, expected.options.loss)
    assert summary.objective == pytest.approx(expected.objective, rel=2e-4)
    np.testing.assert_allclose(found, scores, atol=0.02 * np.abs(scores).max())


def test_a_card_takes_a_streams_later_rows(card):
    table = rows_with("two", rows=200)
    X, y = np.column_stack(table.columns[:3]), table["two"].to_numpy()
    fits = [ELMClassifier(neurons=10, device=device).fit(X[:120], y[:120]) for device in ("cpu", card)]
    expected, found = (each.partial_fit(X[120:], y[120:]).predict_proba(X) for each in fits)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def check_products(activation, precision, device):
    random, table = np.random.default_rng(0), rows_with("value", "w", rows=5000)
    encoding = train([table], "value", weight="w", neurons=2).encoding
    (rows,) = parse(open_source(table), encoding.schema)
    rules = Rules.of_ramps(np.array([(0, -1, 1), (1, 2 + SHARP, 2)]), np.array([2, 0.5]))
    rules.conditions[1, 1] = 2, 0, 1
    layer = HiddenLayer(
        random.normal(size=(3, 260)) * np.geomspace(1, 1e3, 260) ** (activation == "tanh"),
        random.normal(size=260),
        activation,
        rules,
    )
    request = Prepare(encoding, layer, True, "squared", (), Folds.CROSS, "nothing", precision)
    products, sums = sum_blocks(request, lambda: in_blocks(rows), 0.0, Resources(threads=2, device=device))

    X = encoding.features(rows)
    ramps = (X[:, 0] + 1).clip(0, 2), 0.5 * (X[:, 1] < 2) * X[:, 2].clip(0, 1)
    H = np.column_stack([ACTIVATIONS[activation](X @ layer.weights + layer.biases), *ramps])
    np.testing.assert_allclose(layer(X), H, atol=1e-14)
    A = np.column_stack([np.ones(5000), H, encoding.targets(rows)])
    for fold in range(5):
        weights = rows.weights * (np.floor(5 * rows.draw) == fold)
        expected = (A.T * weights) @ A
        np.testing.assert_allclose(products[fold], expected, atol=1e-9 if precision == "double" else 1e-2)
        assert sums.mass[fold] == pytest.approx(weights.sum())


@pytest.mark.parametrize("precision", ["double", "single"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
class TestTheProductsAreThoseOfTheWholeMatrix:
    def test_in_numpy(self, activation, precision):
        check_products(activation, precision, "cpu")

    def test_on_a_card(self, activation, precision, card):
        check_products(activation, precision, card)


def test_pytorchs_own_cpu_device_can_be_chosen():
    pytest.importorskip("torch")
    check_products("sigmoid", "double", "torch")


@pytest.mark.parametrize(
    "misuse",
    [np.sqrt, np.asarray, lambda H: H @ np.eye(2), lambda H: H * H.cpu(), lambda H: H @ H.float()],
)
def test_the_card_refuses_numpy_and_mixed_devices_or_precisions(misuse, card):
    with pytest.raises((TypeError, RuntimeError)):
        misuse(backend.Backend(card).zeros(2, 2))


@pytest.mark.parametrize(("device", "cause"), [("gpu", "cpu, cuda or cuda:N"), ("cuda:99", "PyTorch")])
def test_a_device_that_is_not_there_is_named(device, cause):
    with pytest.raises(InputError, match=cause):
        backend.Backend(device)
