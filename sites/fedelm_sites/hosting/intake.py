"""A following site's files, and the one file in which it stores what it has made of them."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mode
from typing import Any

from fedelm.errors import InputError, StorageError
from fedelm.federation.site.snapshot import snapshot_of
from fedelm.federation.site.stream.state import StreamState
from fedelm.federation.site.stream.waiting import Verdict, Waiting
from fedelm.formats.record import NewerError, dumps, loads
from fedelm.formats.storage import own, store
from fedelm.tables.account import counted
from fedelm.tables.following.growing import GrowingFiles
from fedelm.tables.following.marks import Mark
from fedelm.tables.following.new_rows import NewRows
from fedelm.tables.locations import is_database
from fedelm.tables.names import canonical, listing
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.sources import Source, joined, name_of
from fedelm.tables.table import Table
from fedelm.threads import share_one_heap
from fedelm_sites.hosting.config import label_of
from fedelm_sites.hosting.growing_table import GrowingTable
from fedelm_sites.hosting.set_aside import SetAside
from fedelm_sites.hosting.state import named_folder

STATE_FILE = "stream.state"
SET_ASIDE_FILE = "set-aside.jsonl"


@dataclass(frozen=True)
class SiteState:
    """These are written at once, which is why a kill counts no row twice and loses none."""

    state: StreamState
    marks: dict[str, Mark]
    set_aside: int = 0


def folder_of(state: Path, site: str) -> Path:
    """Sites may share a state folder. Each has its own inside, which only its user can read."""
    folder = named_folder(state, site)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Its state folder cannot be made ({error.strerror}): check --state.") from None
    return folder


def own_state(folder: Path) -> ExitStack:
    return own(folder / STATE_FILE, "Its state is in use by another run: stop that, or give another --state.")


class FileIntake:
    """Call `own_state` on the folder first."""

    def __init__(self, data: Any, files: FileOptions, folder: Path, notify: Callable[[str], None]) -> None:
        self._data, self._files, self._folder, self._notify = data, files, folder, notify
        share_one_heap()
        self._follow(self._load())
        self._surveying = self._growing(self._following.marks)
        self._list = SetAside(folder / SET_ASIDE_FILE, notify)
        self._left_out: dict[str, int] = {}
        """The bad rows in each file of the last snapshot."""
        self._absent = False

    @property
    def state(self) -> StreamState | None:
        return self._stored.state if self._stored else None

    @property
    def occupied(self) -> bool:
        return (self._folder / STATE_FILE).exists()

    @property
    def stalled(self) -> bool:
        return self._following.stalled

    def snapshot(self, least_rows: int, without: Collection[str] = ()) -> Source | None:
        found: list[NewRows] = []

        def take(added: NewRows) -> None:
            kept = self._list.without_listed(added)
            listed = len(added.hashes) - len(kept.hashes)
            self._left_out[added.table.name] = listed + self._list.settle(added, Verdict())
            if len(kept.hashes):
                found.append(kept)

        self._mind_absence()
        self._surveying.rewind()
        self._left_out = {}
        self._surveying.look(take, without)
        # A file with other columns than most have is left to the first update, which takes or reports it.
        tables = [added.table for added in found]
        usual = mode(map(_columns, tables)) if tables else None
        if odd := [table.name for table in tables if _columns(table) != usual]:
            return self.snapshot(least_rows, {*without, *odd})
        if sum(len(added.hashes) for added in found) < least_rows:
            return None
        if left := sorted(set(self._surveying.present) - self._left_out.keys()):
            causes = "empty, unfinished, unreadable, or with other columns than most files"
            self._notify(f"This run begins without {listing(left)}: {causes}.")
        if aside := sum(self._left_out.values()):
            self._notify(
                f"This run begins without {counted(aside, 'row')} listed in {self._folder / SET_ASIDE_FILE}. "
                "To have a row judged anew, delete its line there."
            )
        return snapshot_of(joined(name_of(label_of(self._data)), tables), {})

    def open(self, state: StreamState) -> None:
        self._follow(self._save(SiteState(state, dict(self._surveying.marks), sum(self._left_out.values()))))

    def join(self, state: StreamState) -> None:
        self._follow(SiteState(state, {}))

    def look(self, waiting: Waiting) -> None:
        def take(added: NewRows) -> None:
            def settle(verdict: Verdict) -> None:
                self.set_aside += self._list.settle(added, verdict)

            waiting.sort(joined(added.table.name, [added.table]), added.hashes, settle)

        self._mind_absence()
        self._following.look(take)

    def rewind(self) -> None:
        self._follow(self._stored)

    def keep(self, state: StreamState, *, all_taken: bool) -> None:
        assert self._stored
        taken = SiteState(state, dict(self._following.marks), self.set_aside)
        self._save(taken if all_taken else replace(self._stored, state=state))

    def _follow(self, stored: SiteState | None) -> None:
        self._stored, self._following = stored, self._growing(stored.marks if stored else {})
        self.set_aside = stored.set_aside if stored else 0

    def _mind_absence(self) -> None:
        known, self._absent = self._absent, isinstance(self._data, Path) and not self._data.exists()
        if self._absent and not known:
            self._notify(f"{self._data} is gone, so no new rows can come: restore it, or mount it again.")

    def _growing(self, marks: dict[str, Mark]) -> GrowingFiles | GrowingTable:
        if is_database(self._data):
            return GrowingTable(self._data, self._files, self._notify, marks)
        return GrowingFiles(self._data, self._files, self._folder / "copies", self._notify, marks)

    def _save(self, stored: SiteState) -> SiteState:
        try:
            store(self._folder / STATE_FILE, dumps(stored))
        except InputError as error:
            problem = "Its state cannot be written: check --state, and the disk."
            raise StorageError(problem, error.message) from None  # Only the detail may hold a path.
        self._stored = stored
        return stored

    def _load(self) -> SiteState | None:
        path = self._folder / STATE_FILE
        try:
            return loads(path.read_bytes(), SiteState)
        except FileNotFoundError:
            return None
        except NewerError:
            problem = "Its state comes from a newer fedelm: upgrade fedelm there, or give another --state."
            raise InputError(problem) from None
        except (OSError, ValueError):
            self._notify(f"{path} is damaged or unreadable: restore it, or have the coordinator use --refit.")
            return None


def _columns(table: Table) -> frozenset[str] | None:
    return None if table.sparse else frozenset(map(canonical, table.columns))
