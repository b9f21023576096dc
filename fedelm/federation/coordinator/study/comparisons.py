"""A model's scores within subgroups, and beside those of a score that is already in use."""

from dataclasses import replace

import numpy as np

from fedelm.errors import InputError, require
from fedelm.events import Notice, Observer
from fedelm.features.encoding import Encoding, Input
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.metrics import scored
from fedelm.federation.coordinator.study.scope import Scope
from fedelm.federation.coordinator.study.suppression import WHY
from fedelm.federation.coordinator.survival import margin_of
from fedelm.federation.protocol.columns import Describe
from fedelm.federation.protocol.study import ChooseRows
from fedelm.federation.protocol.survival import CountPairs
from fedelm.layers.hidden import HiddenLayer
from fedelm.model.findings import FEWEST
from fedelm.model.network import Model
from fedelm.model.summary import Against, Metrics
from fedelm.tables.cells.words import in_order, keyed
from fedelm.tables.description import Description
from fedelm.tables.names import find_column, listing
from fedelm.tables.schema import Feature

MOST_GROUPS = 24


def by_group(
    federation: Federation,
    model: Model,
    scope: Scope,
    column: str,
    threshold: float | None,
    observer: Observer,
) -> dict[str, Metrics]:
    """Each level is counted first. The rows that are in no scored level may not be only a few."""
    federation.insist(ChooseRows, "--by")
    levels = _levels(federation, model, scope, column)
    sizes = {level: scope.size(federation, column, level)[0] for level in levels}
    least = FEWEST if federation.guarded else 1
    kept = sorted((level for level in levels if sizes[level] >= least), key=sizes.__getitem__)
    if kept and 0 < scope.size(federation, column, *kept)[1] < least:
        del kept[0]
    if few := [level for level in levels if sizes[level] and level not in kept]:
        observer(Notice(f"{WHY}, so there are no scores for {column} = {listing(few)}.", warning=True))
    found = {}
    for level in (level for level in levels if level in kept):
        try:
            found[level] = scored(
                scope.narrowed(column, "=", level).opened(federation), model, None, threshold
            )
        except InputError as error:
            observer(Notice(f"There are no scores for {column} = {level}. {error.message}", warning=True))
    return found


def _levels(federation: Federation, model: Model, scope: Scope, column: str) -> tuple[str, ...]:
    options = replace(model.schema.options, ignore=(), columns=(column,), categorical=(column,))
    request = Describe(replace(options, target=(), task=None, positive=()))
    replies = scope.opened(federation).ask(request, Description).values()
    views = [view for reply in replies for view in reply.columns if find_column(view.name, [column])]
    require(len(views) == len(replies), f"--by names {column!r}, and not every site has such a column.")
    levels = in_order(
        keyed(tuple(level for view in views for level in view.levels), options.field(column)).items()
    )
    require(
        0 < len(levels) <= MOST_GROUPS,
        f"--by takes a column of up to {MOST_GROUPS} levels. For a range of {column!r}, use --where.",
    )
    return levels


def against(federation: Federation, model: Model, scope: Scope, column: str) -> Against:
    """On the rows that have a value in the column. A higher one means a higher risk."""
    require(model.schema.outputs == 1, "--against is for one number, two classes or a time to an event.")
    federation.insist(ChooseRows, "--against")
    scope.narrowed(column, "!=").begin(federation)
    model, rival = _with_rival(model, column)
    both = [scored(federation, each, None, appraised=False) for each in (model, rival)]
    name = "c_index" if model.baseline else "rmse" if model.schema.task == "regression" else "auc"
    ours, theirs = (getattr(each, name) for each in both)
    if ours is None or theirs is None:
        raise InputError(
            f"The rows that have {column!r} all have one outcome, so --against can compare nothing."
        )
    found = Against(column, both[0].rows, name, ours, theirs, ours - theirs)
    paired = name != "rmse" and not federation.refusal(CountPairs)  # AUC is C where all durations are equal.
    if not paired or (margin := margin_of(federation.total(CountPairs(model, None, rival)))) is None:
        return found
    return replace(found, low=found.difference - margin, high=found.difference + margin)


def _with_rival(model: Model, column: str) -> tuple[Model, Model]:
    """The model with a schema that has the column, and a model whose score is just that column."""
    schema, encoding = model.schema, model.encoding
    if not find_column(column, [feature.name for feature in schema.features]):
        schema = replace(schema, features=(*schema.features, Feature(column, "number")))
    name = find_column(column, schema.numbers)
    require(name, f"--against needs a column of numbers, and {column!r} is none.")
    centres, spreads = encoding.target_centres, encoding.target_spreads
    item = Input("number", schema.numbers.index(name), centre=centres[0], spread=spreads[0])
    rival = Model(
        encoding=Encoding(schema, (item,), centres, spreads),
        layer=HiddenLayer(np.ones((1, 1)), np.zeros(1), "linear"),
        weights=np.ones((1, 1)),
        intercept=np.zeros(1),
        sharpness=None,
        summary=model.summary,
        baseline=model.baseline,
    )
    return replace(model, encoding=replace(encoding, schema=schema)), rival
