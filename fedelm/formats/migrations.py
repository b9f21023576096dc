"""How the records of earlier versions become today's, by the name of the class that holds each.

A new field needs no entry if its default means what its absence meant. A migration must leave a record
that is already up to date as it is, since a pickle can hold records of two ages.
"""

import io
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

Migration = Callable[[dict[str, Any]], dict[str, Any]]


def changed(renamed: Mapping[str, str] = {}, absent: Mapping[str, Any] = {}, dropped: str = "") -> Migration:
    """`renamed` maps old names to new ones. `absent` is what a record without those fields meant."""
    gone = dropped.split()
    return lambda old: {**absent, **{renamed.get(key, key): old[key] for key in old if key not in gone}}


_WITHOUT_SOLVE = changed(dropped="scale C lambda1 objective converged primal_residual dual_residual")
"""A private run has none of these, and version 2 stored constants in their place."""


def _in_one_band(old: dict[str, Any]) -> dict[str, Any]:
    """Before version 3, a target's errors were pooled whatever the prediction."""
    if not old.get("errors") or isinstance(old["errors"][0][0], dict):
        return old
    return old | {"errors": [[{"centre": 0.0, "quantiles": own}] for own in old["errors"]]}


def _without_search(old: dict[str, Any]) -> dict[str, Any]:
    """Version 2 went on to search for rules. A run that had begun to keeps the better of its layers."""
    if "simple" not in old:
        return old
    better = old.get("best") and old["best"]["candidate"]["score"] < old["baseline"]["score"]
    return {"number": 2 * min(old["number"], 1), "best": old["best" if better else "simple"]}


MIGRATIONS: dict[str, Migration] = {
    "ColumnOptions": changed(absent={"missing_flags": True}),
    "TrainingOptions": lambda old: {"layer": "random", "fill_gaps": old.get("layer") == "linear"} | old,
    "Model": lambda old: _in_one_band({"link": "identity", **old}),
    "Summary": lambda old: _WITHOUT_SOLVE(old) if old.get("privacy") else old,
    "Progress": changed(
        {"course": "stream"},
        absent={"counted": False, "split": "inputs", "sifts_inputs": False, "coding": False},
        dropped="errors sharpness Z",  # A resumed run finds these again.
    ),
    "Grown": _without_search,
    "StreamRecord": changed({"stream": "id", "pool": "statistics"}),
    "StreamState": changed({"strays": "unnamed", "fences": "bounds", "witnesses": "samples"}),
    "Bounds": changed({"prints": "hashes"}),
    "Mark": changed({"trail": "fingerprint"}),
    "SiteState": changed({"holdings": "state"}),
}


def npy_array(stored: bytes) -> list[object]:
    """Version 1 of a site's state holds its arrays in NumPy's own format. This gives the codec's."""
    file = io.BytesIO(stored)
    np.lib.format.read_magic(file)
    shape, by_column, dtype = np.lib.format.read_array_header_1_0(file)
    array = np.frombuffer(file.read(), dtype).reshape(shape, order="F" if by_column else "C")
    return [shape, array.astype("<f8").tobytes(), *["indices"] * (dtype.kind == "i")]
