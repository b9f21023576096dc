"""A temporary copy of a table, for a reader that takes only a path."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def private_copy(name: str) -> Iterator[Path]:
    """The path to write it to. On Linux that leads to a file with no name, so no kill leaves rows behind."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as nameless:
        path, link = Path(folder, name), Path(f"/proc/self/fd/{nameless.fileno()}")
        if link.exists():
            path.symlink_to(link)
        yield path
