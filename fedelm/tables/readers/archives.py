"""Zip files, and the limit on what one may expand to. Most workbooks are zip files too."""

import shutil
import tempfile
import zipfile
from contextlib import ExitStack
from pathlib import Path, PurePosixPath

from fedelm.errors import require
from fedelm.tables.limits import MAX_EXPANSION, SMALL_ARCHIVE_BYTES
from fedelm.tables.names import listing
from fedelm.tables.readers.formats import format_of, is_aside


def check_expansion(archive: zipfile.ZipFile, path: Path, name: str, most: float = float("inf")) -> None:
    size = sum(member.file_size for member in archive.infolist())
    limit = min(max(SMALL_ARCHIVE_BYTES, MAX_EXPANSION * path.stat().st_size), most)
    require(
        size <= limit,
        f"{name} expands to {size / 1e6:,.0f} MB, and the limit for it is {limit / 1e6:,.0f} MB. "
        "Save the table as a CSV file.",
    )


def unpack(path: Path, name: str, stack: ExitStack) -> tuple[Path, list[str]]:
    """A copy of the archive's only table, which lasts until the stack closes, and its other files' names."""
    with zipfile.ZipFile(path) as archive:
        check_expansion(archive, path, name)
        files = {PurePosixPath(each.filename): each for each in archive.infolist() if not each.is_dir()}
        shown = [file for file in files if not any(map(is_aside, file.parts))]
        tables = [file for file in shown if format_of(file) not in (None, "zip")]
        require(
            len(tables) == 1,
            f"{name} holds {listing(list(map(str, tables))) or 'no table'}, and a zip file must hold one "
            "table. Unpack it, and give a file or the folder.",
        )
        member = files[tables[0]]
        require(not member.flag_bits & 1, f"{name} has a password. Unpack it, and give the file.")
        # Not under the member's own name, which could lead out of the folder.
        copy = Path(
            stack.enter_context(tempfile.TemporaryDirectory()), f"table{''.join(tables[0].suffixes[-2:])}"
        )
        # On Linux the path leads to a file with no name, so that no kill leaves rows behind.
        nameless = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        if (link := Path(f"/proc/self/fd/{nameless.fileno()}")).exists():
            copy.symlink_to(link)
        with archive.open(member) as packed, copy.open("wb") as file:
            shutil.copyfileobj(packed, file)
    return copy, [str(file) for file in shown if file not in tables]
