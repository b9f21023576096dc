"""The commands that are one call of the library."""

from pathlib import Path
from typing import Any

import fedelm_sites
from fedelm.errors import RunError
from fedelm.model.network import load
from fedelm.onnx_export import export_onnx
from fedelm_cli.display import parts_of, show, show_json, wrote
from fedelm_cli.listings import columns
from fedelm_cli.outputs import Outputs, check_outputs
from fedelm_cli.terminal import watched, watching
from fedelm_cli.terms import rules


def describe(data: Any, **options: Any) -> None:
    outputs = Outputs(options, data)
    cohort = watched(fedelm_sites.describe, data, **options)
    outputs.deliver(cohort, *parts_of(cohort), wrote(outputs.table))


def evaluate(model_path: Path, data: Any, **options: Any) -> None:
    model, outputs = load(model_path), Outputs(options, [model_path, *data])
    scores = watched(fedelm_sites.evaluate, model, data, findings=bool(outputs.report), **options)
    outputs.deliver(scores, *parts_of(scores), wrote(outputs.report), model=model)


def explain(model_path: Path, data: Any, **options: Any) -> None:
    outputs = Outputs(options, data)
    explanation = watched(fedelm_sites.explain, model_path, data, **options)
    outputs.deliver(explanation, *parts_of(explanation))


def adapt(model_path: Path, data: Any, out: Path, **options: Any) -> None:
    outputs = Outputs(options, [model_path, data], out)
    outputs.deliver(watched(fedelm_sites.adapt, model_path, data, out=out, **options), wrote(out))


def inspect(model_path: Path, **options: Any) -> None:
    model, outputs = load(model_path), Outputs(options, [model_path])
    accepted = (f"Accepted as it is: {name}" for name in model.schema.options.accept)
    warnings = (f"Warning: {text}" for text in model.summary.warnings)
    outputs.deliver(model, *parts_of(model), rules(model), columns(model), *accepted, *warnings)


def export(model_path: Path, out: Path, horizon: float | None = None) -> None:
    model = load(model_path).at(horizon)
    check_outputs([out], [model_path])
    watched(export_onnx, model, out)
    show(wrote(out))


def serve_site(data: Any, **options: Any) -> None:
    with watching(timed=not options.get("dry_run")) as terminal:
        fedelm_sites.serve(data, observer=terminal, **options)


def audit(path: Path, json: bool = False) -> None:
    from fedelm_cli.logbook import paragraphs  # It loads the whole protocol.

    book = fedelm_sites.audit(path)
    if json:
        show_json(vars(book))
    else:
        show(*paragraphs(book))
    if book.problems:
        raise RunError(f"{path} is not as the site wrote it. {book.problems[0]}")
