"""Loading the MPI library, which has to be the launcher's own."""

import os
import warnings

from fedelm.errors import InputError, require


def start() -> None:
    """Under the other's launcher, MPICH aborts as it starts, and Open MPI makes each rank a job of one."""
    try:
        import mpi4py

        mpi4py.rc(initialize=False, finalize=True)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "suspicious MPI execution environment")
            from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(
            "--engine mpi needs mpi4py and an MPI library: run `pip install 'fedelm[mpi]' mpich`.",
            str(error).partition("\n")[0],
        ) from None
    vendor = MPI.get_vendor()[0]
    require(
        vendor != "MPICH" or "OMPI_COMM_WORLD_SIZE" not in os.environ,
        "This mpirun is Open MPI's, and the library in use is MPICH, which `pip install mpich` supplies. "
        "Use the mpirun beside this Python, or add `-x MPI4PY_LIBMPI=libmpi.so.40` to this one.",
    )
    if not MPI.Is_initialized():
        MPI.Init_thread()
    require(
        MPI.COMM_WORLD.size > 1 or os.environ.get("PMI_SIZE", "1") == "1",
        f"This launcher does not belong to the library in use, {vendor}, so no rank can reach another. "
        "Use that library's own mpirun, or name the launcher's library in MPI4PY_LIBMPI.",
    )
