"""A site's first pass over its table: check every cell, and learn what may be said about each column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fedelm.errors import InputError, PolicyError, require
from fedelm.tables.cells.column import Cells
from fedelm.tables.description import Column, Description
from fedelm.tables.inference.tally import FEW, Role, Tally
from fedelm.tables.limits import MAX_CLASSES, MAX_LEVEL_LENGTH, MAX_LEVELS
from fedelm.tables.names import canonical, require_column
from fedelm.tables.options import ColumnOptions, Disclosure, Task
from fedelm.tables.readers.sources import Source

EVERYTHING = Disclosure()


@dataclass(frozen=True)
class Survey:
    """What the pass found. It holds counts and labels, so it stays at the site; `describe` may leave."""

    rows: int
    source: Source
    options: ColumnOptions
    disclosure: Disclosure
    others: tuple[Column, ...]
    targets: tuple[Tally, ...]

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
            levels = tally.levels(self.disclosure)
            require(
                (numeric and tally.whole) or not tally.looks_unique or len(tally.keys) <= FEW,
                f"{self.source.name}, column {tally.name!r}: nearly every row has a label of its own, "
                "so there are no classes to learn. Check --target.",
            )
        if not numeric:
            return Column(tally.name, "category", levels)
        signs = tally.keys.keys() == {"-1", "1"}
        few = tally.declared or (tally.whole and not tally.crowded and len(tally.keys) <= FEW)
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
) -> Survey:
    """Read the whole source once. `on_rows` hears the running count of rows.

    Without a target this is a preview: a column with bad cells is described as `mixed` and is no error,
    because a run's `--missing` or `--ignore` may yet settle it.
    """
    targets, weight = _named_columns(source, options, disclosure)
    ignored, categorical = set(map(canonical, options.ignore)), set(map(canonical, options.categorical))
    tallies, others = [], []
    for name in _offered(source.columns, disclosure):
        key = canonical(name)
        if name not in targets and (name == weight or key in ignored):
            others.append(Column(name, "number" if name == weight else "unread"))
        else:
            role: Role = "target" if name in targets else "category" if key in categorical else "feature"
            tallies.append(Tally(name, role, source.in_memory))

    rows = 0
    codes = [options.missing_codes(tally.name) for tally in tallies]
    for chunk in source.chunks(on_rows):
        rows += len(chunk.batch)
        if weight:
            Cells(chunk, weight, options.missing_codes(weight)).weights()
        for tally, its_codes in zip(tallies, codes, strict=True):
            tally.add(Cells(chunk, tally.name, its_codes))
            if tally.crowded and tally.role == "category":
                raise InputError(
                    f"{source.name}, column {tally.name!r}: a category may have {MAX_LEVELS:,} levels of "
                    f"{MAX_LEVEL_LENGTH:,} characters, and this one has more. Leave it out with --ignore."
                )
    require(rows, f"{source.name} has no rows of data. Export it again, or leave this site out.")

    others += [_feature(tally, disclosure, not targets) for tally in tallies if tally.role != "target"]
    kept = tuple(tally for tally in tallies if tally.role == "target")
    return Survey(rows, source, options, disclosure, tuple(others), kept)


def _feature(tally: Tally, disclosure: Disclosure, preview: bool) -> Column:
    try:
        return tally.feature(disclosure)
    except InputError:
        if not preview:
            raise
        return Column(tally.name, "mixed")


def _offered(columns: Sequence[str], disclosure: Disclosure) -> list[str]:
    allowed = set(map(canonical, columns if disclosure.columns is None else disclosure.columns))
    return [column for column in columns if canonical(column) in allowed]


def _named_columns(
    source: Source, options: ColumnOptions, disclosure: Disclosure
) -> tuple[list[str], str | None]:
    """The targets and the weight as this source spells them, once its rules allow them and the group."""
    columns = _offered(source.columns, disclosure)

    def find(name: str, option: str) -> str:
        if not _offered([name], disclosure):
            raise PolicyError(
                f"The site's rule `columns` does not allow {name!r}, which {option} names. "
                "Choose another column, or ask the site to add it to the rule."
            )
        title = "" if source.in_memory else "If that is a title, remove the lines above the header."
        return require_column(name, columns, source.name, option, title)

    targets = [find(name, "--target") for name in options.target]
    for name in options.group:
        find(name, "--group")
    return targets, find(options.weight, "--weight") if options.weight else None
