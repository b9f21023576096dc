"""Writing a file so that it is either whole or as it was."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedelm.errors import StorageError, require


def check_writable(path: Path) -> None:
    """Fail before the work starts, and not after it."""
    require(not path.is_dir(), f"{path} is a folder: name a file.")
    require(path.parent.is_dir(), f"The folder {path.parent} does not exist: create it, or write elsewhere.")
    require(os.access(path.parent, os.W_OK), f"The folder {path.parent} is not writable: write elsewhere.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which takes the place of `path` if the block ends well."""
    check_writable(path)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        yield draft
        with draft.open("r+b") as written:  # Windows syncs only a handle that can write.
            os.fsync(written.fileno())
        draft.replace(path)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        draft.unlink(missing_ok=True)
