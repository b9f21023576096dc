"""An audit log read back, run by run."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from fedelm.errors import InputError, require
from fedelm_sites.deployment import Location
from fedelm_sites.hosting.audit import FORMAT_VERSION
from fedelm_sites.hosting.chain import Reading
from fedelm_sites.hosting.ledger import Statement


@dataclass(kw_only=True)
class LoggedRun:
    run: str | None
    """Version 1 has no identifier. There, each greeting begins a run."""
    site: str
    began: datetime
    ended: datetime
    coordinator: str | None = None
    study: str | None = None
    analysis: str | None = None
    settings: dict[str, str] = field(default_factory=dict)
    """The analysis and its settings are as the coordinator declared them. The rest is what the site did."""
    partners: list[str] = field(default_factory=list)
    described: list[str] = field(default_factory=list)
    """The columns whose names left."""
    columns: list[str] = field(default_factory=list)
    """The columns that sums were taken of. Version 1 does not say."""
    models: list[str] = field(default_factory=list)
    """The fingerprints of those that it delivered or judged."""
    replies: Counter[str] = field(default_factory=Counter)
    bytes: Counter[str] = field(default_factory=Counter)
    """With the replies, by the request that they answered."""
    extras: list[str] = field(default_factory=list)
    """The optional parts of replies that left, each as `Request.part`."""
    masked: int = 0
    unmasked: int = 0
    """With those, the replies that held sums."""
    refused: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    budget: Statement | None = None
    """The site's privacy budget, as the run left it."""


@dataclass(frozen=True)
class Logbook:
    runs: tuple[LoggedRun, ...]
    problems: tuple[str, ...]
    """Signs that a line was removed or changed."""
    notes: tuple[str, ...]
    """What could not be checked."""
    last_sha256: str | None


class _Message(msgspec.Struct):
    kind: str | None
    bytes: int
    content: dict[str, Any] = {}
    columns: list[str] = []
    model: str | None = None
    masked: bool = False
    extras: list[str] = []


class _Line(msgspec.Struct):
    version: int
    time: datetime
    site: str
    request: _Message
    reply: _Message
    run: str | None = None
    coordinator: str | None = None
    study: str | None = None
    repeated_polls: int = 0
    notes: list[str] = []
    budget: Statement | None = None


def audit(path: Location) -> Logbook:
    """Read a site's audit log and check its chain, as `fedelm audit` does."""
    reading, runs = Reading(Path(path).expanduser()), dict[tuple[str, str | int], LoggedRun]()
    greetings = Counter[str]()
    try:
        for place, entry in reading.entries():
            require(
                not (isinstance(version := entry.get("version"), int) and version > FORMAT_VERSION),
                f"Line {place:,} of {path} has a version that this fedelm does not know: upgrade fedelm.",
            )
            try:
                line = msgspec.convert(entry, _Line)
                greetings[line.site] += line.request.kind == "Hello"
                first = LoggedRun(run=line.run, site=line.site, began=line.time, ended=line.time)
                _add(runs.setdefault((line.site, line.run or greetings[line.site]), first), line)
            except (msgspec.ValidationError, KeyError, TypeError, ValueError):
                reading.problems.append(f"Line {place:,} is not one that fedelm writes.")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    require(
        runs or reading.tip[0] or not reading.path.stat().st_size,
        f"{path} is not an audit log: give the file that serve-site writes with --audit.",
    )
    return Logbook(
        tuple(runs.values()), tuple(reading.problems), tuple(reading.notes), reading.tip[1] or None
    )


def _add(run: LoggedRun, line: _Line) -> None:
    request, reply, kind = line.request, line.reply, line.request.kind or "unreadable"
    run.ended, run.budget = line.time, line.budget or run.budget
    run.coordinator, run.study = line.coordinator or run.coordinator, line.study or run.study
    if intent := request.content.get("intent"):
        run.analysis = str(intent["analysis"])
        run.settings = msgspec.convert(intent["settings"], dict[str, str])
    _extend(run.partners, [name for name in request.content.get("names", ()) if name != line.site])
    _extend(run.notes, line.notes)
    if reply.kind == "Fault":
        _extend(run.refused if reply.content["kind"] == "policy" else run.faults, [reply.content["message"]])
        return
    if line.repeated_polls:
        run.bytes["Poll"] += line.repeated_polls * (run.bytes["Poll"] // max(run.replies["Poll"], 1))
        run.replies["Poll"] += line.repeated_polls
    run.replies[kind] += 1
    run.bytes[kind] += reply.bytes
    run.masked += reply.kind == "Share" and reply.masked
    run.unmasked += reply.kind == "Share" and not reply.masked
    _extend(run.described, [column["name"] for column in reply.content.get("columns", ())])
    _extend(run.columns, request.columns)
    if request.model and (kind == "Deliver" or run.analysis in ("evaluate", "explain")):
        _extend(run.models, [request.model])
    _extend(run.extras, [f"{kind}.{name}" for name in reply.extras])


def _extend(known: list[str], texts: list[str]) -> None:
    if texts:
        known[:] = dict.fromkeys([*known, *map(str, texts)])
