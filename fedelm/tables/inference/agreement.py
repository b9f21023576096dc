"""From the sites' descriptions to one task and one schema, whatever the order of the sites."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import product

import numpy as np

from fedelm.errors import InputError, require
from fedelm.tables.cells.times import CLOCK_PARTS, DATE_PARTS
from fedelm.tables.cells.words import given, in_order, keyed, keys_of
from fedelm.tables.description import Column, Description
from fedelm.tables.hints import IDENTIFYING, is_named
from fedelm.tables.inference.positive import check_matches, check_sites, negatives
from fedelm.tables.inference.tally import GRADES
from fedelm.tables.limits import MAX_CLASSES, MAX_LEVELS
from fedelm.tables.names import canonical, find_column, listing, require_column, suggest
from fedelm.tables.options import ColumnOptions, Task, split_code
from fedelm.tables.schema import EMPTY, Feature, LeftOut, Schema

Views = dict[str, Column]
"""One column as each site that has it describes it, by site."""

_CONTENTS = {"number": "numbers", "time": "dates or times"}
_REASONS = {
    "unsupported": "it holds lists, records or bytes",
    "mixed": "some of its cells cannot be read",
    "text": "it looks like free text; --categorical keeps it",
    "identifier": "it looks like an identifier; --categorical keeps it",
}


def infer_task(descriptions: Mapping[str, Description], options: ColumnOptions) -> Task:
    """The task that `options` gives, or else the one that the targets suggest."""
    targets = _targets(_by_column(descriptions), descriptions, options)
    if options.task:
        return options.task
    columns = [column for views in targets for column in _filled(views).values()]
    if len(targets) > 1:
        binary = options.positive or all(column.binary for column in columns)
        return "multilabel" if binary else "regression"
    if options.positive or any(column.kind == "category" for column in columns):
        _same_contents(_filled(targets[0]), unless=all(c.few or c.kind == "category" for c in columns))
        return "classification"
    recur = any(column.repeats for column in columns) or all(column.binary for column in columns)
    return "classification" if recur and all(column.few for column in columns) else "regression"


def agree(
    descriptions: Mapping[str, Description], options: ColumnOptions, declared: tuple[str, ...] = ()
) -> Schema:
    """The schema for descriptions that were made for `options.task`. Declared classes need no rows."""
    task = infer_task(descriptions, options)
    columns = _by_column(descriptions)
    for code in options.missing:
        later = [part.partition("=")[0] for part in code.partition("=")[2].split(",")[1:] if "=" in part]
        require(
            not columns.keys() & map(canonical, later),
            f"--missing takes one code, and {code!r} holds several. Repeat the option for each.",
        )
    if not any(description.restricted for description in descriptions.values()):
        _check_names(columns, options)
    for name, site in product(options.columns, descriptions):
        if not descriptions[site].sparse:
            offered = [column.name for column in descriptions[site].columns]
            require_column(name, offered, f"Site {site}", "--columns")
    targets = _targets(columns, descriptions, options)
    classes = _classes(targets, task, options, declared)
    roles = {canonical(name) for name in (*options.target, options.weight, options.duration) if name}
    others = (columns[key] for key in sorted(columns.keys() - roles))
    outcomes = [_column(views, descriptions, columns, options) for views in others]
    left_out = tuple(outcome for outcome in outcomes if isinstance(outcome, LeftOut))
    features = tuple(outcome for outcome in outcomes if isinstance(outcome, Feature))
    reasons = "".join(f" {column.name!r} is left out: {column.reason}." for column in left_out[:3])
    require(features, f"No column is left to learn from.{reasons or ' Add one beside the target.'}")
    return Schema(
        options=replace(options, task=task),
        task=task,
        targets=tuple(map(_name, targets)),
        classes=classes,
        negative=negatives({_name(views): _levels(views, options) for views in targets}, options),
        features=features,
        left_out=left_out,
    )


def is_a_scale(schema: Schema) -> bool:
    """Whether classes are many whole numbers close together that, unlike codes, do not begin at 0 or 1."""
    target = schema.targets[0] if schema.classes else ""
    field = schema.options.field(target)
    if field.levels or field.type == "string" or find_column(target, schema.options.categorical):
        return False
    values = given(schema.classes).numbers
    return bool(len(values) > GRADES and values.min() not in (0, 1) and np.ptp(values) < 2 * len(values))


def with_labels(classes: tuple[str, ...], labels: tuple[str, ...]) -> tuple[str, ...]:
    """The classes, as they are spelled, and any further labels, all in order."""
    known = set(keys_of(classes))
    further = {key: label for key, label in keyed(labels).items() if key not in known}
    return in_order([*zip(keys_of(classes), classes, strict=True), *further.items()])


def notes(descriptions: Mapping[str, Description], schema: Schema) -> Iterator[str]:
    columns = _by_column(descriptions)
    for feature in (feature for feature in schema.features if feature.duration):
        for site, view in _filled(columns[canonical(feature.name)]).items():
            if not view.duration:
                yield f"Column {feature.name!r} holds durations, so site {site}'s numbers count as seconds."


def _by_column(descriptions: Mapping[str, Description]) -> dict[str, Views]:
    columns: dict[str, Views] = defaultdict(dict)
    for site in sorted(descriptions):
        for column in descriptions[site].columns:
            columns[canonical(column.name)][site] = column
    return dict(columns)


def _commonest(spellings: Iterable[str]) -> str:
    """The spelling of most sites; in a tie, the one with the fewest capitals first."""
    votes = Counter(spellings)
    return max(votes, key=lambda spelling: (votes[spelling], spelling))


def _name(views: Views) -> str:
    return _commonest(column.name for column in views.values())


def _filled(views: Views) -> Views:
    return {site: column for site, column in views.items() if column.kind != "empty"}


def _levels(views: Views, options: ColumnOptions) -> tuple[str, ...]:
    field = options.field(_name(views))
    if field.levels:
        return in_order(keyed(field.levels, field).items())
    spellings = defaultdict(list)
    for column in views.values():
        for key, level in zip(keys_of(column.levels, field), column.levels, strict=True):
            spellings[key].append(level)
    levels = in_order({key: _commonest(texts) for key, texts in spellings.items()}.items())
    bands = derived.expression.bands if (derived := options.derived(_name(views))) else ()
    return tuple(band for band in bands if band in levels) or levels


def _check_names(columns: dict[str, Views], options: ColumnOptions) -> None:
    named = {"--ignore": options.ignore, "--categorical": options.categorical, "--group": options.group}
    readings = [(option, [name]) for option, names in named.items() for name in names]
    readings += [("--missing", [name for name, _ in split_code(code)]) for code in options.missing]
    for option, names in readings:
        if not any(name == "" or canonical(name) in columns or options.field(name).name for name in names):
            hint = suggest(names[0], [_name(views) for views in columns.values()])
            raise InputError(f"No site has a column {names[0]!r}, which {option} names. {hint}")


def _targets(
    columns: dict[str, Views], descriptions: Mapping[str, Description], options: ColumnOptions
) -> list[Views]:
    require(options.target or options.task, "There is no target. Name the column to predict with --target.")
    keys = [canonical(name) for name in options.target]
    others = [canonical(name) for name in (*options.ignore, options.weight, options.duration) if name]
    for name, key in zip(options.target, keys, strict=True):
        require(keys.count(key) == 1, f"--target names {name!r} twice. Name it once.")
        require(key not in others, f"{name!r} is a target, so no other option can name it too.")
        for site in sorted(descriptions.keys() - columns.get(key, {}).keys()):
            hint = suggest(name, [column.name for column in descriptions[site].columns])
            raise InputError(f"Site {site} has no column {name!r}, which --target names. {hint}")
        require(_filled(columns[key]), f"The target {name!r} is empty in every row. Check it and --missing.")
    return [columns[key] for key in keys]


def _classes(
    targets: list[Views], task: Task, options: ColumnOptions, declared: tuple[str, ...]
) -> tuple[str, ...]:
    require(
        task != "classification" or len(targets) == 1,
        "Classification takes one target. Name one, or pass --task multilabel for several of 0 and 1.",
    )
    if options.positive:
        require(task != "regression", "--positive makes classes, so it cannot go with --task regression.")
        _check_positive(targets, options)
        return ("0", "1") if task == "classification" else ()
    if task != "classification":
        wanted = "numbers" if task == "regression" else "0 and 1"
        for site, column in (view for views in targets for view in _filled(views).items()):
            require(
                column.binary or (column.kind == "number" and task == "regression"),
                f"Site {site}, column {column.name!r}: a {task} target must hold only {wanted}. "
                "Train on this target alone, or say with --positive which labels count as 1.",
            )
        return ()
    name = _name(targets[0])
    classes = with_labels(_levels(targets[0], options), declared)
    if options.duration and [*keys_of(classes)] == ["1"]:  # No one is censored.
        classes = ("0", *classes)
    require(
        len(classes) > 1,
        f"The sites name {'only' if classes else 'not even'} one class of the target {name!r}, and "
        "classification needs two. Add rows of another, or check --target and the rules on rare labels.",
    )
    require(
        len(classes) <= MAX_CLASSES,
        f"The target {name!r} has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
        "Check --target, or pass --task regression for a quantity.",
    )
    return classes


def _check_positive(targets: list[Views], options: ColumnOptions) -> None:
    labels = dict.fromkeys(label for views in targets for label in _levels(views, options))
    check_matches([*map(_name, targets)], tuple(labels), options.positive, options.field(_name(targets[0])))
    for views in targets:
        if not options.field(_name(views)).levels:
            check_sites(_name(views), {site: view.levels for site, view in views.items()}, options.positive)


def _column(
    views: Views, descriptions: Mapping[str, Description], columns: dict[str, Views], options: ColumnOptions
) -> Feature | LeftOut:
    name, filled = _name(views), _filled(views)
    if reason := options.why_unread(name) or _useless(filled):
        return LeftOut(name, reason)
    if lacking := [site for site in sorted(descriptions) if not (site in views or descriptions[site].sparse)]:
        if closed := [site for site in lacking if descriptions[site].restricted]:
            return LeftOut(name, f"site {closed[0]} does not offer it")
        if len(views) == 1 and len(descriptions) >= 3:
            return LeftOut(name, f"only site {next(iter(views))} has it")
        site = lacking[0]
        own = [other[site].name for other in columns.values() if site in other and not other.keys() & views]
        raise InputError(
            f"Site {site} has no column {name!r}, which site {next(iter(views))} has. "
            f"Add it there, or leave it out with --ignore {name!r}."
            + (f" Only site {site} has {listing(own)}: if it is the same, --rename it." if own else "")
        )
    if any(column.coded for column in filled.values()):
        filled = {site: column for site, column in filled.items() if column.kind != "number"}
    _same_contents(filled)
    described = list(filled.values())
    if described[0].kind == "number":
        return Feature(name, "number", duration=any(column.duration for column in described))
    if described[0].kind == "time":
        date, clock = any(column.date for column in described), any(column.clock for column in described)
        orders = {column.date_order for column in described} - {None}
        order = orders.pop() if len(orders) == 1 else None
        return Feature(name, "time", parts=DATE_PARTS * date + CLOCK_PARTS * clock, date_order=order)
    levels = _levels(filled, options)
    require(
        len(levels) <= MAX_LEVELS,
        f"Column {name!r} has {len(levels):,} levels over all sites, and the limit is {MAX_LEVELS:,}. "
        "Leave it out with --ignore.",
    )
    return Feature(name, "category", levels) if levels else LeftOut(name, "no site names any of its levels")


def _useless(filled: Views) -> str | None:
    """Why a column is of no use, even if every site should have it."""
    columns = filled.values()
    kinds = {column.kind for column in columns}
    if not kinds:
        return EMPTY
    if all(column.counter or column.kind == "identifier" for column in columns) and "number" in kinds:
        return "it looks like a row counter or an identifier; --categorical keeps it"
    if kinds == {"number", "identifier"} and is_named(_name(filled), IDENTIFYING):
        return _REASONS["identifier"]  # The site whose number is 1 took it for an answer.
    if "category" in kinds:
        kinds = {column.kind for column in columns if not column.tentative}
    elif kinds & _CONTENTS.keys():
        return None
    return next((reason for kind, reason in _REASONS.items() if kind in kinds), None)


def _same_contents(filled: Views, unless: bool = False) -> None:
    sites = {_CONTENTS.get(column.kind, "words"): site for site, column in reversed(filled.items())}
    if len(sites) > 1 and not unless:
        (one, here), (other, there), *_ = sorted(sites.items())
        raise InputError(
            f"Column {_name(filled)!r} holds {one} at site {here} but {other} at site {there}. Write it the "
            "same way at both, or settle it with --recode, --missing (a word for no value), --categorical "
            "or --ignore."
        )
