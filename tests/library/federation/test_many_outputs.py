"""What keeps a run of many classes small. The thresholds are lowered, so that the tables can be too."""

import numpy as np
import pytest

from fedelm.federation.coordinator import problems
from fedelm.forest import grower
from fedelm.optim import consensus, newton, rounds
from federations import blobs, curves, dealt, train


def sent(model, request):
    return dict(model.summary.bytes_by_request)[request]


@pytest.mark.parametrize("loss", ["squared", "l21"])
def test_coarse_rounds_send_less_and_certify_the_same_optimum(loss, monkeypatch):
    def trained():
        return train(dealt(curves(), 3, by="y"), ["y", "z"], loss=loss, neurons=150)

    exact = trained()
    monkeypatch.setattr(consensus, "MOST_WEIGHTS", 0)
    coarse = trained()
    assert coarse.summary.converged and coarse.summary.gaps[0] == 1
    assert coarse.summary.objective == pytest.approx(exact.summary.objective, rel=1e-4)
    each, before = (sent(model, "Step") / len(model.summary.gaps) for model in (coarse, exact))
    assert each < (0.8 if loss == "squared" else 1) * before


def test_a_solve_that_is_cut_short_ends_with_an_exact_round(monkeypatch):
    monkeypatch.setattr(consensus, "MOST_WEIGHTS", 0)
    assert train(dealt(curves(), 3), ["y", "z"], max_rounds=6).summary.gap < 1


def test_coarse_estimates_have_the_scores_of_exact_ones(monkeypatch):
    def scores():
        model = train(dealt(blobs(), 3, by="y"), layer="auto", loss="squared", neurons=40)
        return [each.score for each in model.summary.candidates]

    exact = scores()
    monkeypatch.setattr(consensus, "MANY_WEIGHTS", 0)
    assert exact != scores() == pytest.approx(exact, rel=1e-4)


@pytest.mark.parametrize("largest_block", [rounds.LARGEST_BLOCK, 0])
def test_a_softmax_that_asks_for_its_ties_late_has_a_true_gap(largest_block, monkeypatch):
    def trained(tol):
        return train(dealt(blobs(classes=12), 2), loss="logistic", neurons=8, tol=tol)

    monkeypatch.setattr(rounds, "LARGEST_BLOCK", largest_block)
    best, eager = trained(1e-9), trained(1e-4)
    monkeypatch.setattr(newton, "SHORT", 0)
    late = trained(1e-4)
    assert late.summary.converged
    assert 1 - best.summary.objective / late.summary.objective <= late.summary.gap <= 1e-4
    assert sent(late, "Linearise") < 0.6 * sent(eager, "Linearise")


def test_a_forest_of_many_classes_keeps_to_its_bytes(monkeypatch):
    monkeypatch.setattr(problems, "MANY_OUTPUTS", 12)
    monkeypatch.setattr(grower, "MOST_BYTES", 400_000)
    table = blobs(800, classes=12)
    model = train(dealt(table, 2), layer="auto", loss="squared", neurons=30)
    assert 200_000 < sent(model, "GrowTrees") < 350_000
    assert np.mean(model.predict(table) == table["y"].to_numpy()) > 0.6
