"""Standard output and standard error, whose reader may leave early."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer


@contextmanager
def results() -> Iterator[None]:
    """Write to standard output in this block. A reader that has had enough, such as `head`, is no error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A file or a pipe gets UTF-8 whatever the locale, as --out does.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        discard(sys.stdout.fileno())
        raise typer.Exit from None


def discard(descriptor: int) -> None:
    """Python flushes its streams on exit, and would meet the closed pipe again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
