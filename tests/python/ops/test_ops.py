"""Crosses every case with every sample, set of kernels and dtype, through the real executor."""

from dataclasses import replace

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import _native, layers
from values import Dense, Rows, Table, as_feed, as_value, assert_close, put, read, with_dtype

from . import (
    controls,
    dense,
    initializers,
    lookups,
    losses,
    norms,
    retrieval,
    selections,
    sequences,
    sparse,
)
from .moves import indices, ragged_rows, shapes, tensors
from .neural import images, recurrent, softmaxes
from .numeric import activations, along_axes, arithmetic
from .test_optimizers import RULES

FAMILIES = (
    shapes,
    indices,
    ragged_rows,
    tensors,
    recurrent,
    images,
    lookups,
    sparse,
    dense,
    activations,
    arithmetic,
    along_axes,
    selections,
    sequences,
    norms,
    losses,
    softmaxes,
    retrieval,
    controls,
    initializers,
)
CASES = [case for family in FAMILIES for case in family.CASES]
VarType = fluid.core.VarDesc.VarType
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def each_case(wanted=lambda case: True):
    return pytest.mark.parametrize("case", [*filter(wanted, CASES)], ids=lambda case: case.op)


def listed(value):
    return value if isinstance(value, list) else [value]


class Trial:
    """One sample's op in a program of its own. Inputs are named after their slots."""

    def __init__(self, case, sample, place, dtype):
        self.case, self.sample, self.place = case, sample, place
        self.program = fluid.Program()
        schema = _native.schema(case.op)
        self.names = {
            slot.name: [f"{slot.name}{i}" for i in range(len(sample[slot.name]))]
            if slot.is_list
            else slot.name
            for slot in schema.inputs
            if slot.name in sample
        }
        self.inputs = {
            name: as_value(value)
            for slot, names in self.names.items()
            for name, value in zip(listed(names), listed(sample[slot]), strict=True)
        }
        self.given = {name: with_dtype(value, dtype) for name, value in self.inputs.items()}
        for name, value in self.given.items():
            self._declare(name, value)

        block, wanted = self.program.global_block(), sample.get("Out", 1)
        kind = VarType.SELECTED_ROWS if wanted is Rows else VarType.LOD_TENSOR
        self.outputs = [block.create_var(type=kind) for _ in range(1 if wanted is Rows else wanted)]
        block.append_op(case.op, self.names, {schema.outputs[0].name: self.outputs}, self._attrs())

    def _attrs(self):
        return {k: v for k, v in self.sample.items() if k not in self.names and k != "Out"}

    def _declare(self, name, value):
        is_dense = isinstance(value, Dense)
        self.program.global_block().create_var(
            name,
            [-1 if is_dense else value.height, *value.values.shape[1:]],
            value.values.dtype,
            len(value.lod) if is_dense else 0,
            VarType.LOD_TENSOR if is_dense else VarType.SELECTED_ROWS,
            persistable=isinstance(value, Table),
            stop_gradient={name, name.rstrip("0123456789")}.isdisjoint(self.case.wrt),
        )

    def run(self, fetches):
        scope = fluid.Scope()
        put(scope, self.place, **{n: v for n, v in self.given.items() if isinstance(v, Table)})
        feed = {
            n: as_feed(v, self.place) for n, v in self.given.items() if not isinstance(v, Table)
        }
        exe = fluid.Executor(self.place)
        results = exe.run(self.program, feed, fetches, scope=scope, return_numpy=False)
        for name, fed in feed.items():
            assert_close(read(fed), self.given[name])
        return [read(result) for result in results]

    def run_repeatably(self, fetches, schedules):
        first, *others = (self.run(fetches) for _ in schedules())
        for other in others:
            for ours, theirs in zip(first, other, strict=True):
                assert_close(ours, theirs)
        return first

    def expected(self, **replaced):
        inputs = self.inputs | replaced
        slots = {
            slot: [inputs[name] for name in names] if isinstance(names, list) else inputs[names]
            for slot, names in self.names.items()
        }
        return [as_value(value) for value in listed(self.case.reference(**self.sample | slots))]


def tolerance_for(case, actual):
    return case.tolerance if actual.values.dtype == np.float32 else case.tolerance * 1e-6


