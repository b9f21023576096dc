"""A cohort and an explanation, as tables of plain text."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fedelm.model.findings import Cohort, ColumnSummary, Effect, Exclusion, Explanation, Group
from fedelm.model.private import Guarantee
from fedelm.tables.cells.times import YEAR
from fedelm_cli.listings import INDENT, Listing
from fedelm_cli.text import NOISE, counted, figure, guarantee_of, percent, places_for, some, to_places

HIDDEN = "*"
HIDING = f"{HIDDEN} Hidden: a count from 1 to 4, a figure of so few rows, or one that would give those away."
_PARTS = {"season": "month"}
_NAMES = {
    "season": "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec",
    "weekday": "Mon Tue Wed Thu Fri Sat Sun",
}


def exclusions(steps: Sequence[Exclusion]) -> Listing:
    rows = [(step.condition, _count(step.rows)) for step in steps]
    return Listing("Conditions, in turn", rows, ("Rows had to meet", "Excluded"))


def noise_note(privacy: Guarantee | None) -> str:
    return f"Every figure has noise, for differential privacy: {guarantee_of(privacy)}." if privacy else ""


def cohort_tables(cohort: Cohort) -> list[Listing]:
    whole, outcomes, sites = ([g for g in _named(cohort) if g.by == by] for by in ("all", "outcome", "site"))
    tables = [_table(f"The cohort at {some(cohort.site_names)}", [*whole, *(outcomes or sites)], whole[0])]
    if outcomes and sites:
        tables.append(_table("By site", sites, whole[0]))
    return [exclusions(cohort.exclusions), *tables, survival_table(cohort)]


def whole_table(cohort: Cohort) -> Listing:
    return _table("The cohort", _named(cohort), cohort.groups[0])


def _named(cohort: Cohort) -> list[Group]:
    return [
        replace(g, name=f"{cohort.targets[0]} = {g.name}") if g.by == "outcome" else g for g in cohort.groups
    ]


def survival_table(cohort: Cohort) -> Listing:
    rows = []
    for name, curve in (cohort.survival or {}).items():
        shares = dict(zip(curve.times, zip(curve.survival, curve.low, curve.high, strict=True), strict=True))
        for time, followed in curve.at_risk:
            share, low, high = map(percent, shares.get(time, (1, 1, 1)))
            interval = f"{low} to {high}" * bool(time)
            rows.append((name * (not time), f"{time:,.12g}", f"{followed:,}", share, interval))
    header = ("", "Time", "At risk", "Without the event", "95% interval")
    return Listing("Survival, by Kaplan and Meier", rows, header)


def cohort_notes(cohort: Cohort) -> list[str]:
    if cohort.privacy:
        return [noise_note(cohort.privacy), "A count of missing cells that is within the noise is not shown."]
    notes = [HIDING] * any(HIDDEN in row[1:] for table in cohort_tables(cohort) for row in table.rows)
    if cohort.skipped_rows != 0:
        skipped = "A few rows" if cohort.skipped_rows is None else counted(cohort.skipped_rows, "row")
        notes.append(f"{skipped} had no target, a rare class or a weight of 0, and stayed out.")
    return notes


def _table(title: str, groups: list[Group], whole: Group) -> Listing:
    rows, margin = [("Rows", *(_count(group.rows) for group in groups))], whole.margin or 0
    if margin:
        rows.append((f"{INDENT}noise in each count, 95%", *(f"+/- {g.margin:,.0f}" for g in groups)))
    by_name = [{column.name: column for column in group.columns} for group in groups]
    for column in whole.columns:
        lines = [
            list(_lines(column, own[column.name], group.rows, margin)) if column.name in own else []
            for group, own in zip(groups, by_name, strict=True)
        ]
        for at, (label, _) in enumerate(_lines(column, column, None, margin)):
            rows.append((label, *(own[at][1] if own else "" for own in lines)))
    return Listing(title, rows, ("", *(group.name for group in groups)))


def _lines(
    whole: ColumnSummary, own: ColumnSummary, rows: int | None, margin: float
) -> Iterator[tuple[str, str]]:
    """A column's labels, and one group's figures. These end at the third digit of the whole's spread."""
    spread = (whole.quartiles[-1] - whole.quartiles[0] if whole.quartiles else 0) or whole.sd or 0
    places = places_for(spread or whole.mean or 0)

    def value(number: float) -> str:
        if whole.dated:
            moment = np.datetime64(round((number - 1970) * YEAR), "s")
            return str(np.datetime_as_string(moment, "D" if spread < 1 else "M"))
        return f"{round(number, places) + 0.0:,.12g}"

    lacking = "n/a" if own.intervals is not None or (rows is not None and own.missing == rows) else HIDDEN
    quartiles = "{1} ({0} to {2})".format(*map(value, own.quartiles)) if own.quartiles else lacking
    if whole.levels is not None or whole.mean is None:
        yield whole.name, ""
        yield from ((INDENT + level, _count((own.levels or {})[level], rows)) for level in whole.levels or ())
    elif whole.dated:
        yield f"{whole.name}, median (quartiles)", quartiles
    else:
        mean, sd = (to_places(number or 0, places) for number in (own.mean, own.sd))
        yield f"{whole.name}, mean (SD)", lacking if own.mean is None else f"{mean} ({sd})"
        yield f"{INDENT}median (quartiles)", quartiles
    if whole.intervals:
        for name in ("median",) if whole.dated else ("mean", "SD", "median"):
            ends = (own.intervals or {}).get(name.lower(), ())
            texts = (value(end) if name == "median" else to_places(end, places) for end in ends)
            yield f"{INDENT}{NOISE}: {name}", " to ".join(texts)
    if whole.missing is None or whole.missing > margin or (whole.levels is None and whole.mean is None):
        yield f"{INDENT}missing", _count(own.missing, rows)


def _count(count: int | None, rows: int | None = None) -> str:
    return HIDDEN if count is None else f"{count:,} ({count / rows:.1%})" if rows and count else f"{count:,}"


def importance(explanation: Explanation) -> Listing:
    return Listing(
        f"Importance, on {counted(explanation.rows, 'row')} of {some(explanation.site_names)}",
        [(name, figure(size)) for name, size in explanation.importance.items()],
        ("Column", f"Mean shift, in {explanation.unit}"),
    )


def name_of(effect: Effect) -> str:
    return f"{effect.column} ({_PARTS.get(effect.part, effect.part)})" if effect.part else effect.column


def settings_of(effect: Effect) -> list[str]:
    """A name for each of its predictions."""
    names = _NAMES.get(effect.part or "", "").split()
    return names or [*(f"{value:.10g}" for value in effect.values), *effect.levels]


def effect_table(effect: Effect, outputs: Sequence[str]) -> Listing:
    named = zip(settings_of(effect), effect.predictions, strict=True)
    rows = [(name, *map(figure, means)) for name, means in named]
    return Listing(f"Effect of {name_of(effect)}", rows, ("Set to", *outputs))
