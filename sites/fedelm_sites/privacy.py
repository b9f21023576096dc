"""The options of differential privacy, and those that cannot go with them."""

from collections.abc import Mapping
from typing import Any

from fedelm.errors import require
from fedelm.federation.protocol.private.accounting import rho_of
from fedelm.model.private import PrivacyOptions
from fedelm.options import SolverOptions, TrainingOptions
from fedelm.options.definition import by_name
from fedelm.options.reading import from_keywords
from fedelm.spelling import flag
from fedelm.tables.options import ColumnOptions

_FIXED = "a private run has one fixed plan and model, which nothing tunes"
_REASONS = {
    **dict.fromkeys([*TrainingOptions.OPTIONS, *SolverOptions.OPTIONS], _FIXED),
    "missing_flags": _FIXED,
    "holdout": "score the model on other rows, with `fedelm evaluate --epsilon`",
    "holdout_after": "score the model on later rows, with `fedelm evaluate --epsilon`",
    "where": "it counts rows exactly, so each site must choose them in its own file",
    "duration": "one row takes part in the risk sets of all the others",
    "derive": "nothing bounds its result, so each site must compute it in its own file",
    "weight": "every row must count alike",
    "by": "it counts rows exactly",
    "against": "it counts rows exactly",
    "by_site": "it shows each site's own sums",
    "leave_site_out": "it shows each site's own sums",
    "resume": "a private run keeps no checkpoint",
    "follow": "each update would spend the budget again",
}
_HARMLESS = ("class_weight", "seed")
"""The first only moves the decision. A private model draws no neuron, and its noise has no seed."""
_DEFINED = by_name(ColumnOptions, TrainingOptions, SolverOptions)


def take_privacy(options: dict[str, Any]) -> PrivacyOptions | None:
    """Remove the options of privacy from a call's keywords."""
    taken = {name: options.pop(name, None) for name in PrivacyOptions.OPTIONS}
    if taken["epsilon"] is None:
        for name, value in taken.items():
            require(value is None, f"{flag(name)} needs --epsilon: add it, or leave both out.")
        return None
    privacy = from_keywords(PrivacyOptions, taken)
    rho_of(privacy.epsilon, privacy.delta)  # Without OpenDP, it fails before anything connects.
    return privacy


def check_private(options: Mapping[str, Any]) -> None:
    """Refuse, by name, each option that cannot be private, unless it has its default."""
    for name, value in options.items():
        if value is None or name not in _REASONS or name in _HARMLESS:
            continue
        default = _DEFINED[name].default if name in _DEFINED else False
        written = flag(name, value)
        require(
            value in (default, []), f"{written} cannot go with --epsilon: {_REASONS[name]}. Leave it out."
        )
