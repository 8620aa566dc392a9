"""Variables that no other variable computes."""

from collections.abc import Sequence

from .. import unique_name
from .._graph import _parameters
from .._graph._parameters import ParamAttr, ParamAttrLike
from .._graph._program import Variable, default_main_program
from .._types import DTypeLike, VarType, as_shape, dtype_name
from ..initializer import Constant, Xavier, _Initializer
from ._building import layer
from ._tensors import fill_constant


@layer
def data(
    name: str,
    shape: Sequence[int | None],
    append_batch_size: bool = True,
    dtype: DTypeLike = "float32",
    lod_level: int = 0,
    type: VarType = VarType.LOD_TENSOR,
    stop_gradient: bool = True,
) -> Variable:
    """A variable to feed. A batch size is put before `shape`, unless that has a -1 or None.

    Declaring it again, in the same way, returns the same variable.
    """
    sizes = as_shape(shape)
    if append_batch_size and all(size >= 0 for size in sizes):
        sizes.insert(0, -1)
    if not sizes:
        raise ValueError(f"{name!r} needs a shape")
    block = default_main_program().global_block()
    if block.has_var(name) and not (known := block.var(name)).persistable:
        is_alike = list(known.shape) == sizes and known.dtype == dtype_name(dtype)
        if is_alike and (known.lod_level, known.type) == (lod_level, type):
            known.stop_gradient = stop_gradient
            return known
    return block.create_var(name, sizes, dtype, lod_level, type, stop_gradient=stop_gradient)


@layer
def data_v2(
    name: str, shape: Sequence[int | None], dtype: DTypeLike = "float32", lod_level: int = 0
) -> Variable:
    """A variable to feed, of just this shape. None or -1 stands for any size."""
    return data(name, shape, False, dtype, lod_level)


@layer
def create_parameter(
    shape: Sequence[int],
    dtype: DTypeLike,
    name: str | None = None,
    attr: ParamAttrLike = None,
    is_bias: bool = False,
    default_initializer: _Initializer | None = None,
) -> Variable:
    """A trained tensor. It starts from Xavier's distribution, or from zero if it is a bias."""
    key = f"{unique_name.generate('create_parameter')}.{'b' if is_bias else 'w'}"
    default = default_initializer or (Constant() if is_bias else Xavier())
    return _parameters.create_parameter(attr or ParamAttr(name), key, shape, dtype, default)


@layer
def create_global_var(
    shape: Sequence[int],
    value: float,
    dtype: DTypeLike,
    persistable: bool = False,
    force_cpu: bool = False,
    name: str | None = None,
) -> Variable:
    """A tensor that is not trained. A persistable one keeps what is last set, fed or written."""
    main = default_main_program()
    name = name or main._fresh_name("global_var")
    if persistable:
        return _parameters.create_state(name, shape, dtype, Constant(value))
    return fill_constant(shape, dtype, value, out=main.global_block().create_var(name))
