"""Layers that make tensors. A size may be a variable of one integer, and a shape one variable."""

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import unique_name
from .._graph._indexing import Size, Sizes, equals
from .._graph._parameters import derived_seed
from .._graph._program import Variable, call_op, default_main_program, new_output
from .._graph._steps import step_number
from .._types import Array, DTypeLike, attrs_of_array, dtype_code, dtype_name
from ..initializer import Constant
from . import _shapes
from ._building import layer, without_gradient


def _value_attrs(value: float) -> dict[str, Any]:
    return Constant(value)._op([1], 0)[1]


def _cast(x: Variable, dtype: DTypeLike) -> Variable:
    return x if x.dtype == dtype_name(dtype) else x.astype(dtype)


def _one_number(value: float | Variable, dtype: DTypeLike) -> Variable:
    return _cast(value, dtype) if isinstance(value, Variable) else fill_constant([1], dtype, value)


@layer
def create_tensor(dtype: DTypeLike, name: str | None = None, persistable: bool = False) -> Variable:
    """A variable for a layer to write to, such as `assign`. That gives it its shape and type."""
    main = default_main_program()
    name = name or main._fresh_name("create_tensor")
    return main.global_block().create_var(name, dtype=dtype, persistable=persistable)


@layer
def assign(input: Variable | Array, output: Variable | None = None) -> Variable:
    """Gives `output`, or a new variable, the value of a variable or of a NumPy array."""
    if isinstance(input, Variable):
        return call_op("assign", X=input, Out=output)
    if not isinstance(input, np.ndarray | np.generic):
        raise TypeError(f"assign takes a variable or a NumPy array, not {type(input).__name__}")
    return call_op("assign_value", Out=output, **attrs_of_array(np.atleast_1d(input)))


@layer
def fill_constant(
    shape: Sizes,
    dtype: DTypeLike,
    value: float | Variable,
    force_cpu: bool = False,
    out: Variable | None = None,
) -> Variable:
    """A tensor of one value, which may be a variable of one number."""
    given = {"ValueTensor": value} if isinstance(value, Variable) else _value_attrs(value)
    filled = call_op("fill_constant", Out=out, shape=shape, dtype=dtype_code(dtype), **given)
    return without_gradient(filled) if out is None else filled


@layer
def fill_constant_batch_size_like(
    input: Variable,
    shape: Sequence[int],
    dtype: DTypeLike,
    value: float,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    force_cpu: bool = False,
) -> Variable:
    """A tensor of one value, whose size `output_dim_idx` is size `input_dim_idx` of `input`.

    The first size of a ragged `input` is the number of its sequences.
    """
    filled = call_op(
        "fill_constant_batch_size_like",
        Input=input,
        shape=shape,
        dtype=dtype_code(dtype),
        input_dim_idx=input_dim_idx,
        output_dim_idx=output_dim_idx,
        **_value_attrs(value),
    )
    return without_gradient(filled)


@layer
def zeros(shape: Sizes, dtype: DTypeLike, force_cpu: bool = False) -> Variable:
    """A tensor of zeros."""
    return fill_constant(shape, dtype, 0)


@layer
def ones(shape: Sizes, dtype: DTypeLike, force_cpu: bool = False) -> Variable:
    """A tensor of ones."""
    return fill_constant(shape, dtype, 1)


@layer
def zeros_like(x: Variable, out: Variable | None = None) -> Variable:
    """Zeros, with the type, shape and LoD of `x`."""
    return without_gradient(call_op("fill_zeros_like", X=x, Out=out))


@layer
def ones_like(x: Variable, out: Variable | None = None) -> Variable:
    """Ones, with the type, shape and LoD of `x`."""
    return call_op("fill_any_like", X=x, Out=out, value=1.0)


@layer
def range(
    start: float | Variable, end: float | Variable, step: float | Variable, dtype: DTypeLike
) -> Variable:
    """Counts from `start`, by `step`, up to but not including `end`."""
    if equals(step, 0):
        raise ValueError("step cannot be 0")
    bounds = {"Start": start, "End": end, "Step": step}
    counted = call_op("range", **{slot: _one_number(it, dtype) for slot, it in bounds.items()})
    if isinstance(start, int) and isinstance(end, int) and isinstance(step, int):
        counted = _shapes.reshape(counted, [len(builtins.range(start, end, step)) or -1])
    return without_gradient(counted)


