"""An audit log in words."""

import textwrap
from collections.abc import Iterator

from fedelm.federation.protocol import wire  # noqa: F401  (It fills the catalogue.)
from fedelm.federation.protocol.catalogue import CATALOGUE, REQUESTS
from fedelm_cli.text import LISTED, counted, printable, size
from fedelm_sites.hosting.logbook import Logbook, LoggedRun

WIDTH = 100


def paragraphs(book: Logbook) -> Iterator[str]:
    for run in book.runs:
        yield _wrapped(" ".join(_sentences(run)))
    if meanings := list(_meanings(book)):
        yield "\n".join(["What the replies show:", *(_wrapped(f"  {line}", "    ") for line in meanings)])
    for site, run in {run.site: run for run in book.runs if run.budget}.items():
        yield _wrapped(f"At site {site}, as of {run.ended:%Y-%m-%d %H:%M:%S} UTC, {run.budget}.")
    verdict = [*book.problems[:LISTED], *book.notes[:LISTED]]
    if len(book.problems) > LISTED:
        verdict.append(f"In all there are {len(book.problems):,} such signs: --json lists them.")
    if book.last_sha256 and not book.problems:
        verdict = ["The chain of hashes is whole.", *verdict, f"The last line's hash is {book.last_sha256}."]
    yield _wrapped(" ".join(verdict) or "The log is empty.")


def _sentences(run: LoggedRun) -> Iterator[str]:
    ended = f"{run.ended:%Y-%m-%d} " * (run.ended.date() != run.began.date()) + f"{run.ended:%H:%M:%S}"
    yield f"{f'Run {run.run}' if run.run else 'A run'}, {run.began:%Y-%m-%d %H:%M:%S} to {ended} UTC."
    who = f"The coordinator at {run.coordinator}" if run.coordinator else "A coordinator"
    partners = f", with {', '.join(run.partners)}" if run.partners else ""
    yield f"{who} asked site {run.site} to {run.analysis or 'take part'}{partners}."
    if run.run:
        yield f"Study: {run.study or 'none'}."
    if run.settings:
        yield f"Its options: {', '.join(f'{name} = {value}' for name, value in run.settings.items())}."
    if run.models:
        yield f"Model: {', '.join(run.models[-LISTED:])}."
    if run.columns:
        yield f"Columns summed: {', '.join(run.columns)}."
    if named := [name for name in run.described if name not in run.columns]:
        yield f"Columns {'only ' * bool(run.run)}named: {', '.join(named)}."
    if not run.masked + run.unmasked:
        yield "No sum left."
    else:
        yield f"{counted(run.unmasked, 'sum')} left UNMASKED." if run.unmasked else "Every sum was masked."
    if run.replies:
        kinds = (f"{kind} ({count:,}; {size(run.bytes[kind])})" for kind, count in run.replies.items())
        replies = counted(run.replies.total(), "reply", "replies")
        yield f"It sent {size(run.bytes.total())} in {replies}: {', '.join(kinds)}."
    yield from (f"REFUSED: {text}" for text in run.refused)
    yield from (f"Failed: {text}" for text in run.faults)
    if not run.refused:
        yield "Nothing was refused."
    yield from run.notes
    if run.budget:
        yield f"After it, {run.budget}."


def _meanings(book: Logbook) -> Iterator[str]:
    extras = {name for run in book.runs for name in run.extras}
    for kind in dict.fromkeys(kind for run in book.runs for kind in run.replies if kind in REQUESTS):
        entry = CATALOGUE[REQUESTS[kind]]
        unsure = any(kind in run.replies and not run.run for run in book.runs)
        parts = [
            extra.reveals if f"{kind}.{name}" in extras else f"Perhaps: {extra.reveals}"
            for name, extra in entry.extras.items()
            if unsure or f"{kind}.{name}" in extras
        ]
        yield " ".join([f"{kind}: {entry.reveals}", *parts])


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text), WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
