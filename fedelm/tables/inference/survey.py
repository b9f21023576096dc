"""A site's first pass over its table: check every cell, and learn what may be said about each column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from fedelm.errors import InputError, PolicyError, require
from fedelm.tables.cells.words import keys_of
from fedelm.tables.derived import cells_of, with_derived
from fedelm.tables.description import Column, Description
from fedelm.tables.doubts import Doubt
from fedelm.tables.hashing import RUN, row_hashes
from fedelm.tables.inference.breaches import Breaches
from fedelm.tables.inference.cell_doubts import check_totals
from fedelm.tables.inference.column_doubts import about_classes, about_feature
from fedelm.tables.inference.outcomes import check_negatives
from fedelm.tables.inference.tally import FEW, Role, Tally
from fedelm.tables.limits import MAX_CLASSES, MAX_LEVEL_LENGTH, MAX_LEVELS
from fedelm.tables.names import canonical, listing, repeats, require_column, same_name, suggest
from fedelm.tables.options import ColumnOptions, Disclosure, Task
from fedelm.tables.readers.sources import Source
from fedelm.tables.table import Chunk

EVERYTHING = Disclosure()


@dataclass(frozen=True)
class Survey:
    """What the pass found. It holds counts and labels, so it stays at the site; `describe` may leave."""

    rows: int
    source: Source
    options: ColumnOptions
    disclosure: Disclosure
    others: tuple[Column, ...]
    tallies: tuple[Tally, ...]
    problems: tuple[str, ...] = ()
    """In a preview, all that would stop a run."""

    @property
    def targets(self) -> list[Tally]:
        return [tally for tally in self.tallies if tally.role == "target"]

    def doubts(self, task: Task | None) -> list[Doubt]:
        classes = self.targets if task == "classification" and not self.options.positive else []
        found = (*self._findings, *(doubt for tally in classes for doubt in about_classes(tally)))
        return [*self.source.doubts(), *(doubt for doubt in found if isinstance(doubt, Doubt))]

    def notes(self) -> list[str]:
        return [*self.source.notes(), *(text for text in self._findings if isinstance(text, str))]

    @cached_property
    def _findings(self) -> list[Doubt | str]:
        columns = {column.name: column for column in self.others}
        in_order = any(
            tally.changes < 2 * len(tally.keys) <= min(2 * FEW, tally.rows / 5) for tally in self.targets
        )
        return [
            found
            for tally in self.tallies
            if tally.role != "target"
            for found in about_feature(tally, columns[tally.name], self.disclosure, in_order)
        ]

    def outcomes(self) -> list[str]:
        """Under `--positive`, which of each target's labels went to which class, with their rows."""
        sentences = []
        for tally in self.targets if self.options.positive else ():
            positive, sides = keys_of(self.options.positive, tally.field), (list[str](), list[str]())
            for text in tally.levels(EVERYTHING):
                (key,) = keys_of((text,), tally.field)
                sides[key in positive].append(f"{text!r} ({tally.keys[key]:,})")
            zero, one = (", ".join(side[:FEW] + ["..."] * (len(side) > FEW)) or "no label" for side in sides)
            sentences.append(f"In {tally.name!r}, class 1 is {one}, and class 0 is {zero}.")
        return sentences

    def describe(self, task: Task | None) -> Description:
        """The table as others may know it. A target's labels are named only for a task that has classes."""
        columns = [*self.others, *(self._target(tally, task) for tally in self.targets)]
        return Description(
            tuple(sorted(columns, key=lambda column: canonical(column.name))),
            sparse=self.source.sparse,
            restricted=self.disclosure.columns is not None,
        )

    def _target(self, tally: Tally, task: Task | None) -> Column:
        options = self.options
        if not (tally.keys or tally.crowded):
            return Column(tally.name, "empty")
        labels = options.positive or canonical(tally.name) in map(canonical, options.categorical)
        if task != "regression" and options.task != "regression":
            labels = labels or tally.field.levels or tally.field.type == "string"
        numeric = tally.mostly_numbers and not labels
        if (task or options.task) == "classification":
            numeric &= not tally.words
        if numeric or (task == "regression" and not labels):
            tally.check("number")
        levels: tuple[str, ...] = ()
        if task == "classification" or (task and options.positive):
            require(
                not tally.crowded and len(tally.keys) <= MAX_CLASSES,
                f"{self.source.name}, column {tally.name!r}: the target has more than {MAX_CLASSES:,} "
                "classes, which is the limit. Check --target, or pass --task regression for a quantity.",
            )
            require(
                tally.field.levels or not tally.exceeds(self.disclosure),
                f"The target {tally.name!r} has more classes than the site's rule `max_levels` lets it name. "
                "Raise the rule, or list them in a --dictionary.",
            )
            levels = tally.levels(self.disclosure)
            require(
                (numeric and tally.whole)
                or tally.field.levels
                or not tally.looks_unique
                or len(tally.keys) <= FEW,
                f"{self.source.name}, column {tally.name!r}: nearly every row has a label of its own, "
                "so there are no classes to learn. Check --target. If it is a quantity, --task regression "
                "shows any cell that is no number.",
            )
            if options.positive:
                check_negatives(self.source, tally.name, tally.keys, options)
        if not numeric:
            return Column(
                tally.name,
                "category",
                levels,
                binary=bool(tally.field.levels) and set(tally.field.levels) <= {"0", "1"},
            )
        signs = tally.keys.keys() == {"-1", "1"}
        few = tally.declared or (
            tally.whole and not tally.crowded and len(tally.keys) <= FEW and not tally.graded
        )
        return Column(
            tally.name,
            "number",
            levels,
            binary=few and tally.keys.keys() <= {"0", "1"},
            few=few,
            counts=tally.whole and tally.unsigned,
            repeats=few and (tally.declared or signs or 2 * len(tally.keys) <= tally.keys.total()),
        )


