"""Running the command in this process, in a folder of small files."""

import csv
import io
import json
from dataclasses import dataclass

import pyarrow.csv
import pytest

from fedelm_cli.main import main
from federations import blobs, curves, dealt, train

QUICK = ["--engine=inline", "--layer=random", "--loss=squared", "--no-calibrate"]
QUICK += ["--neurons=30", "--scale=1", "--C=1", "--lambda1=0.3"]


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def columns(self):
        assert self.status == 0, self.err
        header, *rows = csv.reader(io.StringIO(self.out, newline=""))
        return {name: [row[position] for row in rows] for position, name in enumerate(header)}

    def refused(self, *words):
        """Whether this is a short message about bad input that holds all the words."""
        message = self.err[self.err.find("Error: ") :]
        assert (self.status, self.out) == (2, "")
        assert 1 <= len(message.splitlines()) <= 2
        return all(word in message for word in words)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in "FORCE_COLOR", "TTY_COMPATIBLE":
        monkeypatch.delenv(variable, raising=False)
    return tmp_path


@pytest.fixture
def fedelm(capsys):
    def run(*arguments):
        status = main(list(map(str, arguments)))
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture
def coordinate(fedelm):
    """Train quickly. Later flags win, so a test can override these."""
    return lambda *arguments: fedelm("coordinate", *QUICK, *arguments)


@pytest.fixture
def write():
    def written(name, table):
        pyarrow.csv.write_csv(table, name)
        return name

    return written


@pytest.fixture
def sites(write):
    """a.csv and b.csv, with three classes in y."""
    return [write(name, table) for name, table in zip(["a.csv", "b.csv"], dealt(blobs(), 2), strict=True)]


@pytest.fixture(scope="session")
def trained():
    return {"classifier": train([blobs()]), "regressor": train([curves()], ["y", "z"])}


@pytest.fixture
def classifier(trained, write):
    """Saved as model.parquet, beside new rows in new.csv."""
    write("new.csv", blobs(50, seed=1))
    trained["classifier"].save("model.parquet")
    return trained["classifier"]


@pytest.fixture
def regressor(trained, write):
    """Saved as model.parquet, beside new rows in new.csv."""
    write("new.csv", curves(50, seed=1))
    trained["regressor"].save("model.parquet")
    return trained["regressor"]
