"""Fluid's files hold whole variables, so in a job rank 0 gathers them first."""

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path

from .. import _native
from .._runtime._process_group import ALONE, ProcessGroup
from ._checkpoint_folder import CheckpointFolder
from ._checkpoint_load import load
from ._checkpoint_save import save


def write_whole(
    scope: _native.Scope,
    folder: Path,
    declared: list[_native.VarDesc],
    write: Callable[[_native.Scope], None],
) -> None:
    """Calls `write` in one process, with a scope that has all of those variables."""
    group = ProcessGroup.of(scope)
    with group.together("saving Fluid's files"), contextlib.ExitStack() as stack:

        def make_scratch() -> str:
            folder.mkdir(parents=True, exist_ok=True)
            scratch = tempfile.TemporaryDirectory(prefix=".gathering-", dir=folder)
            return Path(stack.enter_context(scratch)).name

        if any(var.name in (scope.sharding or {}) for var in declared):
            through = CheckpointFolder(folder / group.on_rank_zero("saving a model", make_scratch))
            save(group, scope, through, declared)
            scope = _native.Scope()
            if group.is_rank_zero:
                load(ALONE, scope, _native.CPUPlace(), through, declared)
        if group.is_rank_zero:
            write(scope)
