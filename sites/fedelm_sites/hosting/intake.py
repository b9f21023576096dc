"""A following site's files, and the one file in which it stores what it has made of them."""

import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from fedelm.errors import InputError
from fedelm.federation.site.stream.state import StreamState
from fedelm.formats.record import NewerError
from fedelm.formats.records import SITE_STATE
from fedelm.formats.storage import replacing
from fedelm.tables.names import canonical, listing
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.growing import GrowingFiles, Mark
from fedelm.tables.readers.sources import Source, joined, name_of, named_files
from fedelm.tables.table import Table

STATE_FILE = "stream.state"

_FIXED_COLUMNS = "To read the columns another way, as with --missing or --ignore, start over with --refit."


@dataclass(frozen=True)
class _Stored:
    """The two are written at once, which is why a kill counts no row twice and loses none."""

    state: StreamState
    marks: dict[str, Mark]


def folder_of(state: Path, site: str) -> Path:
    """Sites may share a state folder. Each has its own inside, which only its user can read."""
    folder = state / quote(site, safe=" ()").replace(".", "%2E")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Its state folder cannot be made ({error.strerror}): check --state.") from None
    return folder


class FileIntake:
    def __init__(self, data: Path, files: FileOptions, folder: Path, notify: Callable[[str], None]) -> None:
        self._data, self._files, self._folder, self._notify = data, files, folder, notify
        for draft in folder.glob(f".{STATE_FILE}.*.tmp"):
            draft.unlink()
        self._stored = self._load()
        self._following = self._growing(self._stored.marks if self._stored else {})
        self._surveying = self._growing({})
        self._absent = False

    @property
    def state(self) -> StreamState | None:
        return self._stored.state if self._stored else None

    def snapshot(self, least_rows: int) -> Source | None:
        tables: list[tuple[Table, int]] = []

        def take(table: Table) -> int:
            tables.append((table, sum(map(len, table.read()))))
            return tables[-1][1]

        self._mind_absence()
        self._surveying.rewind()
        self._surveying.look(take)
        # A file with other columns than most have is left to the first update, which takes or reports it.
        usual = Counter(_columns(table) for table, rows in tables if rows).most_common(1)
        tables = [(table, rows) for table, rows in tables if rows and _columns(table) == usual[0][0]]
        if sum(rows for _, rows in tables) < least_rows:
            return None
        if left := sorted(named_files(self._data).keys() - {table.name for table, _ in tables}):
            causes = "empty, unfinished, unreadable, or with other columns than most files"
            self._notify(f"This run begins without {listing(left)}: {causes}.")
        return joined(name_of(self._data), [table for table, _ in tables])

    def open(self, state: StreamState, snapshot: Source) -> None:
        marks = {table.name: self._surveying.marks[table.name] for table in snapshot.tables}
        self._save(_Stored(state, marks))
        self._following = self._growing(marks)

    def look(self, take: Callable[[Source], int]) -> None:
        def take_table(table: Table) -> int:
            try:
                return take(joined(table.name, [table]))
            except InputError as error:
                raise InputError(f"{error.message} {_FIXED_COLUMNS}", error.detail) from None

        shutil.rmtree(self._folder / "copies", ignore_errors=True)
        self._mind_absence()
        self._following.look(take_table)

    def keep(self, state: StreamState, *, all_taken: bool) -> None:
        assert self._stored
        self._save(_Stored(state, dict(self._following.marks) if all_taken else self._stored.marks))

    def _mind_absence(self) -> None:
        known, self._absent = self._absent, not self._data.exists()
        if self._absent and not known:
            self._notify(f"{self._data} is gone, so no new rows can come: restore it, or mount it again.")

    def _growing(self, marks: dict[str, Mark]) -> GrowingFiles:
        return GrowingFiles(self._data, self._files, self._folder / "copies", self._notify, marks)

    def _save(self, stored: _Stored) -> None:
        try:
            with replacing(self._folder / STATE_FILE) as draft:
                draft.write_bytes(SITE_STATE.dumps(stored))
        except InputError as error:
            # The message travels, and must hold no path.
            raise InputError(
                "Its state cannot be written: check --state, and the disk.", error.message
            ) from None
        self._stored = stored

    def _load(self) -> _Stored | None:
        path = self._folder / STATE_FILE
        try:
            return SITE_STATE.loads(path.read_bytes(), _Stored)
        except FileNotFoundError:
            return None
        except NewerError:
            raise InputError(
                "Its state comes from a newer fedelm: upgrade fedelm there, or give another --state."
            ) from None
        except (OSError, ValueError):
            self._notify(f"{path} is damaged or unreadable: restore it, or have the coordinator use --refit.")
            return None


def _columns(table: Table) -> frozenset[str] | None:
    return None if table.sparse else frozenset(map(canonical, table.columns))
