"""Reproduce both papers, and measure fedelm's defaults against them. docs/papers.md explains each part.

pip install -e ".[papers]"
python scripts/papers.py DATA [PART ...]

Each finished job is added to the results file, and a later run does only the jobs that the file lacks.
"""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

from experiments import defaults, defaults_report, lrp, sinc, thesis, thesis_report
from experiments.journal import Job, Journal, Record, Work
from experiments.sets import Data
from fedelm import FitWarning

PARTS: dict[str, tuple[Callable[[Data, Journal, Path], Iterator[str]], list[Work]]] = {
    "classification": (
        defaults_report.classification,
        [defaults.classification, defaults.classification_peers, thesis.chapter_4],
    ),
    "regression": (defaults_report.regression, [defaults.regression, defaults.regression_peers]),
    "sorted": (defaults_report.sorted_sites, [defaults.sorted_sites, thesis.chapter_4]),
    "chapter4": (thesis_report.chapter_4, [thesis.chapter_4]),
    "chapter5": (thesis_report.chapter_5, [thesis.chapter_5]),
    "sinc": (sinc.report, []),
    "lrp": (lrp.report, []),
}
"""Each part's report, and the experiments that it reads."""


def jobs(data: Data, parts: list[str], repetitions: int) -> Iterator[Job]:
    """One repetition of everything comes before the next of anything."""
    classes, numbers = data.names(regression=False), data.names(regression=True)
    grids: dict[Work, Record] = {
        defaults.classification: {"dataset": classes},
        defaults.classification_peers: {"dataset": classes},
        defaults.sorted_sites: {"dataset": classes},
        defaults.regression: {"dataset": numbers, "outliers": defaults.OUTLIERS},
        defaults.regression_peers: {"dataset": numbers, "outliers": defaults.OUTLIERS},
        thesis.chapter_4: {"dataset": classes},
        thesis.chapter_5: {"dataset": numbers, "outliers": thesis.OUTLIERS},
    }
    works = dict.fromkeys(work for part in parts for work in PARTS[part][1])
    for seed, work in product(range(repetitions), works):
        for values in product(*grids[work].values()):
            yield Job(work, dict(zip(grids[work], values, strict=True), seed=seed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"by default all: {', '.join(PARTS)}")
    parser.add_argument("--repetitions", type=int, default=1, help="by default 1; 0 only reports")
    parser.add_argument("--out", type=Path, default=Path("papers"), help="the folder for results and figures")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(unknown)}")
    if not (arguments.data / "benchmarks" / "index.csv").is_file():
        parser.error(f"{arguments.data} has no benchmarks/index.csv: docs/papers.md describes the folder")
    arguments.out.mkdir(parents=True, exist_ok=True)
    data, journal = Data(arguments.data), Journal(arguments.out / "results.jsonl")
    parts = arguments.parts or list(PARTS)

    # The thesis's iteration stops far from the optimum by design, and every record holds its gap.
    warnings.simplefilter("ignore", FitWarning)
    for job in journal.pending(jobs(data, parts, arguments.repetitions)):
        print(*job.key.values(), file=sys.stderr)
        journal.add(job, job.work(data, **job.case))
    for part in parts:
        report, works = PARTS[part]
        if any(journal.records(work).empty for work in works):
            parser.error(f"{journal.path} lacks results for {part}: give --repetitions 1 or more")
        print(f"## {part}", *report(data, journal, arguments.out), sep="\n\n", end="\n\n")


if __name__ == "__main__":
    main()
