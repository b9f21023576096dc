"""fedelm across four sorted sites, beside models of the pooled rows. docs/benchmarks.md explains the method.

pip install -e ".[bench,papers]"
python scripts/tables.py DATA [METHOD ...]

Each finished job is added to the results file, and a later run does only the jobs that the file lacks.
"""

import argparse
import sys
import warnings
from itertools import product
from pathlib import Path

from benchmarks import boosting, boosting_report
from experiments.journal import Job, Journal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("methods", nargs="*", help=f"by default all: {', '.join(boosting.METHODS)}")
    parser.add_argument("--only", default="", help="the tables with this in their names, such as large/")
    parser.add_argument("--shuffles", type=int, default=1, help="of each table; by default 1")
    parser.add_argument(
        "--out", type=Path, default=Path("papers"), help="the folder for results and the figure"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.methods) - set(boosting.METHODS):
        parser.error(f"there is no method {', '.join(unknown)}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    journal = Journal(arguments.out / "tables.jsonl")
    names = [name for name in boosting.all_tables(arguments.data) if arguments.only in name]
    cases = product(range(arguments.shuffles), arguments.methods or boosting.METHODS, names)
    warnings.simplefilter("ignore")
    for job in journal.pending(
        Job(boosting.measure, {"seed": seed, "method": method, "table": name}) for seed, method, name in cases
    ):
        print(*job.case.values(), file=sys.stderr)
        journal.add(job, job.work(arguments.data, **job.case))
    print(*boosting_report.report(journal.records(boosting.measure), arguments.out), sep="\n\n")


if __name__ == "__main__":
    main()
