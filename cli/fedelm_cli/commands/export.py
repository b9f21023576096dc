"""`fedelm export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fedelm_cli.flags import Horizon, ModelPath


def export(
    model_path: ModelPath,
    out: Annotated[Path, Option(metavar="FILE", help="Where to write it.")] = Path("model.onnx"),
    horizon: Horizon = None,
) -> None:
    """Write a model as ONNX that takes the raw columns."""
    from fedelm.model.network import load
    from fedelm.onnx_export import export_onnx
    from fedelm_cli.display import show
    from fedelm_cli.outputs import check_outputs
    from fedelm_cli.terminal import watching

    model = load(model_path).at(horizon)
    check_outputs([out], [model_path])
    with watching() as terminal:
        export_onnx(model, out, observer=terminal)
    show(f"Wrote {out}")
