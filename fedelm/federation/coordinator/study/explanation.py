"""What drives a model: each column's importance, and its effect on the mean prediction."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import require
from fedelm.features.encoding import feature_names
from fedelm.federation.coordinator.cells import cells_of
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.small_cells import by_category, counted
from fedelm.federation.coordinator.study.cohort import FEWEST_RANKED, MOST_LEVELS
from fedelm.federation.coordinator.study.columns import measured
from fedelm.federation.protocol.columns import CellCounts
from fedelm.federation.protocol.limits import CODES
from fedelm.federation.protocol.scoring import CountScores, without_targets
from fedelm.federation.protocol.study import CountCohort, Explain, Setting
from fedelm.model.findings import FEWEST, Effect, Explanation
from fedelm.model.network import Model
from fedelm.tables.cells.times import DAY, YEAR, calendar
from fedelm.tables.schema import MISSING, Schema

POINTS = 10
"""A number's effect is taken at the middles of so many equal runs of its values, at most."""
PREDICTIONS, FEWEST_SAMPLED = 400_000, 300
"""The rows are sampled so that about this many predictions are made, but no fewer rows than this are used."""
GAP = "(missing)"
_MONDAY = 4 * DAY
_CYCLES = {
    "season": {month + 1.0: (month + 0.5) * YEAR / 12 for month in range(12)},
    "weekday": {day + 1.0: _MONDAY + day * DAY for day in range(7)},
    "hour": {float(hour): hour * DAY / 24 for hour in range(0, 24, 2)},
}
"""For each month, day from Monday, and hour: a moment that has it."""

Trial = tuple[Effect, list[Setting]]


def explanation(federation: Federation, model: Model) -> Explanation:
    schema = model.schema
    request = CountCohort(without_targets(schema))
    found, counts = counted(federation, request), federation.total(replace(request, in_rows=True))
    people, filled = found.people, counts.numbers[:, :, 0]
    enough = counts.rows[0] >= FEWEST_RANKED and people.groups[0] >= FEWEST
    require(enough, f"It takes {FEWEST_RANKED} rows of {FEWEST} people to explain a model: give more.")
    ample = (filled >= FEWEST_RANKED) & ~found.few
    quantiles = measured(federation, request.schema, filled, ample, ample, _shares(filled)).quantiles[0]
    cells_of(federation, CountScores(model, None, labelled=False))
    used = set(feature_names(schema, model.encoding.inputs))
    trials = [*_of_numbers(schema, counts, people, quantiles), *_of_categories(schema, counts, people)]
    trials = [(effect, settings) for effect, settings in trials if settings[1:] and effect.column in used]
    settings = tuple(setting for _, own in trials for setting in own)
    sample = max(PREDICTIONS / (len(settings) + len(used) + 1), FEWEST_SAMPLED)
    sums = federation.total(Explain(model, settings, min(sample / counts.rows[0], 1.0)))
    if sums.rows[1] < FEWEST_RANKED:  # Rows that are alike share a hash, so a few may stand for all.
        sums = federation.total(Explain(model, settings, 1.0))
    rows = int(sums.rows[1])
    means = iter((sums.predictions / rows).tolist())
    sizes = {
        feature.name: float(total / rows) for feature, total in zip(schema.features, sums.shifts, strict=True)
    }
    if (exposure := model.encoding.exposure) is not None:  # It scales the count, and leaves the rate alone.
        del sizes[schema.number_features[exposure].name]
    effects = [replace(effect, predictions=tuple(tuple(next(means)) for _ in own)) for effect, own in trials]
    return Explanation(
        site_names=federation.sites,
        rows=rows,
        outputs=(f"{schema.targets[0]} by {model.horizon:,.12g}",)
        if model.horizon
        else schema.classes[-schema.outputs :] or schema.targets,
        unit=_unit_of_shifts(model),
        importance=dict(sorted(sizes.items(), key=lambda item: -item[1])),
        effects=tuple(sorted(effects, key=lambda effect: -sizes[effect.column])),
    )


def _shares(filled: Array) -> Array:
    """Each falls on a value, so that none lies between two codes."""
    runs, last = np.clip(filled // FEWEST_RANKED, 2, POINTS)[..., None], np.maximum(filled - 1, 1)[..., None]
    return np.asarray(np.round((np.minimum(np.arange(POINTS), runs - 1) + 0.5) / runs * last) / last)


def _of_numbers(schema: Schema, counts: CellCounts, people: CellCounts, quantiles: Array) -> Iterator[Trial]:
    parts = [part for item in schema.features if item.kind != "category" for part in item.parts or [None]]
    for column, (feature, part) in enumerate(zip(schema.number_features, parts, strict=True)):
        given, all_coded = counts.numbers[0, column, 0], counts.numbers[0, column, 3:].sum()
        _, lacking, _, *coded = people.numbers[0, column]
        if part in (None, "year"):
            values = np.unique(quantiles[column][~np.isnan(quantiles[column])]).tolist()
            if all_coded == given:
                values = [float(code) for code, count in zip(CODES, coded, strict=True) if count >= FEWEST]
            gaps = [None] * int(part is None and lacking >= FEWEST)
            effect = Effect(
                column=feature.name,
                part=part,
                values=tuple(values),
                levels=(GAP,) * len(gaps),
                predictions=(),
            )
            yield effect, [Setting(True, (column,), (value,)) for value in (*values, *gaps)]
        elif part and part.endswith(" sine"):
            cycle = part.removesuffix(" sine")
            waves = (part, f"{cycle} cosine")
            columns = tuple(schema.numbers.index(f"{feature.name} ({wave})") for wave in waves)
            points = np.array([calendar(np.array([*_CYCLES[cycle].values()], float), wave) for wave in waves])
            effect = Effect(column=feature.name, part=cycle, values=tuple(_CYCLES[cycle]), predictions=())
            yield effect, [Setting(True, columns, tuple(point)) for point in points.T.tolist()]


def _of_categories(schema: Schema, counts: CellCounts, people: CellCounts) -> Iterator[Trial]:
    cells = by_category(schema, counts.levels[0] * (people.levels[0] >= FEWEST))
    for column, (feature, rows) in enumerate(zip(schema.categories, cells, strict=True)):
        names, codes = (*feature.levels, "(other)", GAP), (*range(len(feature.levels) + 1), MISSING)
        common = [at for at in np.sort(np.argsort(-rows, kind="stable")[:MOST_LEVELS]) if rows[at] >= FEWEST]
        effect = Effect(column=feature.name, levels=tuple(names[at] for at in common), predictions=())
        yield effect, [Setting(False, (column,), (float(codes[at]),)) for at in common]


def _unit_of_shifts(model: Model) -> str:
    schema = model.schema
    if model.baseline:
        return "log hazard"
    if schema.task != "regression":
        return "log odds" if model.sharpness else "score"
    if model.link == "log":
        return "log rate"
    return f"units of {schema.targets[0]}" if len(schema.targets) == 1 else "spreads of the targets"
