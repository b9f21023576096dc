"""A table's predictions as a stream of Arrow batches, in the order of its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from fedelm.errors import require
from fedelm.events import Notice, Observer, RowsRead
from fedelm.features.drift import Unfamiliar
from fedelm.model.network import Model
from fedelm.options.definition import split_at_commas
from fedelm.tables.derived import with_derived
from fedelm.tables.doubts import stop_at
from fedelm.tables.names import find_column, free_name, require_column
from fedelm.tables.parsing import parse_batches
from fedelm.tables.readers.sources import Source
from fedelm.tables.schema import Rows
from fedelm.threads import cores, in_order

MAX_THREADS = 4
"""Each holds a batch in memory, and one thread must read and write for them all."""


@dataclass(frozen=True)
class Predictions:
    schema: pa.Schema
    batches: Iterator[pa.RecordBatch]


def predictions(
    model: Model,
    source: Source,
    *,
    keep: Sequence[str],
    proba: bool,
    residuals: bool,
    threshold: float | None,
    horizon: float | None,
    interval: float | None,
    reasons: int | None,
    accept: tuple[str, ...],
    observer: Observer,
) -> Predictions:
    """The kept columns, one per target, and then any intervals, probabilities, residuals and reasons."""
    model, schema = model.at(horizon), model.schema
    labels = schema.classes or schema.targets
    names = list(schema.targets)
    if model.baseline:
        require(
            not residuals, "--residuals is not for a time to an event: `fedelm evaluate` scores such a model."
        )
        require(
            horizon or not (proba or threshold), "A risk is that of an event by some time: add --horizon."
        )
        names = [*names * (threshold is not None), *["risk"] * bool(horizon), "relative_hazard"]
    if interval is not None:
        names += [f"{target}_{end}" for target in schema.targets for end in ("low", "high")]
    if proba:
        names += [f"probability_{label}" for label in labels]
    if residuals:
        for target in schema.targets:
            lacking = f"--residuals needs the true values, and {source.name} has no column {target!r}."
            require(find_column(target, with_derived(source.columns, schema.options)), lacking)
        outputs = labels if schema.outputs == len(labels) else schema.targets
        names += [*(f"residual_{output}" for output in outputs), "outlier_score"]
    if reasons is not None:
        owners = [f"{target}_" for target in schema.targets] if len(schema.targets) > 1 else [""]
        ranks = range(1, min(reasons, len(schema.features)) + 1)
        names += [
            f"{owner}reason_{rank}{end}" for owner in owners for rank in ranks for end in ("", "_shift")
        ]

    def computed(rows: Rows) -> list[pa.Array]:
        decided = model.decide(scores := model.scores(rows), threshold)
        columns = [pa.array(column, pa.string() if decided.dtype == object else None) for column in decided.T]
        if model.baseline:
            outputs = model.outputs(rows)[:, 0]
            risks = [pa.array(model.risks(outputs))] * bool(horizon)
            columns = [*columns * (threshold is not None), *risks, pa.array(np.exp(outputs))]
        if interval is not None:
            columns += (
                pa.array(end)
                for ends in np.transpose(model.interval(scores, interval), (2, 0, 1))
                for end in ends
            )
        if proba:
            columns += map(pa.array, model.probabilities(scores).T)
        if residuals:
            errors = np.column_stack(model.residuals(rows))
            columns += (pa.array(column, from_pandas=True) for column in errors.T)
        if reasons is not None:
            causes, shifts = (
                np.concatenate(part.transpose(1, 2, 0)) for part in model.reasons(rows, reasons)
            )
            for cause, shift in zip(causes, shifts, strict=True):
                columns += pa.array(cause, pa.string()), pa.array(shift, from_pandas=True)
        return columns

    # Trying no rows gives the types, and refuses what the model cannot do before anything is written.
    types = [column.type for column in computed(Rows.joined(schema))]
    kept = _kept_fields(source, keep)
    # A kept column gives way to a computed one of the same name, as the true target does.
    fields = [field.with_name(free_name(field.name, names, "_input")) for field in kept]
    output = pa.schema([*fields, *zip(names, types, strict=True)])

    # Residuals need the targets, but not the columns that weighed or grouped the training rows.
    reading = replace(schema, complete=False, options=replace(schema.options, weight=None, group=()))
    parsed = parse_batches(
        source,
        reading,
        targets="required" if residuals else "absent",
        on_rows=lambda rows: observer(RowsRead(rows)),
    )

    def predicted(batch: tuple[pa.RecordBatch, Rows]) -> tuple[pa.RecordBatch, Rows]:
        raw, rows = batch
        columns = [raw.column(field.name).cast(field.type) for field in kept]
        columns += computed(rows)
        return pa.record_batch(columns, schema=output), rows

    def batches() -> Iterator[pa.RecordBatch]:
        unfamiliar = Unfamiliar(model.encoding)
        with threadpool_limits(1, "blas"):
            for batch, rows in in_order(predicted, parsed, min(cores(), MAX_THREADS)):
                unfamiliar.add(rows)
                yield batch
        if not source.complete:
            observer(Notice(source.account()))
        warnings = stop_at([*source.doubts(), *unfamiliar.doubts()], accept)
        for text in (*warnings, *source.notes(), *unfamiliar.warnings(accept)):
            observer(Notice(text, warning=True))

    return Predictions(output, batches())


def _kept_fields(source: Source, keep: Sequence[str]) -> list[pa.Field]:
    """A column keeps its type. It becomes text if a folder's files differ in it, or none is known yet."""
    if not keep:
        return []
    asked = [
        name
        for item in keep
        for name in ([item] if find_column(item, source.columns) else split_at_commas(item))
    ]
    schemas = [batch.schema for table in source.tables for batch in islice(table.read(), 1)]
    fields = []
    for name in dict.fromkeys(require_column(name, source.columns, source.name, "--keep") for name in asked):
        types = {schema.field(name).type for schema in schemas}
        require(not any(map(pa.types.is_nested, types)), f"--keep cannot carry {name!r}: it holds lists.")
        fields.append(
            pa.field(name, types.pop() if len(types) == 1 and types != {pa.null()} else pa.string())
        )
    return fields
