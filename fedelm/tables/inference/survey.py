"""A site's first pass over its table: check every cell, and learn what may be said about each column."""

from collections.abc import Callable, Sequence
from functools import cached_property

from fedelm.errors import InputError, PolicyError, require
from fedelm.tables.cells.column import Cells
from fedelm.tables.cells.words import keys_of
from fedelm.tables.derived import cells_of, with_derived
from fedelm.tables.description import Column, Description
from fedelm.tables.doubts import Doubt
from fedelm.tables.hashing import row_hashes
from fedelm.tables.inference.breaches import Breaches
from fedelm.tables.inference.positive import check_negatives
from fedelm.tables.inference.table_doubts import CellChecks, about_classes, about_feature
from fedelm.tables.inference.tally import FEW, Role, Tally
from fedelm.tables.limits import MAX_CLASSES, MAX_LEVEL_LENGTH, MAX_LEVELS
from fedelm.tables.names import canonical, find_column, listing, repeats, require_column, same_name, suggest
from fedelm.tables.options import ColumnOptions, Disclosure, Task
from fedelm.tables.readers.sources import Source
from fedelm.tables.table import Chunk

EVERYTHING = Disclosure()


def survey(
    source: Source,
    options: ColumnOptions,
    rules: Disclosure = EVERYTHING,
    *,
    on_rows: Callable[[int], None] | None = None,
    preview: bool = False,
) -> "Survey":
    """Read the whole source once. `on_rows` hears the running count of rows.

    In a `preview`, or without a target, a column with bad cells is described as `mixed` and is no error,
    because a run's `--missing` or `--ignore` may yet settle it. The survey then lists its `problems`.
    """
    found = Survey(source, options, rules, preview or not options.target)
    for chunk in source.chunks(on_rows):
        found.add(chunk)
    found.finish()
    return found


