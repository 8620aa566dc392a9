"""Adds a checkpoint to a folder."""

import json
import operator
from contextlib import ExitStack, closing, nullcontext
from typing import Any

import numpy as np

from .. import _native
from .._calls import suggests_keywords
from .._graph._program import Program
from .._native import Error
from .._runtime._executor import Executor
from .._runtime._process_group import ProcessGroup
from ..core import Scope
from ._arguments import PathLike, folder_of, persistables, place_of, scope_or_global
from ._checkpoint import Damaged, Json
from ._checkpoint_folder import CheckpointFolder
from ._checkpoint_writer import Share, Writer, write_manifest


@suggests_keywords
def save_checkpoint(
    exe: Executor,
    dirname: PathLike,
    main_program: Program | None = None,
    *,
    incremental: bool = False,
    keep: int | None = 3,
    extra: Any = None,
    scope: Scope | None = None,
) -> int:
    """Adds one instant of the program's persistable variables to the folder. Returns its number.

    An `incremental` one holds, of each table, only what changed since the folder's newest. It is
    made a full one if that is not what this scope last saved or loaded. Afterwards only the newest
    `keep` remain, with those that they add to; None keeps all. `extra` is anything that JSON holds.

    If saving fails or the process dies, the folder loads as it did before. In a job, every rank
    calls this with the same folder, and rank 0's `extra` is kept.
    """
    source = scope_or_global(scope)
    group = ProcessGroup.of(source)
    with group.together("save_checkpoint"):
        place_of(exe)
        if keep is not None and operator.index(keep) < 1:
            raise ValueError(f"keep must be at least 1, or None to keep all, not {keep}")
        extra = json.loads(json.dumps(_plain(extra)))
        folder = CheckpointFolder(folder_of(dirname))
        return save(group, source, folder, persistables(main_program), incremental, keep, extra)


def save(
    group: ProcessGroup,
    scope: _native.Scope,
    folder: CheckpointFolder,
    declared: list[_native.VarDesc],
    incremental: bool = False,
    keep: int | None = None,
    extra: Any = None,
) -> int:
    from safetensors import SafetensorError

    variables = _variables_of(scope, declared)
    doing = "save a checkpoint in"
    try:
        with ExitStack() as stack:
            if group.is_rank_zero:
                _native.create_folder(folder.path)
                stack.enter_context(folder.locked(to_write=True))
            number = group.on_rank_zero(
                f"save_checkpoint of {', '.join(variables)}",
                lambda: max(folder.numbers(), default=0) + 1,
            )
            _add(group, scope, folder, number, variables, incremental, extra)
            doing = f"remove older checkpoints, after saving number {number}, from"
            if keep is not None and group.is_rank_zero:
                folder.keep_newest(keep)
            return number
    except _native.CollectiveError:
        raise
    except (Error, MemoryError, OSError, SafetensorError) as error:
        raise Error(f"cannot {doing} {folder.path}: {str(error) or 'out of memory'}") from error


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    if odd := [key for key in value if not isinstance(key, str)]:
        raise TypeError(f"the keys in extra must be text, but one is {odd[0]!r}")
    return {key: _plain(item) for key, item in value.items()}


def _variables_of(
    scope: _native.Scope, declared: list[_native.VarDesc]
) -> dict[str, _native.Variable]:
    variables, sharding = {}, scope.sharding or {}
    for var in declared:
        found = scope.find_var(var.name)
        if found is None or not found.has_value:
            raise Error(f'"{var.name}" has no value in this scope: run the startup program first')
        if var.name in sharding:
            _native.keep_own_shard(var.name, found, sharding[var.name])
        variables[var.name] = found
    if not variables:
        raise Error("there is nothing to save; is main_program the one that has the layers?")
    return variables


def _add(
    group: ProcessGroup,
    scope: _native.Scope,
    folder: CheckpointFolder,
    number: int,
    variables: dict[str, _native.Variable],
    incremental: bool,
    extra: Any,
) -> None:
    sharding, draft = scope.sharding or {}, folder.draft_of(number)

    def write_own_files(only_changes: bool) -> Share:
        if not draft.is_dir():
            raise Error("this rank does not see what rank 0 writes there; all need the same folder")
        writer = Writer(draft, prefix=f"rank{group.rank}-" * (group.size > 1))
        for name, variable in variables.items():
            if not (group.is_rank_zero or name in sharding):
                continue
            if name in tables:
                writer.add_table(name, tables[name], only_changes)
            else:
                height = sharding[name].height if name in sharding else 0
                writer.add_values(name, variable, _native.own_shard(height)[0] if height else 0)
        share = writer.finish()
        for file in share.files if not group.is_rank_zero else ():  # Rank 0 may be on another host.
            _native.sync(draft / file["name"])
        return share

    with closing(_native.ScopeLock(scope, _native.Purpose.SAVING, list(variables.values()))):
        tables = {name: _native.TableSaver(v) for name, v in variables.items() if v.is_table}
        own = {table.baseline() for table in tables.values()}
        baselines = set[str]().union(*group.all_gather("a checkpoint's baseline", own))
        with folder.drafting(number) if group.is_rank_zero else nullcontext():
            parent = group.on_rank_zero(
                "a checkpoint's draft",
                lambda: _parent(folder, number - 1, baselines) if incremental else None,
            )
            shares = group.all_gather("a checkpoint's files", write_own_files(parent is not None))
            checksum = (
                write_manifest(draft, shares, sharding, parent, extra) if group.is_rank_zero else ""
            )
        checksum = group.on_rank_zero("a checkpoint's manifest", lambda: checksum)
        for table in tables.values():
            table.mark_saved(checksum)


def _parent(folder: CheckpointFolder, newest: int, baselines: set[str]) -> Json | None:
    """The newest checkpoint, if every table's changes count from it and it can be built on."""
    try:
        chain = folder.chain(newest)
        for checkpoint in chain:
            checkpoint.require_present(checkpoint.files)
    except Damaged:
        return None
    checksum = chain[-1].checksum
    return {"number": newest, "xxh3": checksum} if baselines == {checksum} else None
