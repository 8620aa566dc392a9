"""Fluid's files hold whole variables, so in a job rank 0 gathers them first."""

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path

from .. import _native
from .._runtime._process_group import ProcessGroup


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
            through = folder / group.on_rank_zero("saving a model", make_scratch)
            _native.save_checkpoint(through, scope, declared)
            scope = _native.Scope()
            if group.is_rank_zero:
                _native.load_checkpoint(through, scope, declared, _native.CPUPlace())
        if group.is_rank_zero:
            write(scope)
