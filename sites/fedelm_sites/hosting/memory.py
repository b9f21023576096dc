"""What a site remembers between runs: each study's runs and models, and whom its sums have covered."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from fedelm.errors import InputError, StorageError
from fedelm.federation.site.served_rows import Served
from fedelm.formats.database import FAULTS, transaction
from fedelm.formats.record import NewerError, dumps, loads
from fedelm_sites.hosting.study import Study

FILE = "memory.sqlite"
_TABLES = (
    "runs (study TEXT, run TEXT)",
    "models (study TEXT, model TEXT, UNIQUE (study, model))",
    "answers (run TEXT, day TEXT, answer BLOB UNIQUE)",
    "served (rows BLOB)",
)


@dataclass(frozen=True)
class Answer:
    """The sites and the rows behind some sums."""

    sites: tuple[str, ...]
    rows: int
    """This site's, or 0 once they are forgotten."""
    basis: bytes = b""
    """Sketches can be compared only if this is the same."""
    sketch: bytes = b""
    training: bytes = b""
    """The sketch of the training rows alone, if it trained."""


class Memory:
    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE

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

    def trained(self, study: Study, model: str) -> bool:
        with self._opened() as database:
            query = "SELECT 1 FROM models WHERE study = ? AND model = ?"
            return bool(database.execute(query, (study.fingerprint, model)).fetchone())

    def keep_model(self, study: Study, model: str) -> None:
        with self._opened() as database:
            database.execute("INSERT OR IGNORE INTO models VALUES (?, ?)", (study.fingerprint, model))

    def served(self) -> dict[int, Served]:
        """By number, the latest first."""
        with self._opened() as database:
            found = database.execute("SELECT rowid, rows FROM served ORDER BY rowid DESC").fetchall()
            return {number: loads(data, Served) for number, data in found}

    def keep_served(self, served: Served, number: int | None) -> int | None:
        with self._opened() as database:
            query = "REPLACE INTO served (rowid, rows) VALUES (?, ?)"
            return database.execute(query, (number, dumps(served))).lastrowid

    def forget_rows(self) -> None:
        """Of the answers, keep only their sites."""
        with self._opened() as database:
            for number, data in database.execute("SELECT rowid, answer FROM answers").fetchall():
                bare = msgspec.msgpack.encode(Answer(msgspec.msgpack.decode(data, type=Answer).sites, 0))
                database.execute("UPDATE OR REPLACE answers SET answer = ? WHERE rowid = ?", (bare, number))

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which is on disk when the block ends."""
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with transaction(self._path, *_TABLES) as database:
                yield database
        except NewerError:
            raise InputError(f"The site's {FILE} is from a newer fedelm: upgrade this one.") from None
        except (*FAULTS, msgspec.DecodeError, ValueError) as error:
            raise StorageError(
                f"The site cannot use its {FILE}: check --state and the disk, or restore the file.",
                detail=f"It is {self._path}: {error}.",
            ) from None


def _runs(database: sqlite3.Connection, study: Study) -> list[str]:
    return [run for (run,) in database.execute("SELECT run FROM runs WHERE study = ?", (study.fingerprint,))]