@layer
def linspace(
    start: float | Variable, stop: float | Variable, num: Size, dtype: DTypeLike
) -> Variable:
    """`num` evenly spaced numbers, from `start` to `stop` itself."""
    if not isinstance(num, Variable) and num < 1:
        raise ValueError(f"num must be positive, not {num}")
    first, last, count = (_one_number(it, "float64") for it in (start, stop, num))
    shares = range(0, num, 1, "float64") / call_op("clip", X=count - 1, min=1.0)
    return without_gradient(_cast((1 - shares) * first + shares * last, dtype))


@layer
def eye(
    num_rows: int,
    num_columns: int | None = None,
    batch_shape: Sequence[Size] | None = None,
    dtype: DTypeLike = "float32",
) -> Variable:
    """A matrix with ones on its diagonal, repeated for each entry of `batch_shape`."""
    if num_rows < 0:
        raise ValueError(f"num_rows cannot be {num_rows}")
    out = call_op(
        "one_hot_v2",
        X=range(0, num_rows, 1, "int64"),
        depth=num_rows if num_columns is None else num_columns,
        allow_out_of_range=True,
        dtype=dtype_code(dtype),
    )
    if batch_shape:
        out = _shapes.expand(_shapes.unsqueeze(out, [0] * len(batch_shape)), [*batch_shape, 1, 1])
    return without_gradient(out)


@layer
def diag(diagonal: Variable | Array) -> Variable:
    """A square matrix with that vector on its diagonal. It passes on no gradient."""
    vector = diagonal if isinstance(diagonal, Variable) else assign(diagonal)
    if len(vector.shape) != 1:
        raise ValueError(f"diagonal must be a vector, but has shape {vector.shape}")
    count = _shapes.size_along(vector, 0)
    places = _shapes.stack([range(0, count, 1, "int64")] * 2, 1)
    square = zeros([count, count], vector.dtype)
    return without_gradient(call_op("scatter_nd_add", X=square, Index=places, Updates=vector))


def _drawn(kind: str, shape: Sizes, dtype: DTypeLike, seed: int, **attrs: float) -> Variable:
    out = new_output(unique_name.generate(f"{kind}_random"))
    like, seed = zeros(shape, dtype), seed or derived_seed(out)
    return call_op(f"{kind}_random_like", X=like, Step=step_number(), Out=out, seed=seed, **attrs)


def _with_size_of(input: Variable, shape: Sequence[int], axis: int, to: int) -> list[Size]:
    sizes: list[Size] = list(shape)
    sizes[to] = _shapes.size_along(input, axis)
    return sizes


@layer
def uniform_random(
    shape: Sizes, dtype: DTypeLike = "float32", min: float = -1.0, max: float = 1.0, seed: int = 0
) -> Variable:
    """Draws evenly from [min, max): other numbers on each step, but the same in each rerun.

    A program cloned for test always draws those of the first step.
    """
    return _drawn("uniform", shape, dtype, seed, min=min, max=max)


@layer
def gaussian_random(
    shape: Sizes, mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: DTypeLike = "float32"
) -> Variable:
    """As `uniform_random`, from a normal distribution."""
    return _drawn("gaussian", shape, dtype, seed, mean=mean, std=std)


@layer
def uniform_random_batch_size_like(
    input: Variable,
    shape: Sequence[int],
    dtype: DTypeLike = "float32",
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
) -> Variable:
    """As `uniform_random`, but size `output_dim_idx` is size `input_dim_idx` of `input`."""
    sizes = _with_size_of(input, shape, input_dim_idx, output_dim_idx)
    return uniform_random(sizes, dtype, min, max, seed)


@layer
def gaussian_random_batch_size_like(
    input: Variable,
    shape: Sequence[int],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: DTypeLike = "float32",
) -> Variable:
    """As `gaussian_random`, but size `output_dim_idx` is size `input_dim_idx` of `input`."""
    sizes = _with_size_of(input, shape, input_dim_idx, output_dim_idx)
    return gaussian_random(sizes, mean, std, seed, dtype)
