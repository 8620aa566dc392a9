"""Frees the ranks that Open MPI has pinned to one core each without being asked to.

Version 4 does that in a job of two ranks, and version 5 in a job of any size. A rank's kernels
would then have one thread, however many cores the host has.
"""

import contextlib
import os
import re
import socket
import sys
from pathlib import Path

from .._runtime._process_group import ProcessGroup

_PLACEMENT_VARIABLE = re.compile(
    r"(OMPI|PRTE)_MCA_(hwloc_(base|default)_|rmaps_(base|default)_mapping|orte_rankf)"
)
_PLACEMENT_OPTION = re.compile(
    r"--?(bind-to|map-by|cpu-(set|list)|rankfile|rf$|cpus-per-)|(hwloc|rmaps)_(base|default)_"
)


def undo_default_binding(group: ProcessGroup) -> None:
    """Lets each rank use all of its launcher's CPUs, if every rank has the default binding."""
    core = (socket.gethostname(), min(os.sched_getaffinity(0))) if _may_be_default() else None
    cores, answers = zip(*group.all_gather("distributed.init", (core, _was_asked())), strict=True)
    if None in cores or len(set(cores)) < len(cores) or set(answers) - {None} != {False}:
        return
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), os.sched_getaffinity(os.getppid()))


def _may_be_default() -> bool:
    # Anything between mpirun and Python, such as taskset or a script, may have pinned the process.
    commands = {Path(arguments[0]).name for arguments in (sys.orig_argv, sys.argv) if arguments}
    return os.environ.get("OMPI_COMMAND") in commands and _is_one_core(os.sched_getaffinity(0))


def _was_asked() -> bool | None:
    """Returns whether the user told Open MPI where to put ranks, or None if this rank cannot tell.

    Version 4 passes its options on as variables. Version 5 does not, so they can only be read from
    its command line, by the ranks on the host where it runs.
    """
    for name, value in os.environ.items():
        if _PLACEMENT_VARIABLE.match(name) and not value.startswith(":"):  # As in ":oversubscribe".
            return True
    if "OMPI_MCA_orte_bound_at_launch" in os.environ:
        return False
    with contextlib.suppress(OSError):
        launcher, *words = os.fsdecode(Path(f"/proc/{os.getppid()}/cmdline").read_bytes()).split(
            "\0"
        )
        if Path(launcher).name == "prterun":
            return any(
                _PLACEMENT_OPTION.match(word) and not value.startswith(":")
                for word, value in zip(words, [*words[1:], ""], strict=True)
            )
    return None


def _is_one_core(cpus: set[int]) -> bool:
    siblings = Path(f"/sys/devices/system/cpu/cpu{min(cpus)}/topology/thread_siblings")
    mask = int(siblings.read_text().replace(",", ""), 16) if siblings.exists() else 1 << min(cpus)
    return all(mask >> cpu & 1 for cpu in cpus)
