"""What the default command costs as the same rows are dealt to more sites, and as sites are left out."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import fedelm

FLIGHTS, ADULT = ("large/flights", 100_000), ("tables/adult", 20_000)


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu: float
    megabytes: float
    exchanges: int

    def __str__(self) -> str:
        seconds = f"{self.seconds:.1f} s ({self.cpu:.1f} of CPU)"
        return f"{seconds}, {self.megabytes:,.0f} MB, {self.exchanges} exchanges"

    def over(self, other: "Cost") -> str:
        return (
            f"{self.seconds / other.seconds:.2f} times the time, {self.cpu / other.cpu:.2f} the CPU, "
            f"{self.megabytes / other.megabytes:.2f} the memory and "
            f"{self.exchanges / other.exchanges:.2f} the exchanges"
        )


def coordinated(paths: list[Path], *flags: str) -> Cost:
    """Of the command and all that it starts. The peak is of Linux's PSS, which counts a shared page once."""
    model, began, cpu, peak = paths[0].with_name("model.parquet"), time.perf_counter(), dict[int, float](), 0
    command = [sys.executable, "-m", "fedelm_cli", "coordinate", *map(str, paths), "--target=y", *flags]
    run = psutil.Popen([*command, f"--out={model}"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while run.poll() is None:
        with suppress(psutil.Error):
            processes = [run, *run.children(recursive=True)]
            cpu |= {each.pid: sum(each.cpu_times()[:2]) for each in processes}
            peak = max(peak, sum(each.memory_full_info().pss for each in processes))
        time.sleep(0.25)
    if run.returncode:
        raise subprocess.CalledProcessError(run.returncode, command[:4])
    return Cost(time.perf_counter() - began, sum(cpu.values()), peak / 1e6, fedelm.load(model).summary.rounds)


def many_sites(data: Path, scratch: Path) -> Iterator[str]:
    coordinated(_dealt(data, ADULT[0], 1000, 1, scratch))  # The first run compiles the forest's loops.
    for name, rows in FLIGHTS, ADULT:
        few, many = (coordinated(_dealt(data, name, rows, sites, scratch)) for sites in (4, 100))
        yield f"{name}, {rows:,} rows: {few} at 4 sites, and {many} at 100: {many.over(few)}"


def thousand_sites(data: Path, scratch: Path) -> Iterator[str]:
    few, many = (coordinated(_dealt(data, *FLIGHTS, sites, scratch)) for sites in (100, 1000))
    yield f"{FLIGHTS[0]}: {few} at 100 sites, and {many} at 1,000: {many.over(few)}"


def left_out(data: Path, scratch: Path) -> Iterator[str]:
    for sites in 4, 20:
        paths = _dealt(data, ADULT[0], 5000, sites, scratch)
        plain, whole = coordinated(paths), coordinated(paths, "--leave-site-out")
        yield f"{sites} sites: {plain}, and with --leave-site-out {whole}: {whole.over(plain)}"


def _dealt(data: Path, name: str, rows: int, sites: int, scratch: Path) -> list[Path]:
    table: pa.Table = pq.read_table(data / f"{name}.parquet")
    shares = np.array_split(np.random.default_rng(0).permutation(len(table))[:rows], sites)
    paths = [scratch / f"site{number}.csv" for number in range(sites)]
    for path, share in zip(paths, shares, strict=True):
        pyarrow.csv.write_csv(table.take(share), path)
    return paths
