"""How many processes work together, and whether they mean to train separate models."""

import contextlib
import os
import sys
from collections.abc import Iterator

from . import _native

# How Open MPI, MVAPICH and MPICH's Hydra tell a process how many they started.
MPI_SIZES = "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE"
_RANK_VARIABLES = {it: it.replace("_SIZE", "_RANK") for it in MPI_SIZES} | {"WORLD_SIZE": "RANK"}
HOW_TO_TRAIN_APART = (
    "If each process is meant to have its own model, build, train and save it inside "
    '"with sparsefluid.distributed.training_apart():"'
)

_open_blocks: list[None] = []  # One for each `training_apart` block that any thread is in.


@contextlib.contextmanager
def training_apart() -> Iterator[None]:
    """Inside the block, each process of a job may train and save a model of its own.

    Without it that raises, since it is nearly always a mistake. Give each process its own folder.
    """
    _open_blocks.append(None)
    try:
        yield
    finally:
        _open_blocks.pop()


def is_training_apart() -> bool:
    return bool(_open_blocks)


def processes_started(*variables: str) -> int:
    """Returns the number in the first of those environment variables that has one, or else 1."""
    values = (os.environ.get(name, "") for name in variables)
    return next((int(value) for value in values if value.isdecimal()), 1)


def processes_sharing_a_model() -> int:
    """Returns the size of this process's job, joined or not. In `training_apart`, it returns 1."""
    if _open_blocks:
        return 1
    # Slurm's count is left out, since a shell or a sweep under `srun` has it too.
    started = max(processes_started(*MPI_SIZES), processes_started("WORLD_SIZE"))
    size = max(started, _native.process_group().size)
    dist = sys.modules.get("torch.distributed")
    if dist is not None and dist.is_available() and dist.is_initialized():
        size = max(size, dist.get_world_size())
    return size


def rank_and_size() -> tuple[int, int]:
    """Returns this process's place in its job, joined or not. In `training_apart`, it is alone.

    It waits for no other process, so one rank may call it by itself.
    """
    group, dist = _native.process_group(), sys.modules.get("torch.distributed")
    if _open_blocks:
        return 0, 1
    if group.size > 1:
        return group.rank, group.size
    if dist is not None and dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    # The largest count is the job's, since an MPI launcher may start one torchrun on each host.
    variable = max((*MPI_SIZES, "WORLD_SIZE"), key=processes_started)
    size, rank = processes_started(variable), os.environ.get(_RANK_VARIABLES[variable], "")
    if size == 1:
        # Slurm's count may be that of a shell or of a sweep, so it does not show a job.
        variable, rank = "SLURM_STEP_NUM_TASKS", ""
        size = processes_started(variable)
    if size == 1:
        return 0, 1
    if not (rank.isdecimal() and int(rank) < size):
        raise _native.Error(
            f"{variable} says that {size} processes were started, but not which rows are this "
            f"one's; call sparsefluid.distributed.init() first. {HOW_TO_TRAIN_APART}"
        )
    return int(rank), size
