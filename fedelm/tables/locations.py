"""Where a table lives: at a path, or on a database's server."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

_SUFFIXES = (".sqlite", ".sqlite3", ".db", ".duckdb", ".ddb")
_URL = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_PASSWORD = re.compile(r"(://[^:/@\s]*:)(?!\d+/)(.*)(?=@)|([?&](?:ssl)?password=)([^&\s]*)")


@dataclass(frozen=True)
class Server:
    """A PostgreSQL database. It is known by its name, since its URL may hold a password."""

    name: str
    url: str = field(repr=False)


def located(data: str | os.PathLike[str]) -> Path | Server:
    if not (isinstance(data, str) and (scheme := _URL.match(data))):
        return Path(data).expanduser()
    # People leave `@` and `/` unescaped in a password, and a piece of it would be taken for the host.
    url = _PASSWORD.sub(
        lambda found: (found[1] or found[3]) + quote(unquote(found[2] or found[4] or ""), safe=""),
        f"postgresql://{data[scheme.end() :]}",
    )
    path = re.search(r"://[^/?]*/([^/?]+)", url)
    return Server(unquote(path[1]) if path else "database", url)


def without_passwords(text: str) -> str:
    return _PASSWORD.sub(lambda found: f"{found[1] or found[3]}***", text)


def is_database(data: object) -> bool:
    named = isinstance(data, Path) and data.suffix.lower() in _SUFFIXES and not data.is_dir()
    return named or isinstance(data, Server)
