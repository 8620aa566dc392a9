"""Runs programs."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import _native
from .._calls import suggests_keywords
from .._graph._op_desc import name_of, names_of
from .._graph._program import Program, Variable, default_main_program
from .._graph._training_alone import check_first_run
from .._types import from_python
from ..core import LoDTensor, Scope, SelectedRows, _Tensor
from . import _arrow
from ._process_group import ALONE, ProcessGroup

_scope = Scope()


def global_scope() -> Scope:
    """Where parameters live, unless a run is given another scope."""
    return _scope


@contextlib.contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Makes `scope` the global one inside the block."""
    global _scope
    outer, _scope = _scope, scope
    try:
        yield
    finally:
        _scope = outer


class Executor:
    """Runs programs on one place, for one thread at a time."""

    def __init__(self, place: _native.Place) -> None:
        if not isinstance(place, _native.Place):
            raise TypeError(f"expected CPUPlace() or CUDAPlace(index), not {place!r}")
        self.place = place
        self._native = _native.Executor(place)

    @suggests_keywords
    def run(
        self,
        program: Program | None = None,
        feed: Mapping[str, Any] | None = None,
        fetch_list: Sequence[Variable | str] | None = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
    ) -> list[Any]:
        """Runs the ops that the fetches or a persistable variable need.

        A feed is a NumPy or DLPack array, a LoDTensor or a SelectedRows; a ragged one may also be a
        `(values, offsets)` pair or an Arrow list array. Its values are not copied if they are
        contiguous and on this place. What is fetched belongs to the caller: a NumPy array, or
        without `return_numpy` a LoDTensor on this place, or a SelectedRows.

        A run that fails on its input changes no weight and no optimizer state, on any rank.
        `feed_var_name`, `fetch_var_name` and `use_program_cache` are Fluid's, and have no effect.
        """
        program = program or default_main_program()
        if not isinstance(program, Program):
            raise TypeError(f"expected a Program, not {program!r}")
        native_scope = (scope or _scope)._scope
        if program._may_train_alone and native_scope.sharding is None:
            check_first_run(program)
        try:
            feeds, fetches = _native_feeds(program, feed), names_of(fetch_list)
            results = self._native.run(program._native, native_scope, feeds, fetches, return_numpy)
        except Exception as error:
            shardings = program._native.sharding, native_scope.sharding
            (ALONE if shardings == (None, None) else ProcessGroup.world()).fail(error)
        return [r if type(r) is np.ndarray else _handle_on(r) for r in results]


def _handle_on(variable: _native.Variable) -> LoDTensor | SelectedRows:
    is_dense = variable.kind == _native.VarKind.LOD_TENSOR
    return LoDTensor(variable) if is_dense else SelectedRows._of(variable)


def _native_feeds(program: Program, feed: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(feed, Mapping | None):
        raise TypeError(f"feed must map names to values, not be a {type(feed).__name__}")
    return {
        name_of(key): value
        if type(value) is np.ndarray
        else _native_feed(program, name_of(key), value)
        for key, value in (feed or {}).items()
    }


def _native_feed(program: Program, name: str, value: Any) -> Any:
    if isinstance(value, LoDTensor | SelectedRows):
        return value._variable
    try:
        if isinstance(value, tuple):
            if len(value) != 2:
                raise ValueError("a tuple must be a (values, offsets) pair")
            values, levels = value[0], [value[1]]
        elif _arrow.is_arrow(value):
            values, levels = _arrow.values_and_offsets(value)
        else:
            values, levels = value, []
        tensor = LoDTensor()
        tensor._variable.set_values(_borrow(values, program._native.var(name).dtype))
        tensor.set_lod(levels)
    except (_native.Error, TypeError, ValueError, OverflowError) as error:
        raise _native.Error(f'the feed "{name}": {error}') from None
    return tensor._variable


def _borrow(values: Any, dtype: str) -> _native.Tensor:
    if isinstance(values, _Tensor):
        return values._checked().values()
    if not hasattr(values, "__dlpack__"):
        has_dtype = hasattr(values, "__array__")
        values = np.asarray(values) if has_dtype else from_python(values, np.dtype(dtype))
    return _native.Tensor.borrow(values)
