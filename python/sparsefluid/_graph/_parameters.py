"""Declares persistable variables in the main program, and initializes them in the startup one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from .. import _native
from .._calls import suggests_keywords
from .._runtime._keys import hash_keys
from .._types import DTypeLike, as_shape, dtype_code, dtype_name
from ..initializer import Uniform, _Initializer
from ..regularizer import _checked, _Regularizer
from ._program import UpdateOptions, Variable, default_main_program, default_startup_program


class ParamAttr:
    """Options for a layer's parameter. Layers that are given one name share one parameter."""

    @suggests_keywords
    def __init__(
        self,
        name: str | None = None,
        initializer: _Initializer | None = None,
        learning_rate: float = 1.0,
        regularizer: _Regularizer | None = None,
        trainable: bool = True,
        do_model_average: bool = True,
    ) -> None:
        """`learning_rate` multiplies the optimizer's, and `regularizer` replaces its one."""
        if not 0 <= learning_rate < float("inf"):
            raise ValueError(f"the learning rate cannot be multiplied by {learning_rate}")
        if not isinstance(initializer, _Initializer | None):
            raise TypeError(f"initializer must be one such as Constant(0), not {initializer!r}")
        self.name = name
        self.initializer = initializer
        self.learning_rate = learning_rate
        self.regularizer = _checked(regularizer)
        self.trainable = trainable


ParamAttrLike: TypeAlias = ParamAttr | str | _Initializer | None


def create_state(
    name: str,
    shape: Sequence[int],
    dtype: DTypeLike,
    initializer: _Initializer,
    kind: _native.VarKind = _native.VarKind.LOD_TENSOR,
) -> Variable:
    """A persistable tensor that is not trained, or a SelectedRows that starts with no rows."""
    desc = _native.VarDesc(name, kind, dtype_name(dtype), shape, 0, True, False, True)
    return _declare(desc, *_tensor_op(desc, initializer))


def initialize(variable: Variable, initializer: _Initializer) -> None:
    """Has the startup program fill a variable that the main program has declared."""
    _declare(variable._desc, *_tensor_op(variable._desc, initializer))


def create_parameter(
    attr: ParamAttrLike, key: str, shape: Sequence[int], dtype: DTypeLike, default: _Initializer
) -> Variable:
    """`key` is the stem of the default name, and `default` the default initializer."""
    attr = _as_attr(attr)
    shape = as_shape(shape)
    if not shape or min(shape) <= 0:
        raise ValueError(f"a parameter's sizes must be known and positive, not {list(shape)}")
    desc = _parameter_desc(attr, key, _native.VarKind.LOD_TENSOR, shape, dtype)
    return _declare_parameter(attr, desc, *_tensor_op(desc, attr.initializer or default))


def create_table(
    attr: ParamAttrLike, key: str, width: int, dtype: DTypeLike, given: Mapping[str, Any]
) -> tuple[Variable, dict[str, Any]]:
    """Returns a growing table, and the attributes with which its lookups must draw new rows."""
    attr = _as_attr(attr)
    options = {name: value for name, value in given.items() if value is not None}
    if (stored_as := dtype_name(dtype)) in ("float16", "bfloat16"):
        options["stored_as"], dtype = stored_as, "float32"
    desc = _parameter_desc(attr, key, _native.VarKind.SELECTED_ROWS, as_shape([0, width]), dtype)
    draw = (attr.initializer or Uniform(-0.01, 0.01))._table_attrs(derived_seed(desc.name))
    attrs = {"width": width, "dtype": dtype_code(dtype), **draw, **options}
    table = _declare_parameter(attr, desc, "create_table", attrs)
    # The first of the layers that share a table decides its options.
    op = default_startup_program()._first_to_write("Out", table.name)
    if op is not None and op.type == "create_table":
        draw = first = op.attrs
        if differing := [name for name, value in options.items() if first[name] != value]:
            name = differing[0].replace("stored_as", "dtype")
            raise ValueError(f'the first layer on "{table.name}" gave it another {name}')
    return table, {name: draw[name] for name in ("min", "max", "seed") if name in draw}


def _as_attr(attr: ParamAttrLike) -> ParamAttr:
    if isinstance(attr, ParamAttr):
        return attr
    if isinstance(attr, _Initializer):
        return ParamAttr(initializer=attr)
    if attr is None or isinstance(attr, str):
        return ParamAttr(name=attr)
    raise TypeError(f"expected a ParamAttr, a name or an initializer, not {attr!r}")


def derived_seed(name: str) -> int:
    seeds = f"{default_main_program().random_seed} {default_startup_program().random_seed}"
    return int(hash_keys(seeds, [name])[0]) % 2**31


def _tensor_op(desc: _native.VarDesc, initializer: _Initializer) -> tuple[str, dict[str, Any]]:
    type, attrs = initializer._for_dtype(desc.dtype)._op(desc.shape, derived_seed(desc.name))
    return type, {"shape": desc.shape, "dtype": dtype_code(desc.dtype), **attrs}


def _parameter_desc(
    attr: ParamAttr, key: str, kind: _native.VarKind, shape: Sequence[int], dtype: DTypeLike
) -> _native.VarDesc:
    name = attr.name or default_main_program()._fresh_name(key)
    return _native.VarDesc(name, kind, dtype_name(dtype), shape, 0, True, True, not attr.trainable)


def _declare_parameter(
    attr: ParamAttr, desc: _native.VarDesc, type: str, attrs: Mapping[str, Any]
) -> Variable:
    main = default_main_program()
    if not main._native.has_var(desc.name):
        add_decay = attr.regularizer._added_to if attr.regularizer else None
        main._update_options[desc.name] = UpdateOptions(attr.learning_rate, add_decay)
    return _declare(desc, type, attrs)


def _declare(desc: _native.VarDesc, type: str, attrs: Mapping[str, Any]) -> Variable:
    main, startup = default_main_program(), default_startup_program()
    main._startup = startup
    needs_op = not startup._native.has_var(desc.name)
    for program in (main, startup):
        if not program._native.has_var(desc.name):
            program._native.add_var(desc)
        elif str(earlier := program._native.var(desc.name)) != str(desc):
            raise _native.Error(f"cannot share a name: {earlier} is not {desc}")
    if needs_op:
        startup._append(type, {"Out": desc.name, **attrs})
    return Variable(main, desc.name)
