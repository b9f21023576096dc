"""`mpirun` over ssh, with rank 0 on the head and a site on each other host."""

from collections.abc import Iterator

from launches.cluster import FLAGS, HOME, SITES, Cluster, check

BIN = f"{HOME}/fedelm-venv/bin"
HOSTS = ",".join(["head", *SITES])
TRAIN = f"{BIN}/fedelm coordinate --engine mpi {' '.join(f'{name}.csv' for name in SITES)} {FLAGS}"
MPICH = f"{BIN}/mpirun -hosts {HOSTS} -n 4"
OPEN_MPI_LAUNCHER = f"mpirun.openmpi --allow-run-as-root --host {HOSTS} -n 4"
OPEN_MPI = f"{OPEN_MPI_LAUNCHER} -x MPI4PY_LIBMPI=libmpi.so.40"

LARGE_BYTES = 1_100_000_000
# No table that is quick to train on has such replies, so these ranks use the engine's transport alone.
_LARGE = f"""
import zlib
from fedelm_sites.engines.mpi import job

reply = lambda rank: bytes(range(rank, rank + 250)) * ({LARGE_BYTES} // 250)
if job.WORLD.rank:
    job.send(reply(job.WORLD.rank), lambda: None)
else:
    for _ in range({len(SITES)}):
        rank, data = job.receive(lambda: None, lambda rank: None)
        print(zlib.crc32(data) == zlib.crc32(reply(rank)))
job.wait(job.WORLD.Ibarrier(), lambda: None)
"""


def mpich(cluster: Cluster) -> Iterator[str]:
    yield from _launch(cluster, MPICH)


def open_mpi(cluster: Cluster) -> Iterator[str]:
    yield from _launch(cluster, OPEN_MPI)
    mixed = cluster.start("head", f"{OPEN_MPI_LAUNCHER} {TRAIN}")()
    check("MPI4PY_LIBMPI" in mixed.stderr, f"MPICH under this launcher is not explained.\n{mixed.stderr}")
    yield "the `mpich` wheel under this launcher is refused, with the remedy"


def _launch(cluster: Cluster, mpirun: str) -> Iterator[str]:
    cluster.train("head", f"{mpirun} {TRAIN}")
    yield "four hosts trained the model of one process"
    for host in "head", *SITES:
        cluster.file(host, "large.py").write_text(_LARGE)
    verdicts = cluster.run("head", f"{mpirun} {BIN}/python large.py").split()
    check(verdicts == ["True"] * len(SITES), f"The large replies were damaged: {verdicts}")
    yield f"three replies of {LARGE_BYTES / 1e9:g} GB arrived whole"
