"""Refusing a job that cannot fit, before any time is spent on it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from fedelm.errors import require
from fedelm.optim.anderson import MEMORY

SOLVER_MATRICES = 6
"""Held at the peak of a factorisation, beside the Gram matrices: P's shape, two factors and work space."""
ROBUST_STATE = 2 * MEMORY + 10
"""The numbers that a robust loss keeps for each row, problem and output: mostly Anderson's history."""
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
"""By controller, for versions 2 and 1: the limit, the use, and the part of the use that can be freed."""


def check_memory(neurons: int, matrices: int, who: str, *, per_row: int = 0) -> None:
    """`per_row` counts the numbers that grow with the rows. The message does not, as it may travel."""
    needed, available = 8 * matrices * neurons**2, min([psutil.virtual_memory().available, *_headrooms()])
    most = int((available / 8 / matrices) ** 0.5)
    require(
        needed <= available,
        f"{who} needs {needed / 1e9:.1f} GB for {matrices} matrices of {neurons:,} x {neurons:,} and has "
        f"{available / 1e9:.1f} GB free: lower --neurons to {most:,} or fewer.",
    )
    require(
        needed + 8 * per_row <= available,
        f"{who} has too little memory for what a robust loss keeps of each row: "
        "train on fewer rows or targets, or use the squared loss.",
    )


def _headrooms() -> Iterator[int]:
    """What each control group around this process has left. A container's limit is one of them."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controller, group = line.split(":", 2)
        for folder in (Path(group), *Path(group).parents) if controller in _CGROUP_FILES else ():
            limit, use, freeable = _CGROUP_FILES[controller]
            home = CGROUPS / controller / folder.relative_to("/")
            with suppress(OSError, ValueError):  # There is no such file, or the limit is "max".
                left = int((home / limit).read_text()) - int((home / use).read_text())
                statistics = dict(map(str.split, (home / "memory.stat").read_text().splitlines()))
                yield max(left + int(statistics.get(freeable, 0)), 0)
