"""The audit log: one line of JSON for each request and its reply, written before the reply leaves.

A stream's poll that repeats the line before it, with the same answer, is only counted, in the next line.
"""

import hashlib
import os
from dataclasses import fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from fedelm.errors import StorageError
from fedelm.federation.protocol import messages as m
from fedelm.federation.protocol.wire import name_of
from fedelm.federation.site.responder import Exchange, Gate
from fedelm.formats.storage import check_writable

FORMAT_VERSION = 1


class AuditLog(Gate):
    def __init__(self, path: Path, site: str) -> None:
        self._path, self._site, self._masked = path, site, False
        if not path.exists():
            check_writable(path)
        self._append(b"")
        self._backlog: list[list[float]] = []
        self._last_poll: tuple[m.Poll, list[list[float]]] | None = None
        self._repeats = 0

    def release(self, request: m.Request, answer: object) -> None:
        if isinstance(answer, m.Backlog):
            self._backlog = [values.tolist() for values in vars(answer).values()]

    def record(self, exchange: Exchange) -> None:
        request, reply = exchange.request, exchange.reply
        poll = (
            (request, self._backlog) if isinstance(request, m.Poll) and isinstance(reply, m.Share) else None
        )
        if poll and poll == self._last_poll:
            self._repeats += 1
            return
        asked, answered = _message(request, exchange.received), _message(reply, exchange.sent)
        if isinstance(request, m.Hello | m.Peers | m.Describe | m.Poll):
            asked["content"] = request
        if isinstance(request, m.Peers) and isinstance(reply, m.Done):
            self._masked = len(request.keys) > 1
        if request and isinstance(reply, m.Share):
            answered |= {"masked": self._masked, "fields": _fields(reply, request.blank())}
        else:
            answered["content"] = reply
        entry = {"version": FORMAT_VERSION, "time": datetime.now(UTC), "site": self._site}
        if self._repeats:
            entry["repeated_polls"] = self._repeats
        line = msgspec.json.encode(entry | {"request": asked, "reply": answered})
        self._append(line + b"\n")
        self._last_poll, self._repeats = poll, 0

    def _append(self, line: bytes) -> None:
        """Opened anew each time, so that the file can be rotated."""
        try:
            with open(self._path, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                # A full disk can leave half a line, which must not spoil the next one.
                torn = file.tell() > 0 and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
                file.write(b"\n" * torn + line)
        except OSError as error:
            raise StorageError(
                f"The audit log cannot be written ({error.strerror}), so nothing leaves: check --audit.",
                detail=f"The log is {self._path}.",
            ) from None


def _message(message: m.Request | m.Reply | None, data: bytes) -> dict[str, object]:
    return {"kind": None if message is None else name_of(message), **_measured(data)}


def _fields(share: m.Share, blank: Any) -> list[dict[str, object]]:
    return [
        {"name": field.name, "shape": getattr(blank, field.name).shape, **_measured(share.fields[field.name])}
        for field in fields(blank)
        if share.fields[field.name]
    ]


def _measured(data: bytes) -> dict[str, object]:
    return {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
