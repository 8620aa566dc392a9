"""Rules for the ops that make tensors."""

from collections.abc import Sequence

import numpy as np

from .._graph import Value
from ._call import Call, rule


def _filled(c: Call, sizes: Sequence[int | Value]) -> Value:
    dtype, value = c.dtype("Out"), c.attrs.get("str_value") or c.attrs.get("value", 0)
    return c.graph.full(sizes, dtype.type(float(value) if dtype == np.bool_ else value), dtype)


@rule("fill_constant")
def _fill_constant(c: Call) -> Value:
    if "ValueTensor" in c:
        return c["ValueTensor"].cast(c.dtype("Out")).reshape().op("Expand", c.sizes("shape"))
    return _filled(c, c.sizes("shape"))


@rule("fill_zeros_like", "fill_any_like")
def _fill_like(c: Call) -> Value:
    return _filled(c, [c["X"].sizes()])


@rule("fill_constant_batch_size_like")
def _fill_constant_batch_size_like(c: Call) -> Value:
    sizes, axis, lod = c.sizes("shape"), c.attrs["input_dim_idx"] % c.rank("Input"), c.lod("Input")
    like = lod[-1].lengths if lod and axis == 0 else c["Input"]
    sizes[c.attrs["output_dim_idx"]] = like.sizes(axis, axis + 1)
    return _filled(c, sizes)


@rule("assign_value")
def _assign_value(c: Call) -> Value:
    dtype = c.dtype("Out")
    if dtype.itemsize == 8:
        values = np.array(c.attrs["int64_values"], np.int64).view(dtype)
    else:
        values = np.array(c.attrs[f"{dtype.name.replace('float', 'fp')}_values"], dtype)
    return c.graph.constant(values.reshape(c.shape("Out")))


@rule("range")
def _range(c: Call) -> Value:
    return c.graph.op("Range", *(c[slot].reshape() for slot in ("Start", "End", "Step")))
