"""The file in which a following site lists the rows that it has set aside, one line of JSON for each."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from fedelm.errors import InputError
from fedelm.federation.site.stream.waiting import MOST_BAD, Verdict
from fedelm.formats.storage import append_lines, store
from fedelm.tables.account import counted
from fedelm.tables.following.new_rows import NewRows
from fedelm.tables.names import listing

FLOOD = 20
"""More bad rows than this, and more than there are good ones among them, stop a file's intake."""
LOCATED = 10
"""Finding a row's line reads its file again, so only the first few of a look get theirs."""


class SetAside:
    """A row is listed once, by its content, so reading it again after a kill adds no line."""

    def __init__(self, path: Path, notify: Callable[[str], None]) -> None:
        self._path, self._notify = path, notify
        self._streaks: dict[str, int] = {}
        """By file, the bad rows of its latest looks that were mostly bad."""

    def without_listed(self, added: NewRows) -> NewRows:
        """A new stream has no earlier one's judgement to go by, but this list."""
        listed = np.array([int(key, 16) for key in self._entries()], dtype=np.uint64)
        return added.keeping(~np.isin(added.hashes, listed))

    def settle(self, added: NewRows, verdict: Verdict) -> int:
        """List the bad new rows and return how many more are now aside, or else refuse them all."""
        name, entries = added.table.name, _entries_of(added, verdict)
        change = len(entries) - len(verdict.restored)
        mostly = 2 * change > len(added.hashes) + len(added.broken)
        streak = self._streaks.get(name, 0) + change if mostly else 0
        if verdict.cut_short or streak > FLOOD:
            many = f"over {MOST_BAD:,}" if verdict.cut_short else "most"
            raise InputError(
                f"{name}: {many} of its new rows are bad, so its intake has stopped. Correct or remove them, "
                "or, if the columns are now to be read another way, start over with --refit.",
                f"The first is {_described(entries[0])}",
            )
        if entries and self._append(entries):
            rows = counted(len(entries), "row")
            first = "It" if len(entries) == 1 else "The first"
            self._notify(f"Set aside {rows} of {name}, in {self._path}. {first} is {_described(entries[0])}")
        if verdict.restored:
            self._remove(verdict.restored)
        if verdict.shifted:
            back = f", with {counted(len(verdict.restored), 'row')} set aside before" * bool(verdict.restored)
            columns = listing(list(dict.fromkeys(verdict.shifted)))
            self._notify(f"In {name}, {columns} has shifted to a new level. Its rows are taken{back}.")
        if len(added.hashes) or entries:
            self._streaks.pop(name, None)
            self._streaks |= {name: streak} if streak else {}
        return change

    def _entries(self) -> dict[str, bytes]:
        found = {}
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            for line in file:
                with suppress(msgspec.DecodeError, KeyError, TypeError, ValueError):
                    found[f"{int(msgspec.json.decode(line)['key'], 16) % 2**64:016x}"] = line
        return found

    def _append(self, entries: Iterable[dict[str, Any]]) -> bool:
        """Whether any was not yet listed."""
        listed, now = self._entries(), datetime.now(UTC)
        new = {entry["key"]: entry for entry in entries if entry["key"] not in listed}
        lines = (msgspec.json.encode({"time": now} | entry, enc_hook=str) + b"\n" for entry in new.values())
        append_lines(self._path, b"".join(lines))
        return bool(new)

    def _remove(self, hashes: list[int]) -> None:
        gone = {f"{key:016x}" for key in hashes}
        store(self._path, b"".join(line for key, line in self._entries().items() if key not in gone))


def _entries_of(added: NewRows, verdict: Verdict) -> list[dict[str, Any]]:
    def entry(key: str, place: str | None, problem: str, row: object) -> dict[str, Any]:
        return {"file": added.table.name, "place": place, "problem": problem, "row": row, "key": key}

    entries = []
    for line in added.broken:
        text = line.text.encode(errors="backslashreplace")
        key = hashlib.sha256(text).hexdigest()[:16] if line.hash is None else f"{line.hash:016x}"
        entries.append(entry(key, f"line {line.line}", line.problem, text.decode()))
    for number, (index, problem, cells) in enumerate(verdict.bad):
        place = added.table.locate(index) if number < LOCATED else None
        entries.append(entry(f"{added.hashes[index]:016x}", place, problem, cells))
    return entries


def _described(entry: dict[str, Any]) -> str:
    return f"{entry['place']}{',' if entry['problem'].startswith('column') else ':'} {entry['problem']}"
