import os
import signal
import sys

import pytest

from commands import FEDELM, FLAGS, MPIRUN, SECRET, SILENCE, SOUND
from federations import blobs
from streams import NO_CUES, append


def served(bench, flags, *sites):
    """`mpirun -n 1 fedelm coordinate ... : -n 1 fedelm serve-site ... : ...`"""
    ranks = [word for site in sites for word in (":", "-n", 1, FEDELM, "serve-site", "--engine=mpi", *site)]
    return bench.start(MPIRUN, "-n", 1, FEDELM, "coordinate", "--engine=mpi", *flags, *ranks)


def test_a_served_site_shows_the_detail_and_the_coordinator_does_not(bench):
    run = served(bench, FLAGS, *([file, "--policy", bench.of_two] for file in bench.files))
    assert "note" in run.error(2)
    # A site's lines begin with the time. It warns as it checks its data, and when the run reaches the cell.
    assert [line.split()[1] for line in run.err.splitlines() if SECRET in line] == ["Warning:"] * 2


def test_only_a_files_own_rank_opens_it_and_no_rank_imports_ray(bench):
    watch = (
        "import sys, fedelm_cli.main, fedelm.tables.readers.sources as sources\n"
        "from mpi4py import MPI\n"
        "honest = sources.open_source\n"
        "def open_source(path, options):\n"
        "    sys.stderr.write(f'rank {MPI.COMM_WORLD.rank} opens {path.name}\\n')\n"
        "    return honest(path, options)\n"
        "sources.open_source, sys.modules['ray'] = open_source, None\n"
        "sys.exit(fedelm_cli.main.main())"
    )
    run = bench.start(
        MPIRUN, "-n", 3, sys.executable, "-c", watch, "coordinate", "--engine=mpi", *bench.files, *SOUND
    )
    assert run.json["sites"] == 2
    opened = {line for line in run.err.splitlines() if " opens " in line}
    assert opened == {"rank 1 opens a.csv", "rank 2 opens b.csv"}


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_wrong_rank_count_names_the_right_one(bench, ranks):
    assert "mpirun -n 3" in bench.mpi(ranks, "coordinate", *bench.files, *SOUND).error(2)


def test_a_bad_option_gets_one_message(bench):
    assert "absent" in bench.mpi(2, "coordinate", bench.files[0], *SOUND, "--out=absent/m.parquet").error(2)


def test_a_misspelt_flag_on_one_rank_ends_the_job(bench):
    assert "rank 1: No such option: --nane" in served(bench, SOUND, [bench.files[0], "--nane=a"]).error(2)


def test_a_site_that_cannot_start_ends_the_job(bench):
    assert "absent.csv" in served(bench, SOUND, ["absent.csv"]).error(2)


def test_two_sites_may_not_share_a_name(bench):
    assert "--name" in served(bench, SOUND, [bench.files[0]], [bench.files[1], "--name=a"]).error(2)


def test_a_hung_rank_ends_the_job_and_the_run_resumes_with_a_serve_site_on_each_rank(bench):
    bench.cues.give("b", "hold")
    run = bench.mpi(3, "coordinate", *bench.files, *SOUND, SILENCE=SILENCE)
    os.kill(bench.cues.holding("b", run), signal.SIGSTOP)
    assert run.error(1).startswith("Site b has been silent")
    run.leaves_nothing()
    bench.cues.withdraw("b")
    sites = ([file, "--policy", bench.of_two] for file in bench.files)
    assert bench.ends_as_undisturbed(served(bench, [*SOUND, "--resume"], *sites))
    assert list((bench.folder / "fedelm-models").iterdir())


def test_the_ranks_follow_the_files_that_they_are_given(bench):
    files = [bench.folder / "north.csv", bench.folder / "south.csv"]
    for seed, file in enumerate(files):
        append(file, blobs(50, seed=seed))
    run = bench.mpi(3, "coordinate", *files, *FLAGS, "--follow", **NO_CUES)
    run.prints('"update": 0')
    append(files[1], blobs(20, seed=2))
    run.prints('"update": 1')
    assert len(list((bench.folder / "model.parquet.sites").glob("*/stream.state"))) == 2


def test_replies_of_any_length_arrive_whole_and_under_their_senders_rank(bench):
    script = (
        "import random\n"
        "from fedelm_sites.engines.mpi import job\n"
        "for size in 0, 1, job.PART_BYTES - 1, job.PART_BYTES, 2 * job.PART_BYTES + 1:\n"
        "    replies = {rank: random.Random(rank).randbytes(size) for rank in (1, 2)}\n"
        "    if job.WORLD.rank:\n"
        "        job.send(replies[job.WORLD.rank], int)\n"
        "    else:\n"
        "        print(dict(job.receive(int, int) for _ in replies) == replies)\n"
        "    job.until(job.WORLD.Ibarrier().Test)"
    )
    run = bench.start(MPIRUN, "-n", 3, sys.executable, "-c", script)
    assert (run.status, run.out.split()) == (0, ["True"] * 5), run.err


def test_mpich_under_open_mpis_launcher_is_explained(bench):
    run = bench.fedelm("coordinate", "--engine=mpi", *bench.files, *SOUND, OMPI_COMM_WORLD_SIZE=3)
    assert "MPI4PY_LIBMPI=libmpi.so.40" in run.error(2)
