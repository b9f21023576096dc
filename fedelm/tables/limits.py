"""The sizes beyond which a table is refused, and the size of a batch."""

MAX_COLUMNS = 50_000
MAX_LEVELS = 10_000
MAX_CLASSES = 1_000
MAX_LEVEL_LENGTH = 1_000
MAX_LINE_BYTES = 2_000_000

BATCH_CELLS = 1_000_000
"""Enough to hide the cost of a call for each column, and a few tens of megabytes as text."""


def batch_rows(columns: int) -> int:
    return min(max(BATCH_CELLS // max(columns, 1), 256), 65_536)
