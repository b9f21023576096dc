"""The size of a message's parts, which follows the link's speed so that each call meets its deadline."""

from fedelm_sites.engines.flight.calls import FIRST_PART_BYTES, LEAST_PART_BYTES, PART_BYTES, POLL_SECONDS

QUICK_SECONDS = 2 * POLL_SECONDS
"""Longer than the coordinator holds a call, so that waiting for work is not taken for a slow link."""
SLOW_SECONDS = 2 * QUICK_SECONDS


class Pace:
    """For one direction of a link."""

    def __init__(self) -> None:
        self.size = FIRST_PART_BYTES

    def carried(self, size: int, seconds: float) -> None:
        if seconds > SLOW_SECONDS:
            self.size = max(self.size // 2, LEAST_PART_BYTES)
        elif seconds < QUICK_SECONDS and size >= self.size:
            self.size = min(2 * self.size, PART_BYTES)

    def timed_out(self) -> None:
        self.size = LEAST_PART_BYTES
