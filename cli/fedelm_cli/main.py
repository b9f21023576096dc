"""The entry point: which commands there are, and how a command ends."""

import logging
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from types import FrameType
from typing import Annotated

import typer

from fedelm.errors import FedelmError, InputError
from fedelm.tables.locations import without_passwords
from fedelm_cli.commands import COMMANDS
from fedelm_cli.flags import SectionedCommand
from fedelm_cli.text import printable_lines

FAILED, BAD_INPUT = 1, 2
SIGNALLED = 128
"""A shell reports a command that a signal ended as this plus the signal's number."""


class _Terminated(KeyboardInterrupt):
    """SIGTERM. It unwinds as Ctrl-C does, so that the same clean-up runs."""


class _WithoutPandas:
    """An import hook. No command uses pandas, but Arrow and DuckDB load it if they can, which is slow."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("No module named 'pandas'", name=name)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if arguments is None:  # The process is the command's own.
        sys.meta_path.insert(0, _WithoutPandas())
    previous = signal.signal(signal.SIGTERM, _terminate)
    # A site's log may quote its cells. It shows only where `fedelm_sites` hands it to the observer.
    site_log = logging.getLogger("fedelm.site")
    site_log.handlers, site_log.propagate = [logging.NullHandler()], False
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    fail = partial(_fail, arguments)
    _hide_passwords()
    try:
        group = typer.main.get_command(application())
        with group.make_context("fedelm", arguments[:] or ["--help"]) as context:
            group.invoke(context)
    except typer.Exit as ending:
        return ending.exit_code
    except typer.TyperException as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "fedelm")
        return fail(BAD_INPUT, without_passwords(error.format_message()), f"See `{command} --help`.")
    except FedelmError as error:
        return fail(BAD_INPUT if isinstance(error, InputError) else FAILED, error.message, error.detail)
    except MemoryError:
        return fail(FAILED, "Out of memory. Lower --neurons, or run fewer sites on this host.")
    except OSError as error:
        return fail(FAILED, str(error))
    except KeyboardInterrupt as interrupt:
        print("Stopped.", file=sys.stderr)
        return SIGNALLED + (signal.SIGTERM if isinstance(interrupt, _Terminated) else signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def application() -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_fedelm)
    for name, command in COMMANDS.items():
        app.command(name, cls=SectionedCommand, help=command.help)(command.callback(name))
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"fedelm {version('fedelm')}")
        raise typer.Exit


def _fedelm(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train one compact model across sites that may not pool their rows. Start with `fedelm demo`."""


def _hide_passwords() -> None:
    """Take any out of the system's list of processes. Without the extra, the command is about to fail."""
    if (hidden := list(map(without_passwords, sys.argv))) != sys.argv:
        with suppress(ImportError):
            from setproctitle import setproctitle

            setproctitle(" ".join(hidden))


def _terminate(number: int, frame: FrameType | None) -> None:
    raise _Terminated


def _fail(arguments: list[str], status: int, message: str, detail: str = "") -> int:
    """Under `mpirun`, one rank speaks for all, also when the arguments themselves could not be parsed."""
    from fedelm_sites.engines import handed_over

    mpi = "--engine=mpi" in arguments or ("--engine", "mpi") in pairwise(arguments)
    if not handed_over("mpi" if mpi else None, message):
        print(printable_lines(f"Error: {message.strip()}\n{detail}".strip()), file=sys.stderr)
    return status
