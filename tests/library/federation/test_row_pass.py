import tracemalloc

import numpy as np
import pytest

from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.training import fit
from fedelm.federation.site.row_pass import Resources
from fedelm.tables.schema import BLOCK_ROWS
from federations import curves, dealt, engine_of, settings


def trained(table, resources, **options):
    engine = engine_of(dealt(table, 2), resources=resources)
    return fit(Federation(engine), *settings(["y", "z"], **options))


@pytest.mark.parametrize("loss", ["squared", "l21"])
def test_single_precision_reaches_the_same_objective(loss):
    reference = trained(curves(), Resources(), loss=loss).summary
    summary = trained(curves(), Resources(), loss=loss, precision="single").summary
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
