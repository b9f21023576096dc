"""Refusing a job whose L x L matrices cannot fit, before any time is spent on it."""

import psutil

from fedelm.errors import require

SOLVER_MATRICES = 6
"""Held at the peak of a factorisation, beside the Gram matrices: P's shape, two factors and work space."""


def check_memory(neurons: int, matrices: int, who: str) -> None:
    needed, available = 8 * matrices * neurons**2, psutil.virtual_memory().available
    most = int((available / 8 / matrices) ** 0.5)
    require(
        needed <= available,
        f"{who} needs {needed / 1e9:.1f} GB for {matrices} matrices of {neurons:,} x {neurons:,} and has "
        f"{available / 1e9:.1f} GB free: lower --neurons to {most:,} or fewer.",
    )
