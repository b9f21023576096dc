"""What options meant in the studies and the pickled estimators of fedelm 0.1."""

from collections.abc import Mapping
from typing import Any

from fedelm.options import inapplicable

_OF_RANDOM_LAYER = (
    *("scale", "C", "lambda1", "lambda2", "norm", "activation"),
    *("stop", "absolute_tol", "rho", "alpha", "acceleration"),
)


def migrated(values: Mapping[str, Any]) -> dict[str, Any]:
    """Today's options for the same model. There, some implied the random layer and squared loss.

    >>> migrated({"C": 2}), migrated({"layer": "linear", "neurons": 5})
    ({'C': 2, 'layer': 'random', 'loss': 'squared'}, {'layer': 'linear'})
    """
    named = {name: value for name, value in values.items() if value is not None}
    implied = (
        named.keys() & _OF_RANDOM_LAYER or named.get("recipe") == "thesis" or not named.get("relevance", True)
    )
    if implied or named.get("loss") == "squared":
        named.setdefault("layer", "random")
    if implied and named["layer"] == "random":
        named.setdefault("loss", "squared")
    return {name: named[name] for name in named if name not in inapplicable(named.get("layer", "auto"))}