def survey(
    source: Source,
    options: ColumnOptions,
    disclosure: Disclosure = EVERYTHING,
    *,
    on_rows: Callable[[int], None] | None = None,
    preview: bool = False,
) -> Survey:
    """Read the whole source once. `on_rows` hears the running count of rows.

    In a `preview`, or without a target, a column with bad cells is described as `mixed` and is no error,
    because a run's `--missing` or `--ignore` may yet settle it. The survey then lists its `problems`.
    """
    targets, weight, duration = _named_columns(source, options, disclosure)
    preview, problems = preview or not targets, list[str]()

    def report(error: InputError) -> None:
        if not preview:
            raise error
        problems.append(f"{error.message} {error.detail}".strip())

    ignored = {canonical(name) for name in with_derived(source.columns, options) if options.why_unread(name)}
    ignored -= set(map(canonical, targets))
    categorical = set(map(canonical, options.categorical))
    offered, again = _offered(with_derived(source.columns, options), disclosure), repeats(source.columns)
    tallies, others = [], []
    for name, first in again.items():
        if first in offered and not ignored & {canonical(name), canonical(first)}:
            report(same_name(source.name, source.columns, first, name))
    for name in offered:
        key = canonical(name)
        if name in again and key not in ignored:
            continue
        if name not in targets and (name in (weight, duration) or key in ignored):
            others.append(Column(name, "number" if name in (weight, duration) else "unread"))
        else:
            role: Role = "target" if name in targets else "category" if key in categorical else "feature"
            tallies.append(Tally(name, role, source.in_memory, options.field(name)))
    if lacking := _lacking(source, options, disclosure):
        spare = [name for name in offered if not options.field(name).name]
        hint = suggest(lacking[0], spare, noun="other columns") if spare else ""
        problem = f"{source.name} has no column {listing(lacking)}, which the dictionary lists."
        report(InputError(f"{problem} Add it, or pass --rename OLD=NEW or --ignore. {hint}".strip()))

    rows, breaches, openings = 0, Breaches(), dict[bytes, str]()
    keys = set(map(canonical, options.group if disclosure.min_level_count > 1 else ()))
    grouping = sorted(name for name in source.columns if canonical(name) in keys)
    for chunk in source.chunks(on_rows):
        rows += len(chunk.batch)
        if source.tables[1:]:
            _check_copy(chunk, openings)
        groups = row_hashes(chunk.batch.select(grouping)) if grouping else None
        if weight:
            breaches.add(cells := cells_of(chunk, weight, options))
            cells.weights()
        if duration:
            breaches.add(cells := cells_of(chunk, duration, options))
            cells.follow_ups()
        for tally in tallies:
            breaches.add(cells := cells_of(chunk, tally.name, options, tally.role == "category" or None))
            tally.add(cells)
            if groups is not None:
                tally.add_groups(cells, groups, disclosure.min_level_count)
            if tally.crowded and tally.role == "category":
                raise InputError(
                    f"{source.name}, column {tally.name!r}: a category may have {MAX_LEVELS:,} levels of "
                    f"{MAX_LEVEL_LENGTH:,} characters, and this one has more. Leave it out with --ignore."
                )
    require(
        rows or source.tables[0].sieve,
        f"{source.name} has no rows of data. Export it again, or leave this site out.",
    )
    if not preview:
        breaches.check()
    problems += breaches.listed()
    check_totals([fault for tally in tallies for fault in tally.sums], sum(t.numbers > 0 for t in tallies))

    for tally in (tally for tally in tallies if tally.role != "target"):
        column = Column(tally.name, "mixed")
        try:
            if preview and tally.role == "feature" and tally.lone_code and not tally.id_name:
                tally.check("number")
            column = column if tally.name in breaches.columns else tally.feature(disclosure)
        except InputError as error:
            report(error)
        others.append(column)
    return Survey(rows, source, options, disclosure, tuple(others), tuple(tallies), tuple(problems))


