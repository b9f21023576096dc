"""The audit log: one line of JSON for each request and its reply, written before the reply leaves.

A stream's poll that repeats the line before it, with the same answer, is only counted, in the next line.
`chain` links the lines, and `logbook` reads them back.
"""

import hashlib
import sqlite3
from collections.abc import Mapping
from dataclasses import fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedelm.errors import StorageError
from fedelm.federation.protocol import study
from fedelm.federation.protocol.catalogue import Request, declaration_of, with_those_within
from fedelm.federation.protocol.columns import Describe
from fedelm.federation.protocol.intent import new_run
from fedelm.federation.protocol.opening import Hello, Peers
from fedelm.federation.protocol.replies import Done, Reply, Share
from fedelm.federation.protocol.streaming import Backlog, Poll
from fedelm.federation.protocol.wire import name_of
from fedelm.federation.site.responder import Exchange, Gate
from fedelm.formats.storage import check_writable
from fedelm.model.network import Model
from fedelm_sites.hosting import chain
from fedelm_sites.hosting.ledger import Statement

FORMAT_VERSION = 2


class AuditLog(Gate):
    """`heading` goes into the first line of each conversation."""

    def __init__(self, path: Path, site: str, heading: Mapping[str, object] | None = None) -> None:
        self._path, self._site, self._heading = path, site, dict(heading or {})
        self._masked: dict[int | None, bool] = {}
        if not path.exists():
            check_writable(path)
        self._append(None)
        self.budget: Statement | None = None
        """For the next line."""
        self._run = new_run()
        self._columns: list[str] = []
        self._notes: list[str] = []
        self._backlog: list[list[float]] = []
        self._last_poll: tuple[Poll, list[list[float]]] | None = None
        self._repeats = 0

    def note(self, text: str) -> None:
        """For the next line, and so for its run's paragraph in `fedelm audit`."""
        self._notes.append(text)

    def release(self, request: Request, answer: object) -> None:
        if isinstance(answer, Backlog):
            self._backlog = [values.tolist() for values in vars(answer).values()]

    def record(self, exchange: Exchange) -> None:
        request, reply = exchange.request, exchange.reply
        poll = (request, self._backlog) if isinstance(request, Poll) and isinstance(reply, Share) else None
        if poll and poll == self._last_poll:
            self._repeats += 1
            return
        asked, answered = _message(request, exchange.received), _message(reply, exchange.sent)
        if isinstance(request, Hello | Peers | Describe | Poll | study.ChooseRows):
            asked["content"] = request
        if isinstance(model := getattr(request, "model", None), Model):
            asked["model"] = model.fingerprint
        if isinstance(request, Peers) and isinstance(reply, Done):
            self._masked[exchange.lane] = len(request.keys) > 1
        if request and isinstance(reply, Share):
            answered |= {"masked": self._masked[exchange.lane], "fields": _fields(reply, request.blank())}
            if extras := list(declaration_of(request).extras_of(request)):
                answered["extras"] = extras
            if (columns := _columns(request)) and columns != self._columns:
                asked["columns"] = self._columns = columns
        else:
            answered["content"] = reply
        if isinstance(request, Hello):
            self._run, self._columns = request.intent.run if request.intent else self._run, []
            self._run += f"/{request.intent.part}" if request.intent and request.intent.part else ""
        entry = {"version": FORMAT_VERSION, "time": datetime.now(UTC), "site": self._site, "run": self._run}
        besides = self._heading if isinstance(request, Hello) else {}
        besides = besides | {"repeated_polls": self._repeats, "notes": self._notes, "budget": self.budget}
        besides["lane"] = None if exchange.lane is None else exchange.lane + 1
        entry |= {key: value for key, value in besides.items() if value}
        self._append(entry | {"request": asked, "reply": answered})
        self._last_poll, self._repeats, self._notes, self.budget = poll, 0, [], None

    def _append(self, entry: chain.Entry | None) -> None:
        try:
            chain.append(self._path, entry)
        except (OSError, sqlite3.Error) as error:
            cause = error.strerror if isinstance(error, OSError) else f"its .head file: {error}"
            raise StorageError(
                f"The audit log cannot be written ({cause}), so nothing leaves: check --audit.",
                detail=f"The log is {self._path}.",
            ) from None


def _message(message: Request | Reply | None, data: bytes) -> dict[str, object]:
    return {"kind": None if message is None else name_of(message), **_measured(data)}


def _columns(request: Request) -> list[str]:
    uses = (declaration_of(each).uses(each) for each in with_those_within(request))
    return list(dict.fromkeys(name for use in uses for name in use.names))


def _fields(share: Share, blank: Any) -> list[dict[str, object]]:
    return [
        {"name": field.name, "shape": getattr(blank, field.name).shape, **_measured(share.fields[field.name])}
        for field in fields(blank)
        if share.fields[field.name]
    ]


def _measured(data: bytes) -> dict[str, object]:
    return {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
