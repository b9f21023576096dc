"""What a model's neurons say: a linear model's coefficients, and a grown one's rules."""

import math

from fedelm.losses import LARGEST_SCORE
from fedelm.model.network import Model
from fedelm.model.reading import rules_in_words
from fedelm_cli.listings import Listing
from fedelm_cli.text import counted, figure, places_for, to_places

MOST_RULES = 64
_RATIOS = {"logit": "Odds ratio", "log": "Rate ratio"}
_EFFECTS = {"logit": "Log odds", "log": "Log rate"}


def coefficients(model: Model) -> list[Listing]:
    terms, ratio = model.summary.coefficients, _RATIOS.get(model.link)
    if not terms:
        return []
    rows: list[tuple[str, ...]] = []
    for term in terms:
        name = (
            term.name
            + f" = {term.level}" * bool(term.level)
            + f" (against {term.reference})" * bool(term.reference)
        )
        size = max(abs(term.estimate), term.se or 0)
        value, low, high = (
            _ratio(x, size) if ratio and x is not None else figure(x)
            for x in (term.estimate, term.low, term.high)
        )
        rows.append(
            (
                f"{term.output}: " * bool(term.output) + name,
                value,
                "n/a" if term.se is None else f"{low} to {high}",
            )
        )
    classes = model.schema.classes
    odds = (
        f", for {classes[1] if len(classes) == 2 else 'each class'} against {classes[0]}"
        if ratio and classes
        else ""
    )
    return [
        Listing(
            f"Coefficients, per unit of each column{odds}",
            rows,
            ("Term", ratio or "Estimate", "95% interval"),
            numeric=True,
        )
    ]


def _ratio(logarithm: float, size: float) -> str:
    """Per unit of a column such as income, four digits would print 1, from 1 to 1."""
    value = math.exp(min(logarithm, LARGEST_SCORE))
    return to_places(value, min(places_for(size) - 1, 12)) if 0 < size < 0.01 else figure(value)


def rules(model: Model) -> list[Listing]:
    """A small grown model in full. A larger one is not for reading."""
    described, schema = rules_in_words(model), model.schema
    if not described or model.neurons_kept > MOST_RULES:
        return []
    outputs = schema.classes[-schema.outputs :] or schema.targets
    header = [
        f"{_EFFECTS.get(model.link, 'Score' if schema.task != 'regression' else 'Change')} of {name}"
        for name in outputs
    ]
    described.sort(key=lambda rule: rule[0])
    rows: list[tuple[str, ...]] = [
        (text, *(f"{value:+.3g}" for value in effect)) for text, effect in described
    ]
    if not len(model.layer.biases):
        start = model.encoding.in_target_units(model.intercept)
        rows.insert(0, ("(baseline)", *(f"{value:+.3g}" for value in start)))
    others = f", beside {counted(len(model.layer.biases), 'dense neuron')}" * bool(len(model.layer.biases))
    return [
        Listing(
            f"Rules{others} (each threshold is the middle of a short ramp)",
            rows,
            ("Rule", *header),
            numeric=True,
        )
    ]