def _check_copy(chunk: Chunk, openings: dict[bytes, str]) -> None:
    """A file that begins as another did. `openings` gathers the beginnings of a folder's files."""
    table = chunk.table
    if chunk.start or 2 * len(set(hashes := row_hashes(chunk.batch[:RUN]))) < RUN:
        return
    if (other := openings.setdefault(hashes.tobytes(), table.name)) != table.name:
        table.account.doubts["copy"] = Doubt(
            table.name,
            f"{table.name} begins with the same rows as {other}. If it is a copy or a later export, "
            "those rows count twice: move one of the two out.",
        )


def _lacking(source: Source, options: ColumnOptions, disclosure: Disclosure) -> list[str]:
    """The dictionary's fields that the table should have and does not."""
    if source.sparse or not options.dictionary:
        return []
    excused = set(map(canonical, source.columns))
    names = [field.name for field in options.dictionary.fields if canonical(field.name) not in excused]
    return _offered([name for name in names if not options.why_unread(name)], disclosure)


def _offered(columns: Sequence[str], disclosure: Disclosure) -> list[str]:
    allowed = set(map(canonical, columns if disclosure.columns is None else disclosure.columns))
    return [column for column in columns if canonical(column) in allowed]


def _named_columns(
    source: Source, options: ColumnOptions, disclosure: Disclosure
) -> tuple[list[str], str | None, str | None]:
    """The targets, weight and duration as the source spells them, if its rules allow those and the group."""
    columns = _offered(with_derived(source.columns, options), disclosure)

    def find(name: str, option: str) -> str:
        if not _offered([name], disclosure):
            raise PolicyError(
                f"The site's rule `columns` does not allow {name!r}, which {option} names. "
                "Choose another column, or ask the site to add it to the rule."
            )
        title = "" if source.in_memory else "If that is a title, name its line in --skip-rows."
        return require_column(name, columns, source.name, option, title)

    targets = [find(name, "--target") for name in options.target]
    for name in options.group:
        find(name, "--group")
    weight, duration = options.weight, options.duration
    return targets, weight and find(weight, "--weight"), duration and find(duration, "--duration")
