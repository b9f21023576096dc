"""A user's one state folder, and which folder inside it is a site's.

A budget and a memory of earlier runs belong to people's rows, which outlast the name of a file or a site.
"""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import numpy as np

from fedelm.arrays import Indices
from fedelm.errors import InputError, StorageError, require
from fedelm.formats import record
from fedelm.formats.storage import store
from fedelm.tables.hashing import row_hashes
from fedelm.tables.names import canonical
from fedelm.tables.readers.sources import Source

BUDGET_FILE = "budget.toml"
LEDGER_FILE = "budget.ledger"
SAMPLE_FILE = "rows.sample"
SAMPLE_ROWS = 1024
EARLIER_DEFAULT = Path("fedelm-state")
_CHANCE = 10
"""Two sites may have so many equal rows and yet no person in common."""


def default_state() -> Path:
    """A service of systemd may have no home that it can write to, and is given a folder in its place."""
    return Path(os.environ.get("STATE_DIRECTORY") or Path.home()) / ".fedelm" / "state"


def named_folder(state: Path, site: str) -> Path:
    return state / quote(site, safe=" ()").replace(".", "%2E")


def migrate(state: Path, site: str) -> Path | None:
    """Bring in what the site stored in the folder where it was started, and say where that was."""
    old, new = named_folder(EARLIER_DEFAULT.absolute(), site), named_folder(state, site)
    if not old.is_dir():
        return None
    require(
        not new.exists(),
        f"Both {old} and {new} hold a state of site {site}. To keep to the first, give "
        f"--state {EARLIER_DEFAULT}; otherwise move it away.",
    )
    draft = new.with_name(f".{new.name}.moving")
    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        shutil.copytree(old, draft, dirs_exist_ok=True)
        draft.rename(new)
        shutil.rmtree(old)
    except OSError as error:
        raise StorageError(f"Cannot move {old} to {new} ({error}): give --state {EARLIER_DEFAULT}.") from None
    return old


def sample_of(opened: Callable[[], Source]) -> Indices:
    """The lowest hashes among the rows that occur once. Two tables that share rows share these."""
    lowest = np.empty(0, np.intp)
    with suppress(InputError):  # The site's own check will say what is wrong, or it has no rows yet.
        for batch in opened().batches():
            hashes = row_hashes(batch.select(sorted(batch.column_names, key=canonical)))
            # A stored number keeps 52 bits.
            lowest = np.sort(np.append(lowest, (hashes >> np.uint64(12)).astype(np.intp)))[:SAMPLE_ROWS]
    hashes, counts = np.unique(lowest, return_counts=True)
    return np.asarray(hashes[counts == 1])


def site_folder(state: Path, site: str, sample: Indices) -> Path:
    """The folder of its name or else of its rows. One with a budget comes first."""
    own = named_folder(state, site)
    others = [file.parent for file in sorted(state.glob(f"*/{SAMPLE_FILE}")) if file.parent != own]
    alike = [folder for folder in others if any(_overlap(sample, each) for each in _samples(folder))]
    folders = [own] * own.exists() + alike
    budgets = [folder for folder in folders if (folder / BUDGET_FILE).exists()]
    require(
        len(budgets) < 2,
        f"This site comes under the privacy budgets of {' and '.join(map(str, budgets))}. "
        "Serve each one's rows as a site of their own.",
    )
    return (budgets or folders or [own])[0]


def keep_sample(folder: Path, sample: Indices) -> None:
    """Make the folder, and let it be found by these rows."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be made ({error.strerror}): give another --state.") from None
    known = _samples(folder)
    if len(sample) >= _CHANCE and not any(np.array_equal(sample, each) for each in known):
        store(folder / SAMPLE_FILE, record.dumps([*known, sample]))


def _samples(folder: Path) -> list[Indices]:
    path = folder / SAMPLE_FILE
    try:
        return record.loads(path.read_bytes(), list[np.ndarray]) if path.exists() else []
    except (OSError, ValueError, record.NewerError):
        raise InputError(f"{path} is damaged, or from a newer fedelm: restore it, or upgrade.") from None


def _overlap(one: Indices, other: Indices) -> bool:
    """Whether half the rows of the smaller table are in the other, as far as both samples reach."""
    if not (len(one) and len(other)):
        return False
    reach = min(one[-1], other[-1])
    shared = len(np.intersect1d(one, other))
    return shared >= max(_CHANCE, min(np.sum(one <= reach), np.sum(other <= reach)) / 2)
