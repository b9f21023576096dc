"""What can go wrong. Every message names the cause and the remedy, in a line or two.

A message spells an option as its flag: see `spelling.py`.
"""

import inspect
import traceback
import warnings

from fedelm.spelling import in_keywords


class FedelmError(Exception):
    """The base of all errors that fedelm raises on purpose.

    The message may travel to the coordinator, so it never holds a cell's value.
    `detail` may hold one: it is shown only where the data is.
    """

    table: str | None = None
    """The name of the file at fault, if it is one alone."""
    site: str | None = None
    """At the coordinator, the site that the error came from."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.message, self.detail = message, detail

    def __str__(self) -> str:
        return in_keywords(self.message)


class InputError(FedelmError, ValueError):
    """The options, the data or a stored file are at fault. The commands exit with status 2."""


class PolicyError(InputError):
    """A site's own rules forbid the request."""


class StorageError(InputError):
    """A file cannot be written, as on a full disk. A stream waits for that to pass."""


class RunError(FedelmError):
    """A run failed on sound input. The commands exit with status 1."""


class ProtocolError(RunError):
    """A message was malformed, oversized or out of order."""


class SiteLostError(RunError):
    """A site died, hung, lost its link or restarted. The run can go on, with new keys, once it is back."""


class FitWarning(UserWarning):
    """Training ended with a valid model that may not be the one that was wanted."""


def warn(text: str) -> None:
    """Issue a `FitWarning` that names the caller's own line, however deep in fedelm it arose."""
    level = 1
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("fedelm", "fedelm_sites"):
            break
        level += 1
    warnings.warn(in_keywords(text), FitWarning, stacklevel=level)


def require(condition: object, message: str) -> None:
    """Raise an `InputError` unless the condition holds."""
    if not condition:
        raise InputError(message)
