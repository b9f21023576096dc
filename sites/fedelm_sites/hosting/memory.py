"""What a site remembers between runs: how often it has served each study, and whom it has answered for."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from fedelm.errors import InputError, StorageError
from fedelm.formats.database import FAULTS, transaction
from fedelm.formats.record import NewerError
from fedelm_sites.hosting.intake import folder_of
from fedelm_sites.hosting.study import Study

FILE = "memory.sqlite"
_TABLES = "runs (study TEXT, run TEXT)", "answers (run TEXT, day TEXT, answer BLOB UNIQUE)"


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
        if not self._state:
            for table in _TABLES:
                self._passing.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            yield self._passing
            return
        try:
            with transaction(path := folder_of(self._state, self._site) / FILE, *_TABLES) as database:
                yield database
        except NewerError:
            raise InputError(f"The site's {FILE} is from a newer fedelm: upgrade this one.") from None
        except (*FAULTS, msgspec.DecodeError) as error:
            raise StorageError(
                f"The site cannot use its {FILE}: check --state and the disk, or restore the file.",
                detail=f"It is {path}: {error}.",
            ) from None


def _runs(database: sqlite3.Connection, study: Study) -> list[str]:
    return [run for (run,) in database.execute("SELECT run FROM runs WHERE study = ?", (study.fingerprint,))]
