"""Loads a checkpoint in three stages: verify every file, take all the memory, and only then write.

The last stage writes in place, so no second copy of the model is needed.
"""

import math
import operator
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any, TypeAlias

import numpy as np

from .. import _native
from .._calls import suggests_keywords
from .._graph._program import Program
from .._graph._sharding import group_to_load, keep_own_rows
from .._native import Error
from .._runtime._executor import Executor
from .._runtime._process_group import ProcessGroup
from ..core import Scope
from ._arguments import (
    PathLike,
    folder_of,
    persistables,
    place_of,
    program_or_default,
    scope_or_global,
)
from ._checkpoint import TABLE_COUNTS, Checkpoint, Damaged, Json, partitions_in
from ._checkpoint_audit import Audit, verify
from ._checkpoint_folder import CheckpointFolder, number_of

# A tensor, and which numbers of a saved array it is for.
_Room: TypeAlias = tuple[_native.Tensor, range]


@suggests_keywords
def load_checkpoint(
    exe: Executor,
    dirname: PathLike,
    main_program: Program | None = None,
    *,
    number: int | None = None,
    scope: Scope | None = None,
) -> Any:
    """Loads the program's persistable variables from the folder's newest checkpoint, or that one.

    Returns the `extra` that it was saved with. On an error, the scope is as it was. The startup
    program need not have run; if it has, its tables keep their policies. In a job, each rank loads
    its own part, however many saved it.
    """
    target = scope_or_global(scope)
    group = group_to_load(program_or_default(main_program), target)
    with group.together("load_checkpoint"):
        folder = CheckpointFolder(folder_of(dirname))
        return load(group, target, place_of(exe), folder, persistables(main_program), number)


def load(
    group: ProcessGroup,
    scope: _native.Scope,
    place: _native.Place,
    folder: CheckpointFolder,
    declared: list[_native.VarDesc],
    asked: int | None = None,
) -> Any:
    if not declared:
        raise Error("there is nothing to load; is main_program the one that has the layers?")
    with folder.locked(to_write=False):
        number = _choose(folder, asked)
        try:
            chain = folder.chain(number)
            _require_fit(chain[-1], declared)
            group.agree(f"load_checkpoint of number {number}, with checksum {chain[-1].checksum}")
            lengths = verify(chain, [var.name for var in declared], group)
        except Damaged as damage:
            advice = _earlier_one(folder, number)
            raise Error(f"cannot load checkpoint {number}: {damage}{advice}") from None
        # On a thread of its own, where Ctrl-C cannot stop it halfway.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(_restore, group, chain, lengths, declared, scope, place).result()
    return chain[-1].extra


def _earlier_one(folder: CheckpointFolder, damaged: int) -> str:
    """Ends an error with the number of the newest earlier checkpoint that would load."""
    audit, earlier = Audit(folder), [n for n in reversed(folder.numbers()) if n < damaged]
    for number in earlier:
        if audit.problem_of(number) is None:
            which = "the one before" if number == earlier[0] else "the newest that is whole"
            return f"; for {which}, pass number={number}"
    return "; no earlier one is whole" if earlier else ""


def _choose(folder: CheckpointFolder, number: int | None) -> int:
    numbers = folder.numbers()
    if not numbers:
        own = number_of(folder.path)
        advice = "" if own is None else f"; to load it, pass its parent folder and number={own}"
        raise Error(f"there is no checkpoint in {folder.path}{advice}")
    if number is not None and operator.index(number) not in numbers:
        raise Error(f"there is no checkpoint {number} in {folder.path}, only {numbers}")
    return numbers[-1] if number is None else number


def _require_fit(checkpoint: Checkpoint, declared: list[_native.VarDesc]) -> None:
    problems = []
    if missing := [f'"{var.name}"' for var in declared if var.name not in checkpoint.variables]:
        problems.append(f"it lacks {', '.join(missing)}")
    with checkpoint.blaming_manifest():
        for var in declared:
            if (saved := checkpoint.variables.get(var.name)) and (why := _misfit(saved, var)):
                problems.append(f"it has {why}, but the program has {var}")
    if problems:
        raise Error(f"{checkpoint.path} is not of this program: {'; '.join(problems)}")


def _misfit(saved: Json, var: _native.VarDesc) -> str | None:
    values = saved["parts"]["values"] if "parts" in saved else saved
    shape = values["shape"] if "parts" in saved else [saved["keys"], saved["width"]]
    is_dense = var.kind == _native.VarKind.LOD_TENSOR
    sizes = var.shape if is_dense else [-1, *var.shape[1:]]
    fits = (saved["kind"] == "tensor") == is_dense and (
        not var.shape
        or (
            values["dtype"] == var.dtype
            and len(shape) == len(sizes)
            and all(size in (-1, found) for size, found in zip(sizes, shape, strict=True))
        )
    )
    return None if fits else f"a {saved['kind']} of {values['dtype']}{shape}"


