"""Joins the job that a launcher started this process in, and leaves it at exit."""

import atexit
import contextlib
import os
import socket
import sys
from pathlib import Path

from . import _native
from ._team import Team

# How Open MPI, Slurm and MPICH's Hydra tell a process how many they started.
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "PMI_SIZE")
_PLUG_IN = Path(_native.__file__).with_name("libsparsefluid_mpi.so")


def join() -> int:
    """Returns this rank's number among those of its host."""
    started = next((int(os.environ[name]) for name in _SIZE_VARIABLES if name in os.environ), 1)
    if started == 1:
        return 0
    if not _PLUG_IN.exists():
        raise _native.Error(
            f"{started} processes were started, but sparsefluid was built without MPI; install "
            "libopenmpi-dev, and build it again"
        )
    job = _native.job()
    job.join(str(_PLUG_IN))
    atexit.register(_leave, os.getpid())
    if job.size != started:
        raise _native.Error(
            f"{started} processes were started, but MPI sees {job.size}; use the mpirun of the MPI "
            "that sparsefluid was built with, or srun --mpi=pmix"
        )
    return _share_the_host(Team(is_the_job=True))


def _share_the_host(team: Team) -> int:
    _undo_default_binding(team)
    host, cores = socket.gethostname(), os.sched_getaffinity(0)
    everyone = team.all_gather("distributed.init", (host, cores))
    neighbours = [rank for rank, (theirs, _) in enumerate(everyone) if theirs == host]
    rivals = [rank for rank in neighbours if everyone[rank][1] & cores]
    if "FLAGS_sparsefluid_threads" not in os.environ:
        share = len(range(rivals.index(team.rank), len(cores), len(rivals)))
        _native.set_flag("threads", str(max(share, 1)))
    return neighbours.index(team.rank)


def _undo_default_binding(team: Team) -> None:
    """Unless told how to bind, Open MPI gives each of two ranks just one core."""
    is_asked = any(
        name.startswith(
            ("OMPI_MCA_hwloc_base_", "OMPI_MCA_rmaps_base_mapping", "OMPI_MCA_orte_rankf")
        )
        for name in os.environ
    )
    if team.size == 2 and "OMPI_MCA_orte_bound_at_launch" in os.environ and not is_asked:
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), os.sched_getaffinity(os.getppid()))


def _leave(joiner: int) -> None:
    if os.getpid() != joiner:
        return
    sys.stdout.flush()
    uncaught = getattr(sys, "last_value", None)
    if uncaught is not None and not isinstance(uncaught, _native.JobError):
        # The others may be busy for long, or be waiting in a call that is not ours.
        print(f"sparsefluid: rank {_native.job().rank} failed", file=sys.stderr, flush=True)
        _native.job().abort(1)
    with contextlib.suppress(_native.Error):  # The script may have finalized MPI itself.
        _native.job().leave()
