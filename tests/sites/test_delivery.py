import re
import threading

import numpy as np
import pytest

import fedelm
from fedelm.errors import ProtocolError
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.training import fit
from fedelm.federation.inline import InlineEngine
from fedelm.federation.protocol.replies import Done
from fedelm.federation.protocol.scoring import Deliver
from fedelm.tables.parsing import parse
from fedelm.tables.readers.sources import open_source
from fedelm_sites.hosting.config import SiteConfig
from fedelm_sites.hosting.host import Host
from federations import blobs, curves, dealt, settings, train
from hosted import OF_TWO, Hosted


def scores(text, label):
    return [float(number) for number in re.search(rf"\n  {label} +(\S+) +(\S+)", text).groups()]


def held_out(table, model):
    draws = np.concatenate([rows.draw for rows in parse(open_source(table), model.schema)])
    return draws < model.summary.options.holdout


def test_the_site_keeps_the_model_of_each_run(tmp_path):
    sites = Hosted(tmp_path, dealt(blobs(), 2), models=tmp_path / "models")
    models = [sites.train(), sites.train(seed=1)]
    for path, model in zip(sorted((tmp_path / "models").glob("*.parquet")), models, strict=True):
        np.testing.assert_array_equal(fedelm.load(path).weights, model.weights)
    assert "held back no rows" in sites.heard[0].text


def test_the_scores_are_those_of_two_models_on_the_same_held_out_rows(tmp_path):
    tables = dealt(curves(400).drop_columns("z"), 2, by="y")
    sites = Hosted(tmp_path, tables)
    shared = sites.train(holdout=0.3)
    held = held_out(tables[0], shared)
    test, alone = tables[0].filter(held), train([tables[0].filter(~held)], neurons=20, tol=1e-8)
    expected = [
        np.sqrt(np.mean((model.predict(test) - test["y"].to_numpy()) ** 2)) for model in (alone, shared)
    ]
    assert f"site's {held.sum()} held-out rows" in sites.heard[0].text
    assert scores(sites.heard[0].text, "RMSE") == pytest.approx(expected, rel=5e-3)
    assert b"held-out" not in sites.tap.traffic


def test_a_site_with_one_class_is_told_why_training_alone_looks_perfect(tmp_path):
    sites = Hosted(tmp_path, dealt(blobs(), 4, by="y"))
    sites.train(holdout=0.3)
    assert scores(sites.heard[0].text, "accuracy")[0] == 1
    assert "hold one class" in sites.heard[0].text


def test_a_site_with_no_held_out_row_is_told_so(tmp_path):
    table = blobs(200)
    held = held_out(table, train([table], holdout=0.3))
    sites = Hosted(tmp_path, [table.filter(~held), table.filter(held)])
    sites.train(holdout=0.3)
    assert "Too few of this site's people fell in the holdout" in sites.heard[0].text
    assert "too few training rows" in sites.heard[1].text


def test_the_coordinator_does_not_wait_for_the_scores(tmp_path):
    other, trained, heard = Hosted(tmp_path, dealt(blobs(), 2)).hosts[1], threading.Event(), []
    config = SiteConfig(name="s0", data=tmp_path / "s0.csv", served=True, defaults=OF_TWO)
    host = Host(config, lambda event: "Read " in event.text or heard.append(trained.wait(30)))
    fit(Federation(InlineEngine([host, other])), *settings(holdout=0.2))
    trained.set()
    host.wait()
    assert heard == [True]


def test_a_model_that_cannot_be_kept_does_not_fail_the_run(tmp_path):
    sites = Hosted(tmp_path, dealt(blobs(), 2), models=tmp_path / "s0.csv" / "models")
    assert sites.train().summary.converged
    assert "The model was not kept" in sites.heard[0].text


def test_a_model_from_no_run_of_the_sites_is_refused(tmp_path):
    sites = Hosted(tmp_path, dealt(blobs(), 2), models=tmp_path / "models")
    with pytest.raises(ProtocolError, match="not the one that this run trained"):
        sites.federation().ask(Deliver(train([blobs()])), Done)
    assert not (tmp_path / "models").exists()
