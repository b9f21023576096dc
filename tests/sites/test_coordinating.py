"""`train` and `evaluate`, apart from any one engine."""

import subprocess
import sys

import numpy as np
import pytest

import fedelm
import fedelm_sites
from commands import OPTIONS, SECRET, SOUND, Workbench, until
from fedelm import FitWarning, InputError, RunError
from fedelm.errors import SiteLostError
from fedelm.events import Round, RowsRead
from fedelm_sites.engines.inline import InlineConnection


@pytest.fixture
def bench(tmp_path):
    with Workbench(tmp_path, sites=3) as bench:
        yield bench


@pytest.fixture
def train(bench):
    def call(data=bench.files, **options):
        sound = OPTIONS | {"engine": "inline", "ignore": "note", "out": bench.folder / "model.parquet"}
        return fedelm_sites.train(data, **sound | options)

    return call


def left(bench):
    return sorted(path.name for path in bench.folder.glob("*model*") if path.suffix != ".own")


def raising(error):
    def observer(event):
        if isinstance(event, Round):
            raise error

    return observer


def test_the_model_is_saved_and_no_checkpoint_stays(bench, train):
    model = train()
    assert left(bench) == ["model.parquet"]
    assert np.array_equal(fedelm.load(bench.folder / "model.parquet").weights, model.weights)
    assert fedelm_sites.evaluate(bench.folder / "model.parquet", bench.files[0]).rows == 200


def test_sites_get_distinct_names(bench, train):
    moved = [file.rename(file.with_name("data.csv")) for file in bench.files[:2]]
    assert train([*moved, bench.files[2].parent]).summary.site_names == ("a/data", "b/data", "c")


def test_no_row_counts_twice(bench, train):
    (link := bench.folder / "link.csv").symlink_to(bench.files[0])
    (twin := bench.folder / "twin.csv").hardlink_to(bench.files[0])
    for again in bench.files[0], link, twin, bench.files[0].parent:
        for sites in [*bench.files, again], [again, *bench.files]:
            with pytest.raises(InputError, match="same rows twice"):
                train(sites)


def test_the_model_never_replaces_data(bench, train):
    before = bench.files[1].read_bytes()
    for data, out, words in [
        (bench.files, bench.files[1], "is an input"),
        (bench.folder / "a", bench.folder / "a" / "m.parquet", "data folder"),
        (bench.files[0], bench.files[1], "holds a table"),
    ]:
        with pytest.raises(InputError, match=words):
            train(data, out=out)
        with pytest.raises(InputError, match=words):
            next(fedelm_sites.follow(data, target="y", out=out, engine="inline"))
    assert bench.files[1].read_bytes() == before


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"data": []}, "one data file for each site"),
        ({"data": "absent.csv"}, "no file or folder 'absent.csv'"),
        ({"data": [1.5]}, "is not a table"),
        ({"out": "absent/model.parquet"}, "does not exist"),
        ({"out": None, "resume": True}, "out"),
        ({"resume": True}, "no checkpoint"),
        ({"sites": 2}, "add address"),
        ({"engine": "ray", "address": "localhost:6400"}, "leave out the files"),
        ({"data": [], "engine": "ray", "address": "localhost:6400"}, "sites=N"),
        ({"data": [], "engine": "ray", "address": "localhost:6400", "sites": 2, "sheet": "A"}, "serve-site"),
        ({"device": "abacus"}, "device"),
        ({"target": "absent"}, "absent"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(bench, train, options, words):
    with pytest.raises(InputError, match=words):
        train(**options)
    assert not left(bench)


def test_bad_input_found_late_keeps_the_checkpoint(bench, train):
    with pytest.raises(InputError):
        train(observer=raising(InputError("Late.")))
    assert left(bench) == ["model.parquet.checkpoint"]


def test_an_interrupted_runs_checkpoint_survives_mistakes_until_it_is_resumed(bench, train):
    with pytest.raises(KeyboardInterrupt):
        train(observer=raising(KeyboardInterrupt))
    for mistake, words in [
        ({"resume": True, "neurons": 41}, "another neurons"),
        ({"resume": True, "data": bench.files[:2]}, "began with a, b, c"),
        ({"target": "absent"}, "absent"),
    ]:
        with pytest.raises(InputError, match=words):
            train(**mistake)
        assert left(bench) == ["model.parquet.checkpoint"]
    assert train(resume=True).summary.converged
    assert left(bench) == ["model.parquet"]


def test_a_site_that_is_always_lost_does_not_hold_the_run_for_ever(bench, train, monkeypatch):
    monkeypatch.setattr(InlineConnection, "rejoin", lambda *_: True)
    with pytest.raises(RunError, match=r"Site b is gone\. The run has stopped.*resume=True"):
        train(observer=raising(SiteLostError("Site b is gone.")))
    assert left(bench) == ["model.parquet.checkpoint"]


def test_warnings_reach_a_caller_without_an_observer(train):
    with pytest.warns(FitWarning, match="max_rounds"):
        train(max_rounds=2)


def test_a_local_sites_detail_comes_with_the_error(train):
    with pytest.raises(InputError) as caught:
        train(ignore=())
    assert SECRET in caught.value.detail and SECRET not in str(caught.value)


def test_the_observer_hears_of_the_rows_read(train):
    counts = []

    def observer(event):
        if isinstance(event, RowsRead):
            counts.append(event.rows)
        if isinstance(event, Round):
            until(lambda: 600 in counts)

    train(observer=observer)
    assert max(counts) == 600  # Each pass counts from zero again, so the last report may be lower.


def test_another_librarys_error_is_named_without_its_text(bench):
    bench.cues.give("b", "crash")
    message = bench.fedelm("coordinate", *bench.files, *SOUND, "--engine=inline").error(1).splitlines()[0]
    assert message.startswith("Site b") and "KeyError" in message and SECRET not in message
    assert left(bench) == ["model.parquet.checkpoint"]


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, fedelm_sites.deployment; assert not {'numpy', 'pyarrow', 'ray'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
