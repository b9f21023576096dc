"""The commands that ask the sites a question, and train nothing."""

from pathlib import Path
from typing import Any

import fedelm_sites
from fedelm.model.network import load
from fedelm_cli.display import parts_of, wrote
from fedelm_cli.outputs import Outputs
from fedelm_cli.terminal import watching


def describe(data: Any, **options: Any) -> None:
    outputs = Outputs(options, data)
    with watching() as terminal:
        cohort = fedelm_sites.describe(data, observer=terminal, **options)
    outputs.deliver(cohort, *parts_of(cohort), wrote(outputs.table))


def evaluate(model_path: Path, data: Any, **options: Any) -> None:
    model, outputs = load(model_path), Outputs(options, [model_path, *data])
    with watching() as terminal:
        scores = fedelm_sites.evaluate(
            model, data, findings=bool(outputs.report), observer=terminal, **options
        )
    outputs.deliver(scores, *parts_of(scores), wrote(outputs.report), model=model)


def explain(model_path: Path, data: Any, **options: Any) -> None:
    outputs = Outputs(options, data)
    with watching() as terminal:
        explanation = fedelm_sites.explain(model_path, data, observer=terminal, **options)
    outputs.deliver(explanation, *parts_of(explanation))
