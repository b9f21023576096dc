"""What `--json` prints. The keys are a public interface."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import msgspec

from fedelm.model.findings import Cohort, Exclusion, Explanation
from fedelm.model.history import Entry
from fedelm.model.network import Model
from fedelm.model.pooling import across
from fedelm.model.private import Guarantee
from fedelm.model.reading import rules_in_words
from fedelm.model.summary import Evaluation, Metrics

_REGRESSION = {"rmse", "r2", "arrmse", "rrmse", "deviance", "bias", "interval_coverage"}
_ANY_TASK = {"rows", "skipped_rows", "weight", "training_sites", "name", "by_target", "intervals"}
_OF_EVENTS = {"c_index", "c_index_low", "c_index_high", "horizon"}
_NOT_PRIVATE = ("skipped_rows", "seconds", "lambda2", "norm", "curvature")
"""A private run measures neither of the first two, and has none of the others."""
_OF_THE_SUMMARY = (
    "site_names own_models date rounds objective gap converged primal_residual dual_residual scale C lambda1 "
    "masked bytes_per_site seconds validated_by events incomplete_rows coefficients standard_errors "
    "site_adjusted_coefficients proportional_hazards warnings"
)
_OF_THE_OPTIONS = "layer loss neurons activation relevance norm lambda2 curvature seed exposure holdout_after"
"""Keys that are named as the fields are."""


def record_of(found: Model | Evaluation | Cohort | Explanation, model: Model | None = None) -> dict[str, Any]:
    """An evaluation needs its `model`."""
    if isinstance(found, Model):
        return _model(found)
    if isinstance(found, Explanation):
        return vars(found) | _excluded(found.exclusions)
    if isinstance(found, Cohort):
        return vars(found) | _excluded(found.exclusions) | _guarantee(found.privacy)
    assert model
    return _scores(found, model) | {
        **_fields(found, "site_names against curves"),
        **_excluded(found.exclusions),
        "by_site": _by_name(found.by_site, model),
        "across_sites": found.across_sites or None,
        "by_group": _by_name(found.by_group, model),
        **_guarantee(found.privacy, "skipped_rows"),
    }


def update_record(entry: Entry) -> dict[str, Any]:
    """What a stream's line has beside the model's keys."""
    return _fields(entry, "time held_back alert renewed_from woken drifted") | {
        "published_update": entry.published,
        "stream_rows": entry.rows,
        "set_aside_rows": entry.set_aside,
        "stalled_sites": entry.stalled,
        "sites_left": entry.left,
        "sites_joined": entry.joined,
    }


def _model(model: Model) -> dict[str, Any]:
    summary, schema = model.summary, model.schema
    update, found = summary.update, summary.findings
    return {
        "fingerprint": model.fingerprint,
        "shared_model": summary.origin and summary.origin.shared,
        **_fields(schema, "task targets classes left_out"),
        **_fields(schema.options, "duration missing positive"),
        **_fields(summary.options, _OF_THE_OPTIONS),
        **_fields(summary, _OF_THE_SUMMARY),
        **_fields(model, "neurons_kept baseline"),
        **_excluded(summary.exclusions),
        "sites": len(summary.site_names),
        "rows": summary.rows.training,
        "holdout_rows": summary.rows.holdout,
        "skipped_rows": summary.rows.skipped,
        "final_rounds": len(summary.gaps),
        "leaves": model.layer.forest.leaves if model.layer.forest else 0,
        "rules": [{"rule": text, "effects": effect.tolist()} for text, effect in rules_in_words(model)],
        "calibrated": model.sharpness is not None,
        "holdout": summary.holdout and _scores(summary.holdout, model),
        "site_validation": _by_name(found.site_validation, model),
        "site_groups": found.site_groups,
        "across_sites": across((found.site_validation or {}).values()) or None,
        "linear_site_validation": _by_name(found.linear_site_validation, model),
        "linear_holdout": found.linear_holdout and _scores(found.linear_holdout, model),
        "update": update and update.number,
        "previous_on_new_rows": update and update.previous and _scores(update.previous, model),
        "features": [_fields(feature, "name kind levels") for feature in schema.features],
        "accepted": schema.options.accept,
        **_guarantee(summary.privacy, *_NOT_PRIVATE),
    }


def _scores(metrics: Metrics, model: Model) -> dict[str, Any]:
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


def _by_name(named: Mapping[str, Metrics] | None, model: Model) -> dict[str, Any] | None:
    return None if named is None else {name: _scores(own, model) for name, own in named.items()}


def _fields(source: object, names: str) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names.split()}


def _excluded(steps: Sequence[Exclusion]) -> dict[str, Any]:
    counts = [step.rows for step in steps]
    return {"excluded_rows": None if None in counts else sum(filter(None, counts)), "exclusions": steps}


def _guarantee(privacy: Guarantee | None, *unknown: str) -> dict[str, Any]:
    """The `unknown` keys are null in a private run."""
    terms = _fields(privacy, "epsilon delta") if privacy else dict.fromkeys(["epsilon", "delta"])
    return terms | {"privacy": privacy} | dict.fromkeys(unknown if privacy else ())


def as_json(record: dict[str, Any]) -> str:
    """Strict JSON in ASCII: msgspec writes null for infinity and NaN, and `json` escapes the rest."""
    return json.dumps(json.loads(msgspec.json.encode(record)))
