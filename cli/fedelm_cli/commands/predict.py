"""`fedelm predict`: a stream of Arrow batches, in the order of the table's rows."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from fedelm.errors import require
from fedelm.events import Notice, Observer, RowsRead, Stage
from fedelm.features.drift import Unfamiliar
from fedelm.model.network import Model, load
from fedelm.options.commands import PredictOptions
from fedelm.options.definition import filled, split_at_commas
from fedelm.options.reading import given
from fedelm.tables.derived import with_derived
from fedelm.tables.doubts import stop_at
from fedelm.tables.names import find_column, free_name, require_column
from fedelm.tables.options import FileOptions
from fedelm.tables.parsing import parse_batches
from fedelm.tables.readers.sources import Source, open_source
from fedelm.tables.schema import Rows
from fedelm.threads import cores, in_order
from fedelm_cli.outputs import check_outputs
from fedelm_cli.pipes import results
from fedelm_cli.terminal import watching
from fedelm_cli.writers import write_csv, write_file

MAX_THREADS = 4
"""Each holds a batch in memory, and one thread must read and write for them all."""


def predict(model_path: Path, data: Any, accept: Sequence[str] = (), **options: Any) -> None:
    values = given(options, PredictOptions, FileOptions)
    asked = filled(PredictOptions, values)
    model, source = load(model_path).at(asked.horizon), open_source(data, filled(FileOptions, values))
    out = None if asked.out == Path("-") else asked.out
    check_outputs([out], [model_path, data], tables=True)
    with watching(progress=out is not None) as terminal:
        schema, batches = _predictions(model, source, asked, tuple(accept), terminal)
        if out:
            terminal(Stage("Predicting"))
            write_file(schema, batches, out)
        else:
            with results():
                write_csv(schema, batches, sys.stdout)


def _predictions(
    model: Model, source: Source, asked: PredictOptions, accept: tuple[str, ...], observer: Observer
) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    schema = model.schema
    if model.baseline:
        scored = "--residuals is not for a time to an event: `fedelm evaluate` scores such a model."
        require(not asked.residuals, scored)
        risky = asked.proba or asked.threshold
        require(asked.horizon or not risky, "A risk is that of an event by some time: add --horizon.")
    for target in schema.targets if asked.residuals else ():
        lacking = f"--residuals needs the true values, and {source.name} has no column {target!r}."
        require(find_column(target, with_derived(source.columns, schema.options)), lacking)

    # Trying no rows gives the types, and refuses what the model cannot do before anything is written.
    computed = [pa.field(name, column.type) for name, column in _computed(model, Rows.joined(schema), asked)]
    kept, names = _kept_fields(source, asked.keep), [field.name for field in computed]
    # A kept column gives way to a computed one of the same name, as the true target does.
    renamed = [field.with_name(free_name(field.name, names, "_input")) for field in kept]
    output = pa.schema(renamed + computed)

    # Residuals need the targets, but not the columns that weighed or grouped the training rows.
    reading = replace(schema, complete=False, options=replace(schema.options, weight=None, group=()))
    targets: Any = "required" if asked.residuals else "absent"
    parsed = parse_batches(source, reading, targets=targets, on_rows=lambda rows: observer(RowsRead(rows)))

    def predicted(batch: tuple[pa.RecordBatch, Rows]) -> tuple[pa.RecordBatch, Rows]:
        raw, rows = batch
        columns = [raw.column(field.name).cast(field.type) for field in kept]
        columns += (column for _, column in _computed(model, rows, asked))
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

    return output, batches()


def _computed(model: Model, rows: Rows, asked: PredictOptions) -> Iterator[tuple[str, pa.Array]]:
    """Each column with its name: one per target, then any intervals, probabilities, residuals and reasons."""
    targets, labels = model.schema.targets, model.schema.classes or model.schema.targets
    scores = model.scores_of(outputs := model.outputs(rows))
    if not model.baseline or asked.threshold is not None:
        for target, column in zip(targets, model.decide(scores, asked.threshold).T, strict=True):
            yield target, pa.array(column, pa.string() if column.dtype == object else None)
    if asked.horizon:
        yield "risk", pa.array(model.risks(outputs[:, 0]))
    if model.baseline:
        yield "relative_hazard", pa.array(np.exp(outputs[:, 0]))
    if asked.interval is not None:
        low, high = model.interval(scores, asked.interval)
        for at, target in enumerate(targets):
            yield f"{target}_low", pa.array(low[:, at])
            yield f"{target}_high", pa.array(high[:, at])
    if asked.proba:
        for label, column in zip(labels, model.probabilities(scores).T, strict=True):
            yield f"probability_{label}", pa.array(column)
    if asked.residuals:
        errors, sizes = model.residuals(rows)
        for name, column in zip(labels if errors.shape[1] == len(labels) else targets, errors.T, strict=True):
            yield f"residual_{name}", pa.array(column, from_pandas=True)
        yield "outlier_score", pa.array(sizes, from_pandas=True)
    if asked.reasons is not None:
        causes, shifts = model.reasons(rows, asked.reasons)
        for at, rank in np.ndindex(causes.shape[1:]):
            name = f"{targets[at]}_" * (len(targets) > 1) + f"reason_{rank + 1}"
            yield name, pa.array(causes[:, at, rank], pa.string())
            yield f"{name}_shift", pa.array(shifts[:, at, rank], from_pandas=True)


def _kept_fields(source: Source, keep: Sequence[str]) -> list[pa.Field]:
    """A column keeps its type. It becomes text if a folder's files differ in it, or none is known yet."""
    if not keep:
        return []
    asked = chain(*([item] if find_column(item, source.columns) else split_at_commas(item) for item in keep))
    schemas = [batch.schema for table in source.tables for batch in islice(table.read(), 1)]
    fields = []
    for name in dict.fromkeys(require_column(name, source.columns, source.name, "--keep") for name in asked):
        types = {schema.field(name).type for schema in schemas}
        require(not any(map(pa.types.is_nested, types)), f"--keep cannot carry {name!r}: it holds lists.")
        alike = len(types) == 1 and types != {pa.null()}
        fields.append(pa.field(name, types.pop() if alike else pa.string()))
    return fields
