"""Sites as the ranks of one MPI job. Rank 0 coordinates; the others serve until its process ends."""

from fedelm_sites.engines.mpi import library

library.start()

from fedelm_sites.engines.mpi.coordinator import connect  # noqa: E402
from fedelm_sites.engines.mpi.site import divert_site_ranks, hand_over, reporting_failure, serve  # noqa: E402

__all__ = ["connect", "divert_site_ranks", "hand_over", "reporting_failure", "serve"]
