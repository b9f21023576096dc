"""Users' text stays text."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedelm_cli.text import figure, size
from fedelm_cli.writers import write_csv
from federations import blobs

TARGET = "=SUM(1,2)"
LABELS = ["[bold red]a[/nothing]", "\x1b[2Jb:smile:", "@c\u202e"]


@pytest.fixture
def odd():
    table = blobs()
    labels = pa.array(LABELS).take(table["y"])
    table = table.drop_columns("y").rename_columns(["[/x0]", "x\x9b1", "x2", "x3"])
    pq.write_table(table.append_column(TARGET, labels), "[b].parquet")
    return "[b].parquet"


def as_csv(cells, file):
    batch = pa.record_batch({"text": cells})
    write_csv(batch.schema, iter([batch]), file)
    return file.getvalue().removeprefix("text\n")


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_the_terminal(coordinate, fedelm, odd, monkeypatch, terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setenv("COLUMNS", "200")
    training = coordinate(odd, "--target", TARGET, "--holdout", 0.2, "--ignore", "[/x0]")
    for shown in training.err, fedelm("inspect", "model.parquet").out:
        assert all(text in shown for text in [LABELS[0], "\\x1b[2Jb:smile:", "@c\\u202e", "[/x0]"])
        assert not any(text in shown for text in ["\x1b[2J", "\x9b", "\u202e"])


def test_json_and_parquet_hold_the_text_itself(coordinate, fedelm, odd):
    printed = coordinate(odd, "--target", TARGET, "--json").out
    assert printed.isascii()
    assert set(json.loads(printed)["classes"]) == set(LABELS)
    fedelm("predict", "model.parquet", odd, "--out", "out.parquet")
    assert set(pq.read_table("out.parquet")[TARGET].to_pylist()) == set(LABELS)
    assert "'@c\u202e" in fedelm("predict", "model.parquet", odd).columns[f"'{TARGET}"]


@pytest.mark.parametrize("cell", ["=1+1", "+cmd|' /C calc'!A0", "-2+3", "@SUM(A1)", " =A1", "\t=A1"])
def test_a_formula_is_marked_as_text(cell):
    assert as_csv([cell], io.StringIO()) == f"'{cell}\n"


@pytest.mark.parametrize("cell", ["-1", "+1", "-2.5e-3", "-", "+", "a=b", "<=50K"])
def test_other_cells_are_untouched(cell):
    assert as_csv([cell], io.StringIO()) == f"{cell}\n"


def test_a_carriage_return_starts_no_row():
    assert as_csv(["a\r=1"], io.StringIO(newline="")) == '"a\n=1"\n'


def test_csv_on_a_terminal_has_no_control_characters():
    class Screen(io.StringIO):
        def isatty(self):
            return True

    assert as_csv(["\x1b[2J"], Screen()) == "\\x1b[2J\n"


def test_figures():
    assert list(map(figure, [None, 0.123456, 123456.7, 2e-9])) == ["n/a", "0.1235", "123,457", "2e-09"]
    assert list(map(size, [12, 999_700, 2.5e9])) == ["12 bytes", "1 MB", "2.5 GB"]
