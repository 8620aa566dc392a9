"""Loads a checkpoint in three stages: verify every file, take all the memory, and only then write.

The last stage writes in place, so no second copy of the model is needed.
"""

import operator
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from .. import _native
from .._calls import suggests_keywords
from .._executor import Executor, global_scope
from .._native import Error
from .._program import Program
from ._arguments import PathLike, folder_of, persistables, place_of
from ._checkpoint import Checkpoint, Damaged, Json
from ._checkpoint_folder import CheckpointFolder, number_of, verify


@suggests_keywords
def load_checkpoint(
    exe: Executor,
    dirname: PathLike,
    main_program: Program | None = None,
    *,
    number: int | None = None,
) -> Any:
    """Loads the program's persistable variables from the folder's newest checkpoint, or that one.

    Returns the `extra` that it was saved with. On an error, the scope is as it was. The startup
    program need not have run; if it has, its tables keep their policies.
    """
    place, declared = place_of(exe), persistables(main_program)
    if not declared:
        raise Error("there is nothing to load; is main_program the one that has the layers?")
    folder = CheckpointFolder(folder_of(dirname))
    with folder.locked(to_write=False):
        number = _choose(folder, number)
        try:
            chain = folder.chain(number)
            _require_fit(chain[-1], declared)
            verify(chain, [var.name for var in declared])
        except Damaged as damage:
            earlier = [n for n in folder.numbers() if n < number]
            advice = f"; for the one before, pass number={earlier[-1]}" if earlier else ""
            raise Error(f"cannot load checkpoint {number}: {damage}{advice}") from None
        # On a thread of its own, where Ctrl-C cannot stop it halfway.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(_restore, chain, declared, global_scope()._scope, place).result()
    return chain[-1].extra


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
    chain: list[Checkpoint],
    declared: list[_native.VarDesc],
    scope: _native.Scope,
    place: _native.Place,
) -> None:
    newest = chain[-1]
    present = {var.name: scope.persistent_var(var.name) for var in declared}
    with ExitStack() as stack:
        hold = _native.ScopeHold(scope, _native.Purpose.LOADING, list(present.values()))
        stack.enter_context(closing(hold))
        loaded, tables = {}, {}
        arrays: dict[str, _native.Tensor] = {}
        for name, variable in present.items():
            saved = newest.variables[name]
            try:
                if saved["kind"] == "table":
                    loaded[name] = (
                        variable if variable.is_table else _native.new_table(place, saved)
                    )
                    most_keys = max(link.variables[name]["keys"] for link in chain)
                    loader = _native.TableLoader(loaded[name], saved, most_keys)
                    tables[name] = stack.enter_context(closing(loader))
                else:
                    loaded[name], parts = _room_for(variable, saved, place)
                    arrays |= {f"{part}/{name}": tensor for part, tensor in parts.items()}
            except (Error, LookupError, TypeError, ValueError) as error:
                raise Error(f'cannot load "{name}" from {newest.path}: {error}') from None

        try:
            _fill_arrays(newest, arrays)
            for name, loader in tables.items():
                _fill_table(chain, name, loader)
        except (Error, MemoryError) as error:
            raise Error(f"the scope is only partly loaded, so load again: {error!r}") from error
        for name, variable in loaded.items():
            if variable is not present[name]:
                present[name].become(variable)


def _room_for(
    present: _native.Variable, saved: Json, place: _native.Place
) -> tuple[_native.Variable, dict[str, _native.Tensor]]:
    """A variable with the saved one's shape, and its parts, yet to be filled."""
    variable = _native.Variable()
    owner = present if saved["kind"] == "tensor" else variable
    parts = {
        part: owner.room_for(place, array["dtype"], array["shape"])
        for part, array in saved["parts"].items()
    }
    if saved["kind"] == "tensor":
        variable.set_offsets([np.array(level, np.int64) for level in saved["lod"]])
    else:
        variable.set_rows(parts["rows"])
        variable.set_height(saved["height"])
    variable.set_values(parts["values"])
    return variable, parts


def _fill_arrays(checkpoint: Checkpoint, arrays: dict[str, _native.Tensor]) -> None:
    filled = Counter[str]()
    for file in checkpoint.files_of(None):
        for name, values in checkpoint.arrays(file).items():
            if name in arrays:
                arrays[name].write_at(filled[name], _native.Tensor.borrow(values))
                filled[name] += values.size


def _fill_table(chain: list[Checkpoint], name: str, loader: _native.TableLoader) -> None:
    loader.start()
    for checkpoint in chain:
        for file in checkpoint.files_of(name):
            arrays = checkpoint.arrays(file).items()
            loader.add({key: a.reshape(len(a), -1).view(np.uint8) for key, a in arrays})
    loader.finish(chain[-1].checksum)