@each_dtype
@each_case()
def test_forward_matches_numpy(case, dtype, target, schedules):
    for sample in case.samples:
        trial = Trial(case, sample, target, dtype)
        results = trial.run_repeatably(trial.outputs, schedules)
        for declared, actual, expected in zip(
            trial.outputs, results, trial.expected(), strict=True
        ):
            assert_close(actual, expected, tolerance_for(case, actual))
            assert declared.dtype == actual.values.dtype
            assert (declared.type == VarType.SELECTED_ROWS) == isinstance(actual, Rows)
            shape = actual.values.shape
            if isinstance(actual, Rows):
                shape = (actual.height, *shape[1:])
            else:
                assert declared.lod_level == len(actual.lod)
            assert all(size in (-1, real) for size, real in zip(declared.shape, shape, strict=True))


def append_weighted_loss(trial, weights):
    """sum(out * r): unlike a mean, it tells apart a kernel that reads the wrong row."""
    with fluid.program_guard(trial.program):
        terms = []
        for i, (out, weight) in enumerate(zip(trial.outputs, weights, strict=True)):
            if out.type == VarType.SELECTED_ROWS:
                out = layers.get_tensor_from_selected_rows(out)
            trial.given[f"r{i}"] = Dense(weight.astype(out.dtype))
            factor = fluid.data(f"r{i}", weight.shape, out.dtype)
            terms.append(layers.reduce_sum(layers.elementwise_mul(out, factor)))
        fluid.append_backward(layers.sum(terms))


def like_values_of(given, gradient):
    """A gradient in the layout of the input's own values."""
    if isinstance(gradient, Dense):
        return gradient.values
    if type(given) is Rows:
        assert (gradient.ids.tolist(), gradient.height) == (given.ids.tolist(), given.height)
        return gradient.values
    zeros = np.zeros(given.values.shape)
    if isinstance(given, Dense):
        assert gradient.height == len(zeros)
        return gradient.added_into(zeros)
    old = np.isin(gradient.ids, given.ids)
    return Rows(gradient.ids[old], gradient.values[old]).added_into(zeros, given.ids.tolist().index)


def directions(shape, random):
    """One through every entry at once, then up to a dozen single entries."""
    yield random.normal(size=shape)
    size = int(np.prod(shape))
    for index in random.permutation(size)[: 12 if size < 3000 else 1]:
        yield np.eye(1, size, index).reshape(shape)


@each_dtype
@each_case(lambda case: case.wrt)
def test_gradient_matches_central_differences(case, dtype, target, schedules):
    random, step = np.random.default_rng(1), 1e-6
    for sample in case.samples:
        trial = Trial(case, sample, target, dtype)
        names = [name for slot in case.wrt for name in listed(trial.names.get(slot, []))]
        if trial.inputs[names[0]].values.dtype.kind != "f" or trial.outputs[0].dtype.kind != "f":
            continue
        weights = [random.uniform(-1, 1, out.values.shape) for out in trial.expected()]
        append_weighted_loss(trial, weights)
        gradients = trial.run_repeatably([f"{name}@GRAD" for name in names], schedules)

        for name, gradient in zip(names, gradients, strict=True):
            given = trial.inputs[name]
            analytic = like_values_of(given, gradient)
            assert analytic.shape == given.values.shape
            for direction in directions(analytic.shape, random):
                above, below = (
                    trial.expected(**{name: replace(given, values=given.values + h * direction)})
                    for h in (step, -step)
                )
                outputs = zip(above, below, weights, strict=True)
                numeric = sum(((a.values - b.values) * r).sum() for a, b, r in outputs) / (2 * step)
                size = 1 + np.linalg.norm(analytic * direction)
                allowed = size * (1e-4 if dtype == np.float32 else 1e-6)
                assert (analytic * direction).sum() == pytest.approx(numeric, abs=allowed)


@each_case()
def test_bad_input_names_the_op_the_cause_and_the_line(case, target):
    assert case.errors
    for sample, message in case.errors:
        with pytest.raises(fluid.Error, match=message) as raised:  # noqa: PT012
            trial = Trial(case, sample, target, np.float32)
            trial.run(trial.outputs)
        assert str(raised.value).startswith(f"{case.op}: ")
        assert f"added at {__file__}:" in str(raised.value)


def test_every_op_has_a_case_and_every_gradient_is_checked():
    """Internal ops are held to the ones that they replace, in test_fusion.py."""
    schemas = {type: _native.schema(type) for type in _native.op_types()}
    schemas = {type: schema for type, schema in schemas.items() if not schema.internal}
    forward_ops = {type for type, schema in schemas.items() if not schema.is_gradient}
    assert forward_ops == {case.op for case in CASES} | set(RULES)
    differentiable = {type for type, schema in schemas.items() if schema.has_gradient}
    assert differentiable == {case.op for case in CASES if case.wrt}
