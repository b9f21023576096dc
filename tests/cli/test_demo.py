import re
import shlex
import subprocess
import sys
from pathlib import Path


def test_the_federation_matches_pooling_and_the_advice_works(fedelm, monkeypatch):
    Path("fedelm-demo").mkdir()
    Path("fedelm-demo/test.csv").write_text("mine")
    run = subprocess.run(
        [sys.executable, "-m", "fedelm_cli", "demo"], capture_output=True, text=True, check=False
    )
    assert run.returncode == 0, run.stderr
    assert "Warning" not in run.stderr
    assert [path.read_text() for path in Path("fedelm-demo").iterdir()] == ["mine"]

    *alone, federated, pooled = map(float, re.findall(r"([\d.]+)%$", run.stdout, re.MULTILINE))
    assert len(alone) == 4
    assert max(alone) < 40
    assert federated > 96
    assert abs(federated - pooled) < 0.5

    (_, folder), *advice = map(shlex.split, run.stdout.partition("Try next:\n")[2].splitlines())
    monkeypatch.chdir(folder)
    results = {line[1]: fedelm(*line[1:]) for line in advice if line[1] != "coordinate"}
    assert [result.status for result in results.values()] == [0, 0, 0]
    assert f"{federated}%" in results["evaluate"].out


def test_a_folder_in_use_is_refused(fedelm, sites):
    assert fedelm("demo", "--out", ".").refused("empty folder")
