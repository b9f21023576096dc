import json
import signal

import pytest

from commands import Workbench
from federations import blobs
from streams import NO_CUES, append

FLAGS = ["--target=y", "--neurons=10", "--scale=1", "--C=1", "--lambda1=0.3", "--no-calibrate", "--follow"]


def test_local_files_on_ray_print_each_update_and_stop_cleanly(tmp_path):
    with Workbench(tmp_path) as bench:
        (tmp_path / "north").mkdir()
        append(tmp_path / "north" / "1.csv", blobs(50))
        append(tmp_path / "south.csv", blobs(50, seed=1))
        run = bench.fedelm("coordinate", "north", "south.csv", *FLAGS, "--every=30", **NO_CUES)
        run.prints("Wrote model.parquet")
        append(tmp_path / "north" / "2.csv", blobs(20, seed=2))
        append(tmp_path / "south.csv", blobs(10, seed=3))
        line = run.prints("Update 1: the previous model had accuracy")
        assert "on 30 new rows. Now 130 training rows" in line
        run.process.send_signal(signal.SIGTERM)
        assert run.status == 128 + signal.SIGTERM
        run.leaves_nothing()

        append(tmp_path / "south.csv", blobs(5, seed=4))
        run = bench.fedelm(
            "coordinate", "north", "south.csv", *FLAGS, "--resume", "--engine=inline", "--json", **NO_CUES
        )
        record = json.loads(run.prints("}\n"))
        assert (record["update"], record["rows"], record["previous_on_new_rows"]["rows"]) == (2, 135, 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["coordinate", "data", "--target=y", "--every=5"], "add --follow"),
        (["coordinate", "data", *FLAGS, "--resume", "--refit"], "one of them"),
        (["coordinate", "data", *FLAGS, "--state=data/state"], "data folder"),
        (["serve-site", "data", "--state=state"], "add --follow"),
        (["serve-site", "data", "--follow", "--state=data/s", "--address=127.0.0.1:9"], "data folder"),
    ],
)
def test_mistakes_are_refused_before_anything_starts(fedelm, folder, arguments, message):
    (folder / "data").mkdir()
    assert fedelm(*arguments).refused(message)
    assert [path.name for path in folder.rglob("*")] == ["data"]
