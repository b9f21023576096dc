"""A run sees the same rows to its end, and leaves no copy of them."""

import os
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow.csv
import pytest

import fedelm_sites
from fedelm.errors import InputError
from fedelm.events import Agreed
from fedelm.federation.site.snapshot import open_snapshot
from fedelm.federation.site.spool import Replay
from fedelm.tables.options import FileOptions
from streams import append, line


@pytest.mark.parametrize("harm", ["replaced", "deleted"])
def test_what_happens_to_a_file_during_a_run_changes_nothing(harm, tmp_path):
    append(data := tmp_path / "rows.csv", line(300))
    options = {"target": "y", "layer": "linear", "holdout": 0.3, "engine": "inline"}
    whole = fedelm_sites.train([data], **options)

    def meddle(event):
        if isinstance(event, Agreed):
            data.unlink()
            if harm == "replaced":
                append(data, line(300, seed=1, level=50))

    model = fedelm_sites.train([data], observer=meddle, **options)
    np.testing.assert_array_equal(model.weights, whole.weights)
    assert model.summary.holdout == whole.summary.holdout


def test_a_file_may_grow_before_it_is_read_but_not_be_replaced(tmp_path):
    append(data := tmp_path / "rows.csv", line(30))
    source = open_snapshot(data, FileOptions())
    append(data, line(5))
    assert sum(map(len, source.batches())) == 35
    source = open_snapshot(data, FileOptions())
    pyarrow.csv.write_csv(line(40, seed=1), data)
    for _ in range(2):
        with pytest.raises(InputError, match="replaced while it was read"):
            list(source.batches())


def test_passes_may_stop_early_or_nest():
    replay = Replay(iter(range(4)))
    assert next(iter(replay)) == 0
    assert [(each, sum(replay)) for each in replay] == [(each, 6) for each in range(4)]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has a path to a file with no name.")
def test_a_kill_leaves_no_copy_of_a_zipped_table(tmp_path):
    with zipfile.ZipFile(tmp_path / "rows.zip", "w") as archive:
        archive.writestr("rows.csv", "a,b\n1,2\n")
    (scratch := tmp_path / "scratch").mkdir()
    program = (
        "import os; from fedelm.tables.readers.sources import open_source; source = open_source('rows.zip'); "
        "assert sum(map(len, source.batches())) == 1; os.kill(os.getpid(), 9)"
    )
    ended = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=os.environ | {"TMPDIR": str(scratch)}
    )
    assert ended.returncode == -signal.SIGKILL
    assert all(path.is_dir() or str(path.readlink()).startswith("/proc/") for path in scratch.rglob("*"))
