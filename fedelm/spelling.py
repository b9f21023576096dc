"""How a message names an option.

Messages travel between hosts and are stored in models, so all spell an option one way: as its flag, with any
value after it. A Python caller reads the keyword in its place, as the option's definition gives it.
"""

from collections.abc import Iterator
from itertools import pairwise

SWITCHES: set[str] = set()
CHOICES: dict[str, tuple[str, ...]] = {}
"""Defining an option fills these two."""

_COMMANDS = ("serve-site", "coordinate")
_PUNCTUATION = ".,;:)"


def flag(keyword: str, value: object = None) -> str:
    """The flag that gives an option this value."""
    return f"--{'no-' * (value is False)}{keyword.replace('_', '-')}"


def in_keywords(text: str) -> str:
    """The text as a Python caller should read it. What is quoted, or follows a command, stays as it is.

    >>> in_keywords("Lower --max-neurons, or use --curvature gram with --no-calibrate.")
    "Lower max_neurons, or use curvature='gram' with calibrate=False."
    """
    spelled = [""]
    pairs = pairwise([*_words(text), ""])
    for word, following in pairs:
        name, end = _unpunctuated(word)
        name = name.removeprefix("--").replace("-", "_")
        if not (word.startswith("--") and name.isidentifier()) or spelled[-1] in _COMMANDS:
            spelled.append(word)
        elif name.startswith("no_") or name in SWITCHES:
            spelled.append(f"{name.removeprefix('no_')}={not name.startswith('no_')}{end}")
        elif not end and (value := _value(name, following)):
            spelled.append(f"{name}={value}")
            next(pairs)
        else:
            spelled.append(name + end)
    return " ".join(spelled[1:])


def _value(name: str, word: str) -> str | None:
    """The word as a value in Python, if it is a value of that option and not the sentence going on."""
    bare, end = _unpunctuated(word)
    if bare in CHOICES.get(name, ()) or (bare[:1].islower() and bare[-1].isdigit()):  # As in utf-16.
        return repr(bare) + end
    return word if bare[:1] == "'" or bare[:1].isdigit() or bare.isupper() else None


def _unpunctuated(word: str) -> tuple[str, str]:
    bare = word.rstrip(_PUNCTUATION) or word[:1]
    return bare, word[len(bare) :]


def _words(text: str) -> Iterator[str]:
    """A quotation is one word."""
    parts = iter(text.split(" "))
    for word in parts:
        mark = word.lstrip("(")[:1]
        while mark in ("'", "`") and word.count(mark) == 1 and (part := next(parts, None)) is not None:
            word += f" {part}"
        yield word
