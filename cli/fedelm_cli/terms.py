"""What a model's neurons say: a linear model's coefficients, and a grown one's rules."""

import math
from statistics import NormalDist

from fedelm.losses import LARGEST_SCORE
from fedelm.model.network import Model
from fedelm.model.reading import rules_in_words
from fedelm.model.summary import INTERCEPT, Coefficient
from fedelm_cli.listings import Listing
from fedelm_cli.text import counted, figure, places_for, to_places

MOST_RULES = 64
DIFFERS = "differs from the unadjusted one by more than chance"
RATIOS = {"logit": "Odds ratio", "log": "Rate ratio", "hazard": "Hazard ratio"}
_ERRORS = {"sandwich": ", with robust errors", "grouped": ", with errors clustered by group"}
_EFFECTS = {"logit": "Log odds", "log": "Log rate", "hazard": "Log hazard"}


def coefficients(model: Model) -> list[Listing]:
    """Those adjusted for site come first."""
    terms, ratio, classes = model.summary.coefficients, RATIOS.get(model.link), model.schema.classes
    if not terms:
        return []
    title = "per unit of each column"
    if ratio and classes and not model.baseline:
        title += f", for {classes[1] if len(classes) == 2 else 'each class'} against {classes[0]}"
    title += _ERRORS.get(model.summary.standard_errors or "", "")
    title += ", stratified by site" * bool(model.baseline and model.summary.site_names[1:])
    header = ("Term", ratio or "Estimate", "95% interval", "P")
    rows = [(_name(term), *_figures(term, ratio)) for term in terms]
    adjusted = {_name(term): term for term in model.summary.site_adjusted_coefficients or ()}
    if not adjusted:
        return [Listing(f"Coefficients, {title}", rows, header), _proportional(model)]
    tested, compared = any(term.se for term in terms), []
    for term in terms:
        if own := adjusted.get(name := _name(term)):
            compared.append((name, *_figures(own, ratio), DIFFERS * _differ(own, term, len(adjusted))))
        elif term.name != INTERCEPT:
            note = "separated" if tested and term.se is None else "cannot be told from the site"
            compared.append((name, "n/a", "n/a", "n/a", note))
    noted = header + ("Note",) * any(row[-1] for row in compared)
    return [
        Listing(f"Coefficients adjusted for site, {title}", [row[: len(noted)] for row in compared], noted),
        Listing("Coefficients not adjusted for site, which the model predicts with", rows, header),
    ]


def _differ(adjusted: Coefficient, pooled: Coefficient, terms: int) -> bool:
    """Hausman's test, at 5% for all the terms together. Under one standard error, no difference matters."""
    if adjusted.se is None or pooled.se is None:
        return False
    chance = NormalDist().inv_cdf(1 - 0.025 / terms) * math.sqrt(abs(adjusted.se**2 - pooled.se**2))
    return abs(adjusted.estimate - pooled.estimate) > max(chance, adjusted.se)


def _name(term: Coefficient) -> str:
    level = f" = {term.level}" * bool(term.level) + f" (against {term.reference})" * bool(term.reference)
    return f"{term.output}: " * bool(term.output) + term.name + level


def _figures(term: Coefficient, ratio: str | None) -> tuple[str, str, str]:
    size = max(abs(term.estimate), term.se or 0)
    value, low, high = (
        _ratio(x, size) if ratio and x is not None else figure(x)
        for x in (term.estimate, term.low, term.high)
    )
    return value, "n/a" if term.se is None else f"{low} to {high}", _p(term.p)


def _p(value: float | None) -> str:
    return "n/a" if value is None else "<0.001" if value < 0.001 else f"{value:.{2 + (value < 0.1)}f}"


def _proportional(model: Model) -> Listing:
    rows = [(name, _p(p)) for name, p in (model.summary.proportional_hazards or {}).items()]
    title = "Test of proportional hazards: a small P says that the ratio changes with time, and is an average"
    return Listing(title, rows, ("Column", "P"))


def _ratio(logarithm: float, size: float) -> str:
    """Per unit of a column such as income, four digits would print 1, from 1 to 1."""
    value = math.exp(min(logarithm, LARGEST_SCORE))
    return to_places(value, min(places_for(size) - 1, 12)) if 0 < size < 0.01 else figure(value)


def rules(model: Model) -> Listing:
    """A small grown model in full. A larger one is not for reading."""
    described, schema = rules_in_words(model), model.schema
    if not described or model.layer.forest or model.neurons_kept > MOST_RULES:
        return Listing("Rules", [])
    outputs = schema.targets if model.baseline else schema.classes[-schema.outputs :] or schema.targets
    effect = _EFFECTS.get(model.link, "Change" if schema.task == "regression" else "Score")
    described.sort(key=lambda rule: rule[0])
    if not ((dense := len(model.layer.biases)) or model.baseline):
        described.insert(0, ("(baseline)", model.encoding.in_target_units(model.intercept)))
    others = f", beside {counted(dense, 'dense neuron')}" * bool(dense)
    return Listing(
        f"Rules{others} (each threshold is the middle of a short ramp)",
        [(text, *(f"{value:+.3g}" for value in values)) for text, values in described],
        ("Rule", *(f"{effect} of {name}" for name in outputs)),
    )
