"""Small jobs, and the file of their results that lets a run stop and go on."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

Record = dict[str, Any]
Work = Callable[..., Iterable[Record]]
"""An experiment. It takes the data and a case as keywords, and yields one record for each model."""


@dataclass(frozen=True)
class Job:
    work: Work
    case: Record

    @property
    def key(self) -> Record:
        return {"experiment": self.work.__name__, **self.case}


@dataclass(frozen=True)
class Journal:
    """One line of JSON for each finished job."""

    path: Path

    def pending(self, jobs: Iterable[Job]) -> list[Job]:
        done = [entry["job"] for entry in self._entries()]
        return [job for job in jobs if job.key not in done]

    def add(self, job: Job, records: Iterable[Record]) -> None:
        line = json.dumps({"job": job.key, "records": list(records)})
        with self.path.open("a") as file:
            print(line, file=file)

    def records(self, *works: Work) -> pd.DataFrame:
        names = [work.__name__ for work in works]
        entries = [entry for entry in self._entries() if entry["job"]["experiment"] in names]
        return pd.DataFrame(entry["job"] | record for entry in entries for record in entry["records"])

    def _entries(self) -> list[Record]:
        return list(map(json.loads, self.path.read_text().splitlines())) if self.path.exists() else []
