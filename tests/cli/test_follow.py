import json
import re
import signal
import sys
from pathlib import Path

import pytest

from commands import Workbench
from fedelm_cli.terminal import watching
from fedelm_cli.updates import show_updates
from federations import blobs
from manual import ROOT, blocks, commands
from streams import LINEAR, NO_CUES, Followed, append, line

FLAGS = ["--target=y", "--follow"]
QUICK = ["--layer=linear", "--loss=squared", "--C=1", "--no-calibrate"]
PAGE = "docs/streaming.md"


def north_and_south(folder):
    (folder / "north").mkdir()
    append(folder / "north" / "1.csv", blobs(50))
    append(folder / "south.csv", blobs(50, seed=1))


def test_the_manuals_command_prints_each_update_on_ray_and_stops_cleanly(tmp_path):
    ((_, *example),) = commands(blocks(PAGE, "sh")[0])
    with Workbench(tmp_path) as bench:
        north_and_south(tmp_path)
        run = bench.fedelm(*example, *QUICK, **NO_CUES)
        run.prints("Wrote model.parquet")
        append(tmp_path / "north" / "2.csv", blobs(20, seed=2))
        append(tmp_path / "south.csv", blobs(10, seed=3))
        assert "on 30 new rows. Now 130 training rows" in run.prints(
            "Update 1: the previous model had accuracy"
        )
        run.process.send_signal(signal.SIGTERM)
        assert run.status == 128 + signal.SIGTERM
        run.leaves_nothing()
    assert "30 new rows of update 1" in (tmp_path / "live.html").read_text()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A bad row, then a shift in level that is held back, and then one more site, which bears it out."""
    sites = Followed(tmp_path_factory.mktemp("stream"), [line(60), line(40, 1, level=9)], **LINEAR)
    sites.seat(0)
    first = sites.update()
    with sites.file(0).open("a") as file:
        file.write("1,2\n")
    sound, held = sites.update(line(20, 2)), sites.update(line(60, 3, level=9))
    sites.seat(0, 1)
    return [first, sound, held, sites.update()]


def show(models, report=None, as_json=False):
    with watching() as terminal:
        show_updates((model for model in models), terminal, Path("model.parquet"), report, as_json)


def test_a_monitor_gets_one_line_for_each_update_with_the_keys_of_the_manual(models, capsys):
    show(models, as_json=True)
    records = list(map(json.loads, capsys.readouterr().out.splitlines()))
    expected = {
        "update": [0, 1, 2, 3],
        "published_update": [0, 1, 1, 3],
        "rows": [60, 80, 80, 180],
        "stream_rows": [60, 80, 140, 180],
        "set_aside_rows": [None, 1, 1, 1],
        "drifted": [[], [], ["y"], ["y"]],
        "sites_joined": [[], [], [], ["s1"]],
    }
    assert {key: [record[key] for record in records] for key in expected} == expected
    assert [bool(record["held_back"]) for record in records] == [False, False, True, False]
    section = (ROOT / PAGE).read_text().partition("## Watching")[2].partition("\n## ")[0]
    named = re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*", section, re.MULTILINE)))
    assert len(named) == 14 and set(named) <= set(records[-1])


def test_the_lines_and_the_report_tell_what_happened(models, folder, capsys):
    show(models[2:], folder / "live.html")
    held, published = capsys.readouterr().out.splitlines()
    assert "Held back: the model of update 1 stays. 1 row set aside" in held
    assert "bear the newer model out" in published and "Joined: s1" in published
    report = (folder / "live.html").read_text()
    for text in ("Held back: its error", "Drift in y", "Drift warning", "Joined: s1", "1 row set aside"):
        assert text in report


@pytest.mark.skipif(sys.platform != "linux", reason="It needs /dev/full.")
def test_a_log_on_a_full_disk_does_not_stop_the_updates(models, folder, monkeypatch):
    with (
        pytest.raises(OSError, match="No space"),
        Path("/dev/full").open("w") as full,
        monkeypatch.context() as patch,
    ):
        patch.setattr(sys, "stdout", full)
        patch.setattr(sys, "stderr", full)
        show(models[2:], folder / "live.html")
    assert "new rows of update 3" in (folder / "live.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["coordinate", "data", "--target=y", "--every=5"], "add --follow"),
        (["coordinate", "data", *FLAGS, "--resume", "--refit"], "one of them"),
        (["coordinate", "data", *FLAGS, "--state=data/state"], "data folder"),
        (["serve-site", "data", "--follow", "--state=data/s", "--address=127.0.0.1:9"], "data folder"),
    ],
)
def test_mistakes_are_refused_before_anything_starts(fedelm, folder, arguments, message):
    (folder / "data").mkdir()
    assert fedelm(*arguments).refused(message)
    assert [path.name for path in folder.rglob("*")] == ["data"]
