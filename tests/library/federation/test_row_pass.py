import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from fedelm import InputError
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.training import fit
from fedelm.federation.protocol.rounds import Prepare
from fedelm.federation.site.row_pass import Resources, sum_blocks
from fedelm.layers.hidden import HiddenLayer
from fedelm.optim.backend import Backend
from fedelm.optim.folds import Folds
from fedelm.tables.parsing import parse
from fedelm.tables.readers.sources import open_source
from fedelm.tables.schema import BLOCK_ROWS, in_blocks
from federations import curves, dealt, engine_of, settings, train

ACTIVATIONS = {
    "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
    "tanh": np.tanh,
    "relu": lambda z: z * (z > 0),
    "rbf": np.cos,
}


@pytest.fixture(params=["cpu", "torch", "cuda"])
def device(request):
    if request.param != "cpu":
        torch = pytest.importorskip("torch")
        if request.param == "cuda" and not torch.cuda.is_available():
            pytest.skip("no GPU")
    return request.param


def trained(table, resources, **options):
    engine = engine_of(dealt(table, 2), resources=resources)
    return fit(Federation(engine), *settings(["y", "z"], **options))


@pytest.mark.parametrize(("precision", "tolerance"), [("double", 1e-12), ("single", 1e-5)])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_products_are_those_of_the_whole_matrix(activation, precision, tolerance, device):
    random = np.random.default_rng(0)
    table = curves(5000).append_column("w", pa.array(random.random(5000)))
    encoding = train([table], ["y", "z"], weight="w", neurons=2).encoding
    (rows,) = parse(open_source(table), encoding.schema)
    layer = HiddenLayer(random.normal(size=(3, 20)), random.normal(size=20), activation)
    request = Prepare(encoding, layer, True, "squared", (), Folds.CROSS, "nothing", precision)
    products, sums = sum_blocks(request, lambda: in_blocks(rows), 0.0, Resources(threads=2, device=device))

    H = ACTIVATIONS[activation](encoding.features(rows) @ layer.weights + layer.biases)
    np.testing.assert_allclose(layer(encoding.features(rows)), H, atol=1e-14)
    A = np.column_stack([np.ones(5000), H, encoding.targets(rows)])
    for fold in range(5):
        weights = rows.weights * (np.floor(5 * rows.draw) == fold)
        np.testing.assert_allclose(products[fold], (A.T * weights) @ A, atol=1000 * tolerance)
        assert sums.mass[fold] == pytest.approx(weights.sum())


@pytest.mark.parametrize("loss", ["squared", "l21"])
@pytest.mark.parametrize("precision", ["double", "single"])
def test_every_device_and_precision_reaches_the_same_objective(loss, precision, device):
    reference = trained(curves(), Resources(), loss=loss).summary
    summary = trained(curves(), Resources(device=device), loss=loss, precision=precision).summary
    assert summary.converged
    assert summary.objective == pytest.approx(reference.objective, rel=1.2e-4)


@pytest.mark.parametrize(
    ("loss", "resources"),
    [
        ("squared", Resources(threads=3)),
        ("l21", Resources(cache_bytes=0)),
        ("l21", Resources(cache_bytes=120 * BLOCK_ROWS)),
    ],
)
def test_threads_and_the_cache_budget_change_no_bit(loss, resources):
    table, options = curves(5 * BLOCK_ROWS), {"loss": loss, "neurons": 10, "max_rounds": 5}
    np.testing.assert_array_equal(
        trained(table, resources, **options).weights, trained(table, Resources(threads=1), **options).weights
    )


def test_H_is_never_held_whole():
    rows, neurons = 40 * BLOCK_ROWS, 100
    table = curves(rows)
    tracemalloc.start()
    try:
        # The search for units holds a sample of the rows, which here would weigh as much as H.
        trained(table, Resources(threads=1), neurons=neurons, independent_rows=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * rows * neurons / 3


@pytest.mark.parametrize(("device", "cause"), [("gpu", "cpu, cuda or cuda:N"), ("cuda:99", "PyTorch")])
def test_a_device_that_is_not_there_is_named(device, cause):
    with pytest.raises(InputError, match=cause):
        Backend(device)
