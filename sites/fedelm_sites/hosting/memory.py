"""What a site remembers between runs: how often it has served each study, and whom it has answered for."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from fedelm.errors import InputError, StorageError, require
from fedelm_sites.hosting.intake import folder_of
from fedelm_sites.hosting.study import Study

FORMAT_VERSION = 1
FILE = "memory.sqlite"
_TABLES = f"""
    CREATE TABLE IF NOT EXISTS runs (study TEXT, run TEXT);
    CREATE TABLE IF NOT EXISTS answers (run TEXT, day TEXT, answer BLOB UNIQUE);
    PRAGMA user_version = {FORMAT_VERSION};
"""


@dataclass(frozen=True)
class Answer:
    """The sites and the rows behind some sums."""

    sites: tuple[str, ...]
    rows: int
    """This site's."""
    basis: bytes = b""
    """Sketches can be compared only if this is the same."""
    sketch: bytes = b""
    training: bytes = b""
    """The sketch of the training rows alone, if it trained."""


class Memory:
    """Without a folder it lasts as long as this object. Given `warn`, it does so too if the folder fails."""

    def __init__(self, state: Path | None, site: str, warn: Callable[[str], None] | None = None) -> None:
        self._state, self._site = state, site
        self._passing = sqlite3.connect(":memory:", check_same_thread=False)
        try:
            with self._opened():
                pass
        except InputError as error:
            if not warn:
                raise
            warn(f"{error.message} Until then, this site does not compare a run with earlier ones.")
            self._state = None

    def __del__(self) -> None:
        self._passing.close()

    def has_room(self, study: Study, run: str) -> bool:
        with self._opened() as database:
            runs = _runs(database, study)
        return run in runs or study.terms.runs is None or len(runs) < study.terms.runs

    def count(self, study: Study, run: str, *, again: bool = False) -> bool:
        """False if the study has no run left. Unless it is to count `again`, a run counts once."""
        with self._opened() as database:
            runs = _runs(database, study)
            if run in runs and not again:
                return True
            if study.terms.runs is not None and len(runs) >= study.terms.runs:
                return False
            database.execute("INSERT INTO runs VALUES (?, ?)", (study.fingerprint, run))
        return True

    def answers(self) -> list[tuple[str, str, Answer]]:
        """Each with the run and the day that first gave it, the latest first."""
        with self._opened() as database:
            found = database.execute("SELECT run, day, answer FROM answers ORDER BY rowid DESC").fetchall()
            return [(run, day, msgspec.msgpack.decode(data, type=Answer)) for run, day, data in found]

    def keep(self, run: str, answer: Answer, instead: Answer | None = None) -> None:
        with self._opened() as database:
            database.execute("DELETE FROM answers WHERE answer = ?", (msgspec.msgpack.encode(instead),))
            database.execute(
                "INSERT OR IGNORE INTO answers VALUES (?, date('now'), ?)",
                (run, msgspec.msgpack.encode(answer)),
            )

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which is on disk when the block ends."""
        path = self._state and folder_of(self._state, self._site) / FILE
        try:
            with closing(sqlite3.connect(path or ":memory:", timeout=60)) as stored:
                database = stored if path else self._passing
                (version,) = database.execute("PRAGMA user_version").fetchone()
                require(
                    version <= FORMAT_VERSION, f"The site's {FILE} is from a newer fedelm: upgrade this one."
                )
                if not version:
                    database.executescript(_TABLES)
                with database:
                    database.execute("BEGIN IMMEDIATE")
                    yield database
        except (sqlite3.Error, msgspec.DecodeError) as error:
            raise StorageError(
                f"The site cannot use its {FILE} ({error}): check --state, or restore the file.",
                detail=f"It is {path}.",
            ) from None


def _runs(database: sqlite3.Connection, study: Study) -> list[str]:
    return [run for (run,) in database.execute("SELECT run FROM runs WHERE study = ?", (study.fingerprint,))]
