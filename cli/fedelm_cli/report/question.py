"""What was predicted, for whom and when."""

from datetime import UTC, datetime

from fedelm.layers import LAYERS
from fedelm.model.network import Model
from fedelm.model.summary import Evaluation
from fedelm_cli.listings import Listing, rows_of
from fedelm_cli.text import counted, guarantee_of, some

MOST_NAMES = 60


def question(model: Model, evaluation: Evaluation | None, unused: bool) -> Listing:
    summary, schema, options = model.summary, model.schema, model.summary.options
    names = [feature.name for feature in schema.features]
    chosen = " and ".join(step.condition for step in summary.exclusions)
    rows = [
        ("Outcome", _outcome(model)),
        ("From", f"{counted(len(names), 'column')}: {some(names, MOST_NAMES)}"),
        ("For whom", f"All rows of {some(summary.site_names)}" + f" with {chosen}" * bool(chosen)),
        ("Rows", rows_of(model, unused)),
        ("When", _when(model)),
        ("Model", f"{LAYERS[options.layer].title}, under {options.loss} loss"),
    ]
    if summary.privacy:
        rows.append(("Privacy of the training", guarantee_of(summary.privacy)))
    if evaluation:
        chosen = " and ".join(step.condition for step in evaluation.exclusions)
        whose = f"{counted(evaluation.rows, 'row')} of {some(evaluation.site_names)}"
        unchosen = ", whether or not they meet the training's conditions" * bool(summary.exclusions)
        whose += f", with {chosen}" if chosen else unchosen
        rows.append(("Evaluated", f"On {datetime.now(UTC):%Y-%m-%d}, on {whose}"))
        if evaluation.privacy or summary.privacy:
            noisy, exact = evaluation.privacy, "None: they are exact, as are the cohort and the explanation"
            rows.append(("Privacy of the scores", guarantee_of(noisy) if noisy else exact))
    return Listing("What was predicted", rows, numeric=False)


def _outcome(model: Model) -> str:
    schema, targets = model.schema, some(model.schema.targets)
    if duration := schema.options.duration:
        event = f"{targets} is {some(schema.options.positive or schema.classes[1:])}"
        return f"The time until {event}, from the follow-up in {duration}. The other rows are censored"
    if (exposure := model.encoding.exposure) is not None:
        return f"The count of {targets}, in proportion to {schema.numbers[exposure]}"
    if schema.task == "regression":
        return f"The {'count' if model.link == 'log' else 'value'} of {targets}"
    if schema.options.positive:
        *others, last = schema.options.positive
        labels = f"{', '.join(others)} or {last}" if others else last
        return f"Whether {targets} is {labels} (class 1), or not (class 0)"
    if schema.task == "multilabel":
        return f"Whether each of {targets} is 1"
    if len(schema.classes) == 2:
        return f"Whether {targets} is {schema.classes[1]} (the positive class) or {schema.classes[0]}"
    return f"The label of {targets}, one of {len(schema.classes):,}: {some(schema.classes)}"


def _when(model: Model) -> str:
    summary = model.summary
    text = f"Trained on {summary.date}" if summary.date else "The model does not record its date"
    if cut := summary.options.holdout_after:
        column, _, value = cut.rpartition("=")
        text += f", on rows whose {column.strip()} is up to {value.strip()}; the later ones were held out"
    return text