class Survey:
    """What the pass found. It holds counts and labels, so it stays at the site; `describe` may leave."""

    def __init__(self, source: Source, options: ColumnOptions, rules: Disclosure, preview: bool) -> None:
        self.source, self.options, self._rules, self._preview = source, options, rules, preview
        self.rows, self.tallies, self.problems = 0, list[Tally](), list[str]()
        self._breaches, self._checks = Breaches(), CellChecks()
        offered, again = self._offered(with_derived(source.columns, options)), repeats(source.columns)
        targets = [self._find(name, offered, "--target") for name in options.target]
        self._group = sorted({self._find(name, offered, "--group") for name in options.group})
        self._weight = options.weight and self._find(options.weight, offered, "--weight")
        self._duration = options.duration and self._find(options.duration, offered, "--duration")
        self._inputs: dict[str, Column] = {}
        """Each column but the targets, once its kind is known."""
        ignored = {name for name in (*offered, *again) if name not in targets and options.why_unread(name)}
        for name, first in again.items():
            if first in offered and not ignored & {name, first}:
                self._report(same_name(source.name, source.columns, first, name))
        for name in (name for name in offered if name not in again or name in ignored):
            if name in (self._weight, self._duration) and name not in targets:
                self._inputs[name] = Column(name, "number")
            elif name in ignored:
                self._inputs[name] = Column(name, "unread")
            else:
                role: Role = "category" if find_column(name, options.categorical) else "feature"
                role = "target" if name in targets else role
                self.tallies.append(Tally(name, role, source.in_memory, options.field(name), rules))
        self.targets = [tally for tally in self.tallies if tally.role == "target"]
        self._check_dictionary(offered)

    def _offered(self, columns: Sequence[str]) -> list[str]:
        allowed = set(map(canonical, columns if self._rules.columns is None else self._rules.columns))
        return [column for column in columns if canonical(column) in allowed]

    def _find(self, name: str, offered: list[str], option: str) -> str:
        if not self._offered([name]):
            raise PolicyError(
                f"The site's rule `columns` does not allow {name!r}, which {option} names. "
                "Choose another column, or ask the site to add it to the rule."
            )
        title = "" if self.source.in_memory else "If that is a title, name its line in --skip-rows."
        return require_column(name, offered, self.source.name, option, title)

    def _check_dictionary(self, offered: list[str]) -> None:
        source, options, present = self.source, self.options, set(map(canonical, self.source.columns))
        fields = options.dictionary.fields if options.dictionary and not source.sparse else ()
        absent = (field.name for field in fields if canonical(field.name) not in present)
        if lacking := self._offered([name for name in absent if not options.why_unread(name)]):
            spare = [name for name in offered if not options.field(name).name]
            hint = f" {suggest(lacking[0], spare, noun='other columns')}" if spare else ""
            problem = f"{source.name} has no column {listing(lacking)}, which the dictionary lists."
            self._report(InputError(f"{problem} Add it, or pass --rename OLD=NEW or --ignore.{hint}"))

    def _report(self, error: InputError) -> None:
        if not self._preview:
            raise error
        self.problems.append(f"{error.message} {error.detail}".strip())

    def add(self, chunk: Chunk) -> None:
        self.rows += len(chunk.batch)
        if self.source.tables[1:]:
            self._checks.check_copy(chunk)
        counts_people = self._group and self._rules.min_level_count > 1
        groups = row_hashes(chunk.batch.select(self._group)) if counts_people else None
        for name, check in (self._weight, Cells.weights), (self._duration, Cells.follow_ups):
            if name:
                self._breaches.add(cells := cells_of(chunk, name, self.options))
                check(cells)
        for tally in self.tallies:
            cells = cells_of(chunk, tally.name, self.options, tally.role == "category" or None)
            self._breaches.add(cells)
            self._checks.add(tally, cells, tally.add(cells))
            if groups is not None:
                tally.add_groups(cells, groups)
            if tally.crowded and tally.role == "category":
                raise InputError(
                    f"{self.source.name}, column {tally.name!r}: a category may have {MAX_LEVELS:,} levels "
                    f"of {MAX_LEVEL_LENGTH:,} characters, and this one has more. Leave it out with --ignore."
                )

    def finish(self) -> None:
        source, tallies = self.source, self.tallies
        problem = f"{source.name} has no rows of data. Export it again, or leave this site out."
        require(self.rows or source.tables[0].sieve, problem)
        if not self._preview:
            self._breaches.check()
        self.problems += self._breaches.listed()
        self._checks.check_totals(sum(tally.numbers > 0 for tally in tallies))
        for tally in (tally for tally in tallies if tally.role != "target"):
            self._inputs[tally.name] = Column(tally.name, "mixed")
            try:
                if self._preview and tally.role == "feature" and tally.lone_code and not tally.id_name:
                    tally.check("number")
                if tally.name not in self._breaches.columns:
                    self._inputs[tally.name] = tally.feature()
            except InputError as error:
                self._report(error)

    def doubts(self, task: Task | None) -> list[Doubt]:
        classes = self.targets if task == "classification" and not self.options.positive else []
        found = (*self._findings, *(doubt for tally in classes for doubt in about_classes(tally)))
        return [*self.source.doubts(), *(doubt for doubt in found if isinstance(doubt, Doubt))]

    def notes(self) -> list[str]:
        return [*self.source.notes(), *(text for text in self._findings if isinstance(text, str))]

    @cached_property
    def _findings(self) -> list[Doubt | str]:
        in_order = any(y.changes < 2 * len(y.keys) <= min(2 * FEW, y.rows / 5) for y in self.targets)
        inputs = (tally for tally in self.tallies if tally.role != "target")
        return [found for each in inputs for found in about_feature(each, self._inputs[each.name], in_order)]

    def outcomes(self) -> list[str]:
        """Under `--positive`, which of each target's labels went to which class, with their rows."""
        sentences = []
        for tally in self.targets if self.options.positive else ():
            positive, sides = keys_of(self.options.positive, tally.field), (list[str](), list[str]())
            for text in tally.levels(every=True):
                (key,) = keys_of((text,), tally.field)
                sides[key in positive].append(f"{text!r} ({tally.keys[key]:,})")
            zero, one = (", ".join(side[:FEW] + ["..."] * (len(side) > FEW)) or "no label" for side in sides)
            sentences.append(f"In {tally.name!r}, class 1 is {one}, and class 0 is {zero}.")
        return sentences

    def describe(self, task: Task | None) -> Description:
        """The table as others may know it. A target's labels are named only for a task that has classes."""
        columns = [*self._inputs.values(), *(self._target(tally, task) for tally in self.targets)]
        columns.sort(key=lambda column: canonical(column.name))
        return Description(tuple(columns), self.source.sparse, restricted=self._rules.columns is not None)

    def _target(self, tally: Tally, task: Task | None) -> Column:
        name, options, listed, keys = tally.name, self.options, tally.field.levels, tally.keys.keys()
        if not (keys or tally.crowded):
            return Column(name, "empty")
        labels = bool(options.positive or find_column(name, options.categorical))
        if "regression" not in (task, options.task):
            labels |= bool(listed) or tally.field.type == "string"
        worded = tally.words and (task or options.task) == "classification"
        numeric = tally.mostly_numbers and not (labels or worded)
        if numeric or (task == "regression" and not labels):
            tally.check("number")
        has_classes = task == "classification" or (task and options.positive)
        levels = self._classes(tally, numeric) if has_classes else ()
        if not numeric:
            return Column(name, "category", levels, binary=bool(listed) and {*listed} <= {"0", "1"})
        few = tally.declared or (tally.whole and not tally.crowded and len(keys) <= FEW and not tally.graded)
        recur = few and (tally.declared or keys == {"-1", "1"} or 2 * len(keys) <= tally.keys.total())
        binary, counts = few and keys <= {"0", "1"}, tally.whole and tally.unsigned
        return Column(name, "number", levels, binary=binary, few=few, repeats=recur, counts=counts)

    def _classes(self, tally: Tally, numeric: bool) -> tuple[str, ...]:
        where, listed = f"{self.source.name}, column {tally.name!r}", tally.field.levels
        require(
            not tally.crowded and len(tally.keys) <= MAX_CLASSES,
            f"{where}: the target has more than {MAX_CLASSES:,} classes, which is the limit. "
            "Check --target, or pass --task regression for a quantity.",
        )
        require(
            listed or not tally.exceeds,
            f"The target {tally.name!r} has more classes than the site's rule `max_levels` lets it name. "
            "Raise the rule, or list them in a --dictionary.",
        )
        require(
            (numeric and tally.whole) or listed or not tally.looks_unique or len(tally.keys) <= FEW,
            f"{where}: nearly every row has a label of its own, so there are no classes to learn. "
            "Check --target. If it is a quantity, --task regression shows any cell that is no number.",
        )
        if self.options.positive:
            check_negatives(self.source.chunks(), tally.name, tally.keys, self.options)
        return tally.levels()
