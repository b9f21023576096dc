"""A small SQLite file that several processes share, with a checksum of all its rows."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fedelm.formats.record import known
from fedelm.formats.storage import PRIVATE

VERSION = 2
"""Version 1 has no checksum, and gains one when it is next changed."""
WAIT_SECONDS = 30
FAULTS = (sqlite3.Error, OSError, UnicodeError)


@contextmanager
def transaction(path: Path, *tables: str) -> Iterator[sqlite3.Connection]:
    """It is on the disk when the block ends. The file must exist, unless there are `tables` to create.

    Raises `NewerError`, or one of `FAULTS`.
    """
    from filelock import SoftFileLock

    if not (tables or path.is_file()):
        raise FileNotFoundError("it is missing")
    # SQLite's own locks do not hold on a network share. The creation of a file does.
    with SoftFileLock(f"{path}.lock", WAIT_SECONDS):
        if not path.exists():
            path.touch(PRIVATE)
        with closing(sqlite3.connect(path, timeout=WAIT_SECONDS, isolation_level=None)) as database:
            database.executescript("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON; BEGIN IMMEDIATE")
            version = known(database.execute("PRAGMA user_version").fetchone()[0], VERSION)
            if (
                version != 1
                and path.stat().st_size
                and database.execute("SELECT * FROM checksum").fetchall() != [(_checksum(database),)]
            ):
                raise sqlite3.DatabaseError("it is damaged, or was edited")
            layout = database.execute("PRAGMA schema_version").fetchone()
            for table in tables:
                database.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            yield database
            if database.total_changes or layout != database.execute("PRAGMA schema_version").fetchone():
                database.execute("CREATE TABLE IF NOT EXISTS checksum (sha256 BLOB)")
                database.execute(
                    "REPLACE INTO checksum (rowid, sha256) VALUES (1, ?)", (_checksum(database),)
                )
                database.execute(f"PRAGMA user_version = {VERSION}")
            database.execute("COMMIT")


def _checksum(database: sqlite3.Connection) -> bytes:
    digest, others = hashlib.sha256(), "type = 'table' AND name != 'checksum'"
    for name, definition in database.execute(
        f"SELECT name, sql FROM sqlite_master WHERE {others} ORDER BY 1"
    ):
        digest.update(repr(definition).encode())
        for row in database.execute(f'SELECT * FROM "{name}" ORDER BY rowid'):
            for cell in row:
                digest.update(cell if isinstance(cell, bytes) else repr(cell).encode())
    return digest.digest()
