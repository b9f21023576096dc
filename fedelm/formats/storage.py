"""The one way to store. A file is whole or as it was, synced with its folder, and has one writer."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fedelm.errors import InputError, StorageError, require

PRIVATE = 0o600
HANDOVER_SECONDS = 3.0
"""A process that was just stopped may take this long to let go of what it owned."""


def check_writable(path: Path) -> None:
    """Fail before the work starts, and not after it."""
    require(not path.is_dir(), f"{path} is a folder: name a file.")
    require(path.parent.is_dir(), f"The folder {path.parent} does not exist: create it, or write elsewhere.")
    require(os.access(path.parent, os.W_OK), f"The folder {path.parent} is not writable: write elsewhere.")


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield an empty draft to write, which takes the place of `path` if the block ends well.

    A `private` file is its owner's alone. Another keeps the permissions that it had.
    """
    check_writable(path)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        draft.touch(PRIVATE if private or path.exists() else 0o666, exist_ok=False)
        yield draft
        with draft.open("r+b") as written:  # Windows syncs only a handle that can write.
            if not private and path.exists():
                _copy_access(path, draft)
            _sync(written.fileno())
        draft.replace(path)
        _sync_folder(path.parent)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        draft.unlink(missing_ok=True)


def store(path: Path, content: bytes) -> None:
    with replacing(path, private=True) as draft:
        draft.write_bytes(content)


def append_lines(path: Path, lines: bytes) -> None:
    """A new file is private. Raises `OSError`."""
    with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, PRIVATE)) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 1, 0))
        # A full disk can leave half a line, which must not spoil the next one.
        torn = file.read(1) not in (b"", b"\n")
        file.write(b"\n" * torn + lines)
        file.flush()
        _sync(file.fileno())
    if not size:
        _sync_folder(path.parent)


def own(path: Path, taken: str) -> ExitStack:
    """Be the only writer of a file, until the result is closed or the process ends. `taken` is the error."""
    from filelock import FileLock, Timeout

    held = ExitStack()
    try:
        held.enter_context(FileLock(f"{path}.lock", HANDOVER_SECONDS, PRIVATE, thread_local=False))
    except Timeout:
        raise InputError(taken) from None
    except OSError as error:
        raise StorageError(f"{path.name} cannot be locked ({error.strerror}): check its folder.") from None
    for draft in path.parent.glob(".*.tmp"):  # A kill can leave one.
        if draft.name.rsplit(".", 2)[0] == f".{path.name}":
            draft.unlink()
    return held


def _copy_access(path: Path, draft: Path) -> None:
    if sys.platform != "win32":
        with suppress(PermissionError):  # Each is allowed only to some users.
            os.chown(draft, -1, path.stat().st_gid)
            os.chown(draft, path.stat().st_uid, -1)
    with suppress(PermissionError):  # Some file systems have no modes.
        shutil.copymode(path, draft)


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # There `fsync` leaves the data in the drive's cache.
        import fcntl

        with suppress(OSError):  # A network share has only `fsync`.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    os.fsync(descriptor)


def _sync_folder(folder: Path) -> None:
    """A new name survives a power cut only with its folder. Windows and some shares cannot sync one."""
    with suppress(OSError), ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        _sync(descriptor)
