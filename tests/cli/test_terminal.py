import pytest

from fedelm.events import Notice, Round, RowsRead, Stage, Tried
from fedelm_cli.terminal import watching


@pytest.mark.parametrize(
    ("events", "line"),
    [
        ([RowsRead(12345)], "12,345 rows read"),
        ([RowsRead(10), Round(7, 0.00123)], "round 7, gap 1.2e-03"),
        ([Tried(None), Tried(None), RowsRead(10)], "2 settings tried"),
    ],
)
def test_a_terminal_shows_how_far_a_stage_is(capsys, monkeypatch, events, line):
    for name, value in {
        "TTY_COMPATIBLE": "1",
        "TTY_INTERACTIVE": "1",
        "TERM": "xterm",
        "COLUMNS": "80",
    }.items():
        monkeypatch.setenv(name, value)
    with watching() as terminal:
        for event in [Stage("Working"), *events]:
            terminal(event)
    out, err = capsys.readouterr()
    assert out == ""
    assert "Working" in err
    assert line in err


def test_a_log_gets_plain_unwrapped_lines(capsys):
    command = "fedelm serve-site " + "long " * 40 + "line"
    with watching() as terminal:
        for event in Stage("Working"), Round(1, 0.5), Notice(command), Notice("Look out.", warning=True):
            terminal(event)
    assert capsys.readouterr().err == f"Working\n{command}\nWarning: Look out.\n"
