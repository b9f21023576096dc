"""Telling a lost site from a slow one."""

import time
from collections.abc import Sequence

from fedelm.errors import SiteLostError
from fedelm_sites.engines import PULSE_SECONDS, SILENCE_SECONDS


class Silence:
    """Time since the last sign of life. It runs only while we listen, so our own pause blames no site."""

    def __init__(self) -> None:
        self.end()

    def end(self) -> None:
        self._seconds, self._checked = 0.0, time.monotonic()

    def too_long(self) -> bool:
        now = time.monotonic()
        self._seconds += min(now - self._checked, 2 * PULSE_SECONDS)
        self._checked = now
        return self._seconds > SILENCE_SECONDS


def gone_silent(names: Sequence[str]) -> SiteLostError:
    return SiteLostError(
        f"{have(names)} been silent for {SILENCE_SECONDS:g} s: a crash, a hang or a cut link."
    )


def have(names: Sequence[str]) -> str:
    return f"Site {names[0]} has" if len(names) == 1 else f"Sites {', '.join(names)} have"
