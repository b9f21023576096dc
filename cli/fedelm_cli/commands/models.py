"""The commands that read a model, or make another from it."""

from pathlib import Path
from typing import Any

import fedelm_sites
from fedelm.model.network import load
from fedelm.onnx_export import export_onnx
from fedelm_cli.display import parts_of, show, wrote
from fedelm_cli.listings import columns
from fedelm_cli.outputs import Outputs, check_outputs
from fedelm_cli.terminal import watching
from fedelm_cli.terms import rules


def inspect(model_path: Path, **options: Any) -> None:
    model = load(model_path)
    accepted = (f"Accepted as it is: {name}" for name in model.schema.options.accept)
    warnings = (f"Warning: {text}" for text in model.summary.warnings)
    outputs = Outputs(options, [model_path])
    outputs.deliver(model, *parts_of(model), rules(model), columns(model), *accepted, *warnings)


def adapt(model_path: Path, data: Any, out: Path, **options: Any) -> None:
    outputs = Outputs(options, [model_path, data], out)
    with watching() as terminal:
        model = fedelm_sites.adapt(model_path, data, out=out, observer=terminal, **options)
    outputs.deliver(model, wrote(out))


def export(model_path: Path, out: Path, horizon: float | None = None) -> None:
    model = load(model_path).at(horizon)
    check_outputs([out], [model_path])
    with watching() as terminal:
        export_onnx(model, out, observer=terminal)
    show(wrote(out))
