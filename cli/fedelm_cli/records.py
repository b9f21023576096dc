"""What `--json` prints. The keys are a public interface."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import msgspec

from fedelm.model.findings import Cohort, Exclusion, Explanation
from fedelm.model.network import Model
from fedelm.model.pooling import across
from fedelm.model.reading import rules_in_words
from fedelm.model.summary import Evaluation, Metrics
from fedelm_cli import guarantees

_REGRESSION = {"rmse", "r2", "arrmse", "rrmse", "deviance", "bias", "interval_coverage"}
_ANY_TASK = {"rows", "skipped_rows", "weight", "training_sites", "name", "by_target", "intervals"}
_OF_EVENTS = {"c_index", "c_index_low", "c_index_high", "horizon"}
_NOT_PRIVATE = ("skipped_rows", "seconds", "lambda2", "norm", "curvature")
"""A private run measures neither of the first two, and has none of the others."""


def model_record(model: Model) -> dict[str, Any]:
    summary, options, schema = model.summary, model.summary.options, model.schema
    update, found = summary.update, summary.findings
    return {
        "fingerprint": model.fingerprint,
        "shared_model": summary.origin and summary.origin.shared,
        "own_models": summary.own_models,
        "task": schema.task,
        "targets": schema.targets,
        "classes": schema.classes,
        "sites": len(summary.site_names),
        "site_names": summary.site_names,
        "rows": summary.rows.training,
        "holdout_rows": summary.rows.holdout,
        "skipped_rows": summary.rows.skipped,
        **_excluded(summary.exclusions),
        "date": summary.date,
        "rounds": summary.rounds,
        "final_rounds": len(summary.gaps),
        "objective": summary.objective,
        "gap": summary.gap,
        "converged": summary.converged,
        "primal_residual": summary.primal_residual,
        "dual_residual": summary.dual_residual,
        "neurons": options.neurons,
        "neurons_kept": model.neurons_kept,
        "leaves": model.layer.forest.leaves if model.layer.forest else 0,
        "layer": options.layer,
        "exposure": options.exposure,
        "duration": schema.options.duration,
        "events": summary.events,
        "baseline": model.baseline,
        "standard_errors": summary.standard_errors,
        "proportional_hazards": summary.proportional_hazards,
        "incomplete_rows": summary.incomplete_rows,
        "coefficients": summary.coefficients,
        "site_adjusted_coefficients": summary.site_adjusted_coefficients,
        "rules": [{"rule": text, "effects": effect.tolist()} for text, effect in rules_in_words(model)],
        "activation": options.activation,
        "relevance": options.relevance,
        "loss": options.loss,
        "norm": options.norm,
        "scale": summary.scale,
        "C": summary.C,
        "lambda1": summary.lambda1,
        "lambda2": options.lambda2,
        "curvature": options.curvature,
        "seed": options.seed,
        "calibrated": model.sharpness is not None,
        "masked": summary.masked,
        "bytes_per_site": summary.bytes_per_site,
        "seconds": summary.seconds,
        "holdout": summary.holdout and metrics_record(summary.holdout, model),
        "validated_by": summary.validated_by,
        "holdout_after": options.holdout_after,
        "site_validation": _by_site(found.site_validation, model),
        "across_sites": across((found.site_validation or {}).values()) or None,
        "linear_site_validation": _by_site(found.linear_site_validation, model),
        "linear_holdout": found.linear_holdout and metrics_record(found.linear_holdout, model),
        "update": update and update.number,
        "previous_on_new_rows": metrics_record(update.previous, model)
        if update and update.previous
        else None,
        "features": [
            {"name": item.name, "kind": item.kind, "levels": item.levels} for item in schema.features
        ],
        "left_out": schema.left_out,
        "missing": schema.options.missing,
        "positive": schema.options.positive,
        "accepted": schema.options.accept,
        "warnings": summary.warnings,
        **guarantees.record(summary.privacy),
        **dict.fromkeys(_NOT_PRIVATE if summary.privacy else ()),
    }


def metrics_record(metrics: Metrics, model: Model) -> dict[str, Any]:
    """The scores of the model's kind of task. One that these rows leave undefined is null."""
    regression = model.schema.task == "regression"

    def applying(scores: dict[str, Any]) -> dict[str, Any]:
        keys = (key for key in scores if model.baseline or key not in _OF_EVENTS)
        return {key: scores[key] for key in keys if key in _ANY_TASK or (key in _REGRESSION) == regression}

    scores = {field.name: getattr(metrics, field.name) for field in fields(Metrics) if field.name != "curves"}
    record = applying(msgspec.to_builtins(scores))
    for key in record.keys() & {"by_target", "by_class"}:
        record[key] = [applying(output) for output in record[key] or ()]
    return record


def evaluation_record(evaluation: Evaluation, model: Model) -> dict[str, Any]:
    return metrics_record(evaluation, model) | {
        "site_names": evaluation.site_names,
        **_excluded(evaluation.exclusions),
        "by_site": _by_site(evaluation.by_site, model),
        "across_sites": evaluation.across_sites or None,
        "by_group": _by_site(evaluation.by_group, model),
        "against": evaluation.against,
        "curves": evaluation.curves,
        **guarantees.record(evaluation.privacy),
        **dict.fromkeys(["skipped_rows"] if evaluation.privacy else ()),
    }


def finding_record(finding: Cohort | Explanation) -> dict[str, Any]:
    privacy = guarantees.record(finding.privacy) if isinstance(finding, Cohort) else {}
    return vars(finding) | _excluded(finding.exclusions) | privacy


def _by_site(sites: Mapping[str, Metrics] | None, model: Model) -> dict[str, Any] | None:
    return None if sites is None else {site: metrics_record(own, model) for site, own in sites.items()}


def _excluded(steps: Sequence[Exclusion]) -> dict[str, Any]:
    counts = [step.rows for step in steps]
    return {"excluded_rows": None if None in counts else sum(filter(None, counts)), "exclusions": steps}


def as_json(record: dict[str, Any]) -> str:
    """Strict JSON in ASCII: msgspec writes null for infinity and NaN, and `json` escapes the rest."""
    return json.dumps(json.loads(msgspec.json.encode(record)))
