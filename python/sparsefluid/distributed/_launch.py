"""Joins the job that a launcher started this process in, and leaves it at exit."""

import atexit
import contextlib
import os
import socket
import sys
import warnings
from pathlib import Path

from .. import _native
from .._runtime._process_group import ProcessGroup

# How Open MPI, MVAPICH, MPICH's Hydra and Slurm tell a process how many they started. Slurm is last
# because the others use it to start their daemons, one on each host.
_SIZE_VARIABLES = (
    "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "SLURM_STEP_NUM_TASKS",
)
_PLUG_IN = Path(_native.__file__).with_name("libsparsefluid_mpi.so")


def join() -> int:
    """Returns this rank's number among those of its host."""
    started = _processes_started(*_SIZE_VARIABLES)
    # No error, since a process that inherits the variable may well mean to work by itself.
    if (by_torchrun := _processes_started("WORLD_SIZE")) > started:
        warnings.warn(
            f"WORLD_SIZE says that torchrun or the like started {by_torchrun} processes, but "
            "sparsefluid cannot join that job, so each trains a model of its own. To train one "
            f"model, start them with mpirun -n {by_torchrun} or srun",
            RuntimeWarning,
            stacklevel=3,
        )
    if started == 1:
        return 0
    if not _PLUG_IN.exists():
        raise _native.Error(
            f"{started} processes were started, but sparsefluid was built without MPI; install "
            "libopenmpi-dev, and build it again"
        )
    job = _native.process_group()
    job.join(str(_PLUG_IN))
    atexit.register(_leave, os.getpid())
    if job.size != started:
        raise _native.Error(
            f"{started} processes were started, but MPI sees {job.size}; use the mpirun of the MPI "
            "that sparsefluid was built with, or srun --mpi=pmix"
        )
    return _share_the_host(ProcessGroup.world())


def _processes_started(*variables: str) -> int:
    values = (os.environ.get(name, "") for name in variables)
    return next((int(value) for value in values if value.isdecimal()), 1)


def _share_the_host(group: ProcessGroup) -> int:
    """Ranks divide the cores that they have in common, and all of a host's divide a CPU quota."""
    host = socket.gethostname()
    _undo_default_binding(group, host)
    cores = os.sched_getaffinity(0)
    everyone = group.all_gather("distributed.init", (host, cores))
    neighbours = [rank for rank, (theirs, _) in enumerate(everyone) if theirs == host]
    rivals = [rank for rank in neighbours if everyone[rank][1] & cores]

    def share(cpus: int, ranks: list[int]) -> int:
        return max(len(range(ranks.index(group.rank), cpus, len(ranks))), 1)

    if "FLAGS_sparsefluid_threads" not in os.environ:
        threads = share(len(cores), rivals)
        if quota := _native.cpu_quota():
            threads = min(threads, share(quota, neighbours))
        _native.set_flag("threads", str(threads))
    return neighbours.index(group.rank)


def _undo_default_binding(group: ProcessGroup, host: str) -> None:
    """Unless told how to bind, Open MPI gives each of two ranks one core, and not the same one."""
    if group.size != 2:
        return
    own = (host, min(os.sched_getaffinity(0))) if _may_have_default_binding() else None
    first, second = group.all_gather("distributed.init", own)
    if first and second and first != second:
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), os.sched_getaffinity(os.getppid()))


def _may_have_default_binding() -> bool:
    is_asked = any(
        name.startswith(
            ("OMPI_MCA_hwloc_base_", "OMPI_MCA_rmaps_base_mapping", "OMPI_MCA_orte_rankf")
        )
        for name in os.environ
    )
    # Anything between mpirun and Python, such as taskset or a script, may have pinned the process.
    commands = {Path(arguments[0]).name for arguments in (sys.orig_argv, sys.argv) if arguments}
    return (
        "OMPI_MCA_orte_bound_at_launch" in os.environ
        and not is_asked
        and os.environ.get("OMPI_COMMAND") in commands
        and _is_one_core(os.sched_getaffinity(0))
    )


def _is_one_core(cpus: set[int]) -> bool:
    siblings = Path(f"/sys/devices/system/cpu/cpu{min(cpus)}/topology/thread_siblings")
    mask = int(siblings.read_text().replace(",", ""), 16) if siblings.exists() else 1 << min(cpus)
    return all(mask >> cpu & 1 for cpu in cpus)


def _leave(joiner: int) -> None:
    if os.getpid() != joiner:
        return
    sys.stdout.flush()
    uncaught = getattr(sys, "last_value", None)
    if uncaught is not None and not isinstance(uncaught, _native.CollectiveError):
        # The others may be busy for long, or be waiting in a call that is not ours.
        print(
            f"sparsefluid: rank {_native.process_group().rank} failed", file=sys.stderr, flush=True
        )
        _native.process_group().abort(1)
    with contextlib.suppress(_native.Error):  # The script may have finalized MPI itself.
        _native.process_group().leave()
