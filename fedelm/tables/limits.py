"""The sizes beyond which a table is refused, and the size of a batch."""

MAX_COLUMNS = 50_000
MAX_LEVELS = 10_000
MAX_CLASSES = 1_000
MAX_LEVEL_LENGTH = 1_000
MAX_LINE_BYTES = 2_000_000
MAX_CELLS = 20_000_000
"""In a file that is read whole into memory, where a cell takes about 100 bytes."""
SMALL_SHEET_CELLS, MAX_SPARSITY = 10**6, 100
"""A sheet may span this many cells, or so many for each that is filled. An empty one takes memory too."""
MAX_WORKBOOK_BYTES = 10**9
MAX_EXPANSION = 100
"""How many times its own size a zip file or a workbook may expand to. Real tables reach about 20."""
SMALL_ARCHIVE_BYTES = 10**8
"""Any archive may expand to this."""

BATCH_CELLS = 1_000_000
"""Enough to hide the cost of a call for each column, and a few tens of megabytes as text."""
BATCH_LETTERS = 2**24
"""Long cells end a batch of delimited text sooner."""


def batch_rows(columns: int) -> int:
    return min(max(BATCH_CELLS // max(columns, 1), 256), 65_536)
