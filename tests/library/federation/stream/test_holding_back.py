import numpy as np
import pyarrow as pa
import pytest

from fedelm.federation.coordinator import history
from federations import blobs
from streams import LINEAR, Followed, line


def noisy(seed):
    """No single value is wild, but all are wrong."""
    return line(60, seed).set_column(2, "y", pa.array(np.random.default_rng(seed).normal(12, 4, 60)))


def test_a_worse_model_is_held_back_until_the_wrong_rows_are_forgotten(tmp_path):
    sites = Followed(tmp_path, [line(100), line(100, 1)], rules="version = 2", forget=0.3, **LINEAR)
    good, unseen = sites.update(), line(200, 9)
    kept = sites.update(noisy(2), noisy(3))
    assert np.array_equal(kept.weights, good.weights) and kept.summary.rows == good.summary.rows
    entry = kept.summary.history[-1]
    assert (entry.number, entry.published, entry.rows) == (1, 0, 320) and "earlier rows" in entry.held_back
    assert "Update 1 is held back" in sites.heard.text
    sites.restart()
    for seed in range(10, 26, 2):
        model = sites.update(line(60, seed), line(60, seed + 1))
        assert np.mean((model.predict(unseen) - unseen["y"]) ** 2) < 0.45**2
    held = [entry.held_back for entry in model.summary.history]
    assert "neither had seen" in held[2] and held[-1] is None and model.summary.rows.training == 1280


def test_a_change_that_later_rows_bear_out_is_published(tmp_path):
    sites = Followed(tmp_path, [line(100)], forget=0.1, **LINEAR)
    sites.update()
    models = [sites.update(line(rows, rows, level=8)) for rows in (50, 10, 25)]
    assert [model.summary.history[-1].published for model in models] == [0, 0, 3]
    assert models[-1].predict(line(200, 9)).mean() == pytest.approx(8, abs=0.3)


def test_rows_that_no_model_fits_bear_nothing_out(tmp_path):
    sites = Followed(tmp_path, [line(100)], **LINEAR)
    good, scattered = sites.update(), pa.array(3.0 + np.resize([30, -30], 60))
    sites.update(noisy(2))
    kept = sites.update(line(60, 3).set_column(2, "y", scattered))
    assert (
        np.array_equal(kept.weights, good.weights) and "both did badly" in kept.summary.history[-1].held_back
    )


def test_the_last_good_classifier_is_kept_although_it_lacks_a_late_class(tmp_path):
    def relabelled(seed):
        table = blobs(200, 2, seed)
        return table.set_column(4, "y", pa.array(2 - table["y"].to_numpy() * 2))

    first = [blobs(100, 2, seed) for seed in (0, 1)]
    sites = Followed(tmp_path, first, rules="version = 2", holdout=0.2, tol=0.01, neurons=8)
    good, kept = sites.update(), sites.update(relabelled(2), relabelled(3))
    assert kept.summary.history[-1].held_back and kept.schema == good.schema
    assert kept.summary.holdout.unknown_class_rows > 0
    assert sites.update(relabelled(4), relabelled(5)).schema.classes == ("0", "1", "2")


def test_sound_rows_are_never_held_back_and_the_history_has_an_end(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "KEPT_UPDATES", 3)
    sites = Followed(tmp_path, [line(8)], **LINEAR)
    models = [sites.update(), *(sites.update(line(rows, rows)) for rows in (1, 2, 300, 3, 40))]
    assert not any(model.summary.history[-1].held_back for model in models)
    assert [entry.number for entry in models[-1].summary.history] == [3, 4, 5]
    assert models[-1].summary.history[-1].score == models[-1].summary.update.previous.rmse


def test_under_an_older_policy_nothing_more_is_sent_and_each_update_says_that_it_is_unchecked(tmp_path):
    sites = Followed(tmp_path, [line(30), line(30, 1)], rules="", **LINEAR)
    sites.update()
    summary = sites.update(noisy(2), noisy(3)).summary
    assert any("`allow_monitoring`" in text and "unchecked" in text for text in summary.warnings)
    assert "Compare" not in dict(summary.bytes_by_request) and "Poll.troubles" not in summary.revealed
    assert summary.history[-1].set_aside is None
