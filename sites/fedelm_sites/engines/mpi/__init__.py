"""Sites as the ranks of one MPI job. Rank 0 coordinates; the others serve until its process ends."""

from fedelm.errors import InputError

try:
    from fedelm_sites.engines.mpi.coordinator import connect
except (ImportError, RuntimeError) as error:
    raise InputError(
        "--engine mpi needs mpi4py and an MPI library: run `pip install 'fedelm[mpi]' mpich`.",
        str(error).partition("\n")[0],
    ) from None

from fedelm_sites.engines.mpi.site import divert_site_ranks, hand_over, reporting_failure, serve

__all__ = ["connect", "divert_site_ranks", "hand_over", "reporting_failure", "serve"]