def _restore(
    group: ProcessGroup,
    chain: list[Checkpoint],
    lengths: list[Counter[str]],
    declared: list[_native.VarDesc],
    scope: _native.Scope,
    place: _native.Place,
) -> None:
    newest, sharding = chain[-1], scope.sharding or {}
    present = {var.name: scope.persistent_var(var.name) for var in declared}
    with ExitStack() as stack:
        hold = _native.ScopeLock(scope, _native.Purpose.LOADING, list(present.values()))
        stack.enter_context(closing(hold))
        loaded, tables = {}, {}
        arrays: dict[str, _Room] = {}
        for name, variable in present.items():
            saved = newest.variables[name]
            own = range(*_native.own_shard(sharding[name].height)) if name in sharding else None
            try:
                if saved["kind"] == "table":
                    loaded[name] = (
                        variable if variable.is_table else _native.new_table(place, saved)
                    )
                    loader = _loader_for(loaded[name], chain, name, own)
                    tables[name] = stack.enter_context(closing(loader)), own
                else:
                    loaded[name], parts = _room_for(variable, saved, place, own)
                    arrays |= {f"{part}/{name}": room for part, room in parts.items()}
            except (Error, LookupError, TypeError, ValueError) as error:
                raise Error(f'cannot load "{name}" from {newest.path}: {error}') from None
        group.agree("the last stage of load_checkpoint")

        try:
            _fill_arrays(newest, lengths, arrays)
            for name, (loader, own) in tables.items():
                _fill_table(chain, name, loader, own)
        except (Error, MemoryError) as error:
            raise Error(f"the scope is only partly loaded, so load again: {error!r}") from error
        for name, variable in loaded.items():
            if name in sharding:
                keep_own_rows(variable, sharding[name])
            if variable is not present[name]:
                present[name].become(variable)


def _loader_for(
    table: _native.Variable, chain: list[Checkpoint], name: str, partitions: range | None
) -> _native.TableLoader:
    head, most_keys = chain[-1].variables[name], max(c.variables[name]["keys"] for c in chain)
    if partitions is not None:
        expected = most_keys * len(partitions) / _native.partitions
        most_keys = math.ceil(expected + 6 * math.sqrt(expected))
        if partitions.start > 0:  # Rank 0 carries the counts on, so that their sums stay right.
            head = head | dict.fromkeys(TABLE_COUNTS, 0)
    return _native.TableLoader(table, head, most_keys)


def _room_for(
    present: _native.Variable, saved: Json, place: _native.Place, rows: range | None
) -> tuple[_native.Variable, dict[str, _Room]]:
    """A variable with the saved one's shape, or for some `rows` of a tensor, yet to be filled."""
    variable, is_tensor = _native.Variable(), saved["kind"] == "tensor"
    parts = {}
    for part, array in saved["parts"].items():
        shape, first = array["shape"], 0
        if is_tensor and rows is not None:
            shape, first = [len(rows), *shape[1:]], rows.start * math.prod(shape[1:])
        tensor = (present if is_tensor else variable).room_for(place, array["dtype"], shape)
        parts[part] = tensor, range(first, first + math.prod(shape))
    if is_tensor:
        variable.set_offsets([np.array(level, np.int64) for level in saved["lod"]])
    else:
        variable.set_rows(parts["rows"][0])
        variable.set_height(saved["height"])
    variable.set_values(parts["values"][0])
    return variable, parts


def _fill_arrays(
    checkpoint: Checkpoint, lengths: list[Counter[str]], arrays: dict[str, _Room]
) -> None:
    passed = Counter[str]()
    for file, held in zip(checkpoint.files_of(None), lengths, strict=True):
        contents = None
        for name in held.keys() & arrays.keys():
            tensor, wanted = arrays[name]
            begin = max(wanted.start, passed[name])
            end = min(wanted.stop, passed[name] + held[name])
            if begin < end:
                contents = contents or checkpoint.arrays(file)
                values = contents[name].ravel()[begin - passed[name] : end - passed[name]]
                tensor.write_at(begin - wanted.start, _native.Tensor.borrow(values))
        passed += held


def _fill_table(
    chain: list[Checkpoint], name: str, loader: _native.TableLoader, own: range | None
) -> None:
    loader.start()
    for checkpoint in chain:
        for file in checkpoint.files_of(name):
            if own is not None:
                first, last = file["partitions"]
                if last < own.start or first >= own.stop:
                    continue
            arrays = checkpoint.arrays(file)
            if own is not None:
                found = partitions_in(arrays, checkpoint.variables[name])
                begin, end = np.searchsorted(found, [own.start, own.stop])
                arrays = {key: array[begin:end] for key, array in arrays.items() if begin < end}
            if arrays:
                loader.add({key: a.reshape(len(a), -1).view(np.uint8) for key, a in arrays.items()})
    loader.finish(chain[-1].checksum)
