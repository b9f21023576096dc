"""The curious coordinator scores models of several classes, and of a time to an event."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import accuracy_score, roc_auc_score

import fedelm_sites
from curious import Curious, effects, singled_out
from fedelm.errors import InputError
from fedelm.federation.protocol.scoring import CountScores
from fedelm.federation.protocol.survival import CountPairs, CountTimes
from federations import blobs, dealt, table_of, train


@pytest.fixture
def curious(monkeypatch):
    return Curious(monkeypatch)


def evaluated(curious, model, table, **options):
    curious.heard.clear()
    return fedelm_sites.evaluate(model, dealt(table, 3), observer=print, **options), list(curious.heard)


def graded(x, classes, noise=0.0):
    """The classes lie in order along one input, so a class's best scores are nearly those who get it."""
    y = np.clip(x + noise * np.random.default_rng(0).normal(size=len(x)), 0, classes - 0.5).astype(int)
    return table_of(np.asarray(x, float)[:, None], y=y)


@pytest.mark.parametrize("sizes", [(12, 3, 13, 3), (13, 4, 4, 4), (7, 11, 8)], ids=["two", "three", "none"])
def test_no_outcome_shows_however_rarely_some_classes_are_predicted(curious, sizes):
    classes = len(sizes)
    model = train([graded(np.linspace(0, classes, 400), classes, 0.4)], layer="linear")
    table = graded(
        np.concatenate([k + np.linspace(0.25, 0.75, n) for k, n in enumerate(sizes)]), classes, 0.4
    )
    predicted = model.predict(table)
    assert tuple(np.bincount(predicted)) == sizes
    got, heard = evaluated(curious, model, table)
    moves = effects([request for request, _ in heard], table, classes)
    assert moves.shape[2] > 10 and singled_out(moves) == set()
    assert got.accuracy == pytest.approx(accuracy_score(table["y"], predicted), abs=4.01 / len(table))
    assert got.curves[0].roc and got.curves[0].decision


def test_many_classes_keep_their_scores_in_few_bytes(curious):
    """Many of the classes are predicted for under five people."""
    model, table = train([blobs(3000, 90)], task="classification"), blobs(540, 90, seed=1)
    got, _ = evaluated(curious, model, table)
    y, risks = table["y"].to_numpy(), model.predict_proba(table)
    assert got.accuracy == pytest.approx(accuracy_score(y, model.predict(table)))
    for k, own in enumerate(got.by_class):
        expected = pytest.approx(roc_auc_score(y == k, risks[:, k]), abs=0.001) if sum(y == k) >= 5 else None
        assert own.auc == expected
    assert sum(size for _, size in got.bytes_by_request) < 3e6


def test_no_rank_or_loss_points_to_the_one_person_who_is_ill(curious):
    model, x, totals = (
        train([graded(np.linspace(0, 2, 99), 2, 0.4)], layer="linear"),
        np.linspace(0, 2, 40),
        [],
    )
    for ill in 0, 1:
        _, heard = evaluated(curious, model, table_of(x[:, None], y=1 * (np.arange(40) == ill)))
        totals.append([part.round(9).tolist() for _, sums in heard for part in sums.values()])
    assert totals[0] == totals[1]


def test_no_bin_of_one_person_shows_a_weight(curious):
    table = blobs(60, 2).append_column("w", pa.array(np.append(1234.567, np.ones(59))))
    _, heard = evaluated(curious, train([table], layer="linear", weight="w"), table)
    assert not any(np.isclose(part, 1234.567).any() for _, sums in heard for part in sums.values())


def followed(rows, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    death, end = random.exponential(30 * np.exp(-x)), random.uniform(1, 90, rows)
    return table_of(x[:, None], days=np.minimum(death, end), y=1 * (death < end))


@pytest.fixture(scope="module")
def cox():
    return train([followed(600, 0)], layer="linear", duration="days")


def with_days(table, rows, days):
    values = table["days"].to_numpy().copy()
    values[rows] = days
    return table.set_column(1, "days", pa.array(values))


def test_two_close_horizons_do_not_tell_who_had_the_event_between_them(curious, cox):
    """In another world, the two people with the latest events before day 21 have changed places."""
    table = followed(120, 1)
    days, died = table["days"].to_numpy(), table["y"].to_numpy() > 0
    pair = np.argsort(np.where(died & (days < 21), days, 0))[-2:]
    worlds = []
    for times in (20.3, 20.5), (20.5, 20.3):
        results = [evaluated(curious, cox, with_days(table, pair, times), horizon=t) for t in (20.4, 20.6)]
        assert [got.horizon for got, _ in results] == [20.4, 20.6] and all(got.brier for got, _ in results)
        timeless = [sums for _, heard in results for each, sums in heard if not isinstance(each, CountPairs)]
        worlds.append(np.concatenate([part.ravel() for sums in timeless for part in sums.values()]))
    np.testing.assert_allclose(*worlds, atol=1e-9)


def test_the_narrow_bins_of_scores_hold_nothing_of_anybodys_follow_up(curious, cox):
    table = followed(60, 1)
    first, second = (
        next(sums for each, sums in evaluated(curious, cox, rows)[1] if isinstance(each, CountScores))
        for rows in (table, with_days(table, np.arange(60), table["days"].to_numpy()[::-1]))
    )
    assert all(np.array_equal(first[name], second[name]) for name in ("rows", "people"))


def test_no_band_of_time_holds_a_few_people(curious, cox):
    """The study closes on day 50, but two people were followed for longer."""
    table = followed(300, 1)
    late = np.flatnonzero(table["days"].to_numpy() > 50)
    table = with_days(table, late, [200, 300] + [50] * (len(late) - 2))
    _, heard = evaluated(curious, replace(cox, horizon=20.0), table)
    fedelm_sites.describe(dealt(table, 3), target="y", duration="days", observer=print)
    bands = [sums["rows"] for each, sums in curious.heard if isinstance(each, CountTimes) and each.by_outcome]
    bands += [sums["table"].sum(axis=1) for each, sums in heard if isinstance(each, CountPairs)]
    sizes = np.concatenate(bands)
    assert len(sizes) > 20 and not np.any((sizes > 0) & (sizes < 5))


def test_a_few_events_give_no_score_and_no_curve(curious, cox):
    table = followed(60, 1).set_column(2, "y", pa.array(1 * (np.arange(60) < 2)))
    assert (
        fedelm_sites.describe(dealt(table, 3), target="y", duration="days", observer=print).survival is None
    )
    with pytest.raises(InputError, match="fewer have the event"):
        evaluated(curious, cox, table)


@pytest.mark.parametrize("rows", [40, 240])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_auc_of_one_class_among_several_is_close_or_absent(curious, rows, weighted):
    table, weight = blobs(rows, 8, seed=2), {"weight": "w"} if weighted else {}
    weights = np.exp(np.random.default_rng(0).normal(size=rows) * weighted)
    model = train([blobs(400, 8).append_column("w", [np.ones(400)])], layer="linear", C=1, **weight)
    table = table.append_column("w", [weights if weighted else np.ones(rows)])
    got, y, risks = evaluated(curious, model, table)[0], table["y"].to_numpy(), model.predict_proba(table)
    for k, own in enumerate(got.by_class):
        if sum(y == k) < 5 or (weighted and rows < 200):
            assert own.auc is None
        else:
            expected = roc_auc_score(y == k, risks[:, k], sample_weight=weights)
            assert own.auc == pytest.approx(expected, abs=0.01 if weighted else 0.001)
