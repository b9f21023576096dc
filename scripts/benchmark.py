"""Measure fedelm's speed and size, beside its peers. docs/speed.md explains those measures.

pip install -e ".[bench]"
python scripts/benchmark.py DATA [MEASURE ...]
"""

import argparse
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import (
    classes,
    crowds,
    distance,
    explaining,
    federated,
    hospitals,
    months,
    own,
    peers,
    prediction,
    privacy,
    private,
    risks,
    scale,
    survival,
)

MEASURES: dict[str, Callable[[Path, Path], Iterator[str]]] = {
    "ridge": peers.ridge,
    "sparse": peers.group_sparse,
    "grid": peers.thesis_grid,
    "single": peers.single_precision_error,
    "rows": scale.many_rows,
    "record": prediction.one_record,
    "million": prediction.million_rows,
    "million-flights": prediction.flights,
    "million-air": prediction.air,
    "explain": explaining.wide_table,
    "sites": crowds.many_sites,
    "thousand": crowds.thousand_sites,
    "left-out": crowds.left_out,
    "ray": scale.ray_round,
    "stream": scale.streaming_update,
    "months": months.replay,
    "masking": privacy.masking,
    "flight": privacy.flight,
    "latency": distance.latency,
    "bytes": distance.traffic,
    "classes": classes.traffic,
    "rounds": federated.rounds,
    "tuning": federated.tuning,
    "outliers": federated.outliers,
    "rare": risks.rare_outcomes,
    "seeds": risks.seeds,
    "wild": risks.wild_cell,
    "unseen": hospitals.unseen,
    "flamby": hospitals.flamby,
    "own": own.natural_splits,
    "survival": survival.cohorts,
    "private": private.all_tables,
    "private-papers": private.papers_tables,
    "epsilons": private.epsilons,
    "diffprivlib": private.pooled_peer,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument(
        "measures", nargs="*", metavar="MEASURE", help=f"by default all: {', '.join(MEASURES)}"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.measures) - set(MEASURES):
        parser.error(f"there is no measure {', '.join(unknown)}")
    sys.path.append(sys.path.pop(0))  # hpelm imports PyTables, which tables.py in this folder would hide.
    warnings.simplefilter("ignore")
    for name in arguments.measures or MEASURES:
        with tempfile.TemporaryDirectory() as scratch:
            for line in MEASURES[name](arguments.data, Path(scratch)):
                print(f"{name}: {line}", flush=True)


if __name__ == "__main__":
    main()
