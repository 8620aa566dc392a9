"""Places, scopes, and the values that a scope holds."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt

from . import _native, _types
from ._native import CPUPlace, CUDAPlace

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "LoDTensor",
    "Scope",
    "SelectedRows",
    "VarDesc",
    "machine_info",
]


class VarDesc:
    """Holds `VarType`, where Fluid has it."""

    VarType = _types.VarType


class _Tensor:
    """The values of a variable. `numpy.array(tensor)` reads them, and so does DLPack."""

    _kind = _native.VarKind.SELECTED_ROWS

    def __init__(self, variable: _native.Variable) -> None:
        self._variable = variable
        self._checked()

    def _checked(self) -> _native.Variable:
        """An op may have put another kind of value in the variable since the handle was taken."""
        self._variable.declare(self._kind)
        return self._variable

    def set(self, array: Any, place: _native.Place) -> None:
        """Stores a copy of `array` on `place`."""
        if not hasattr(array, "__dlpack__"):
            array = np.asarray(array)
        self._checked().set_values(_native.Tensor.borrow(array).copy_to(place))

    def shape(self) -> list[int]:
        return self._checked().values().shape

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Any:
        view = self._checked().values().numpy()
        view.flags.writeable = False  # Other variables may share the memory.
        return np.array(view, dtype) if copy else np.asarray(view, dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._checked().values().dlpack().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._checked().values().dlpack().__dlpack_device__()


class LoDTensor(_Tensor):
    """A tensor whose rows may be grouped into sequences."""

    _kind = _native.VarKind.LOD_TENSOR

    def __init__(self, _variable: _native.Variable | None = None) -> None:
        super().__init__(_variable or _native.Variable())

    def lod(self) -> list[list[int]]:
        """Offsets, the outermost level first."""
        return self._variable.offsets()

    def set_lod(self, lod: Iterable[Any]) -> None:
        self._variable.set_offsets([_types.as_int64(level, "a LoD's level") for level in lod])

    def recursive_sequence_lengths(self) -> list[list[int]]:
        """The LoD as lengths."""
        return self._variable.lengths()

    def set_recursive_sequence_lengths(self, lengths: Iterable[Any]) -> None:
        self._variable.set_lengths([_types.as_int64(level, "a LoD's level") for level in lengths])

    def __repr__(self) -> str:
        return f"LoDTensor(shape={self.shape()}, lod={self.lod()})"


class SelectedRows:
    """Some rows of a tall matrix, or a handle on a growing table.

    On a table, reads copy the live rows. Setters write through, and new keys drop the optimizer's
    state.
    """

    def __init__(self, rows: Any = None, height: int = 0) -> None:
        self._variable = _native.Variable()
        self.set_height(height)
        if rows is not None:
            self.set_rows(rows)

    @classmethod
    def _of(cls, variable: _native.Variable) -> SelectedRows:
        variable.declare(_native.VarKind.SELECTED_ROWS)
        handle = cls()
        handle._variable = variable
        return handle

    def rows(self) -> list[int]:
        ids: list[int] = self._variable.rows().numpy().tolist()
        return ids

    def set_rows(self, rows: Any) -> None:
        ids = _native.Tensor.borrow(_types.as_int64(rows, "rows"))
        self._variable.set_rows(ids.copy_to(CPUPlace()))

    def height(self) -> int:
        """The rows of the whole matrix; 0 means unbounded."""
        return self._variable.height()

    def set_height(self, height: int) -> None:
        self._variable.set_height(height)

    def get_tensor(self) -> _Tensor:
        """The value: its row i belongs to `rows()[i]`."""
        return _Tensor(self._variable)

    def numel(self) -> int:
        shape = self.get_tensor().shape()
        return math.prod(shape) if shape else 0

    def sync_index(self) -> None:
        """Does nothing, since the index is never stale here. Fluid scripts call it."""

    def __repr__(self) -> str:
        return f"SelectedRows({self._variable.rows().shape[0]} rows, height={self.height()})"


class _ScopeVariable:
    """A scope's variable. An empty one takes the kind that is first asked of it."""

    def __init__(self, variable: _native.Variable) -> None:
        self._variable = variable

    def get_tensor(self) -> LoDTensor:
        return LoDTensor(self._variable)

    def get_selected_rows(self) -> SelectedRows:
        return SelectedRows._of(self._variable)


class Scope:
    """Variables by name. A scope also sees the variables of the scopes above it."""

    def __init__(self, _scope: _native.Scope | None = None) -> None:
        self._scope = _scope or _native.Scope()

    def var(self, name: str) -> _ScopeVariable:
        """This scope's own variable of that name, created if need be."""
        return _ScopeVariable(self._scope.var(name))

    def find_var(self, name: str) -> _ScopeVariable | None:
        found = self._scope.find_var(name)
        return None if found is None else _ScopeVariable(found)

    def local_var_names(self) -> list[str]:
        return self._scope.local_names()

    def new_scope(self) -> Scope:
        return Scope(self._scope.new_scope())

    def drop_kids(self) -> None:
        """Empties every scope below this one."""
        self._scope.drop_kids()


def machine_info() -> dict[str, Any]:
    """What kernels run on: the instruction set, threads and GPUs, or why there is no GPU."""
    gpus, why_none = _native.find_gpus()
    return {
        "instruction_set": _native.active_isa(),
        "threads": _native.thread_count(),
        "gpus": gpus,
        "why_no_gpu": None if gpus else why_none,
    }
