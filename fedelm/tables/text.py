"""Opening a text file, gzipped or not, in the encoding that the user names."""

import codecs
import gzip
from pathlib import Path
from typing import TextIO

from fedelm.errors import InputError

WRONG_ENCODING = "the text is not {}. Name its encoding, as in --encoding cp1252 or --encoding utf-16."


def is_utf8(encoding: str) -> bool:
    try:
        return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is unknown. Try utf-8, cp1252 or utf-16.") from None


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def open_text(path: Path, encoding: str) -> TextIO:
    encoding = "utf-8-sig" if is_utf8(encoding) else encoding
    return gzip.open(path, "rt", encoding=encoding) if is_gzipped(path) else path.open(encoding=encoding)
