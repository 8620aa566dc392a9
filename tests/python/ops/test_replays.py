"""A served op, whose kernels' calls may be recorded and played again, gives the executor's bits."""

import numpy as np

import sparsefluid as fluid
from sparsefluid import _native
from values import Dense

from .test_ops import Trial, each_case, each_dtype


def is_plain(value):
    return isinstance(value, Dense) and not value.lod and value.values.dtype.kind == "f"


def plain_trials(case, dtype):
    """Only ops on dense tensors are recorded."""
    trials = (Trial(case, sample, fluid.CPUPlace(), dtype) for sample in case.samples)
    return [it for it in trials if it.given and all(map(is_plain, it.given.values()))]


@each_dtype
@each_case(lambda case: plain_trials(case, np.float32))
def test_a_replayed_op_reads_new_values(case, dtype):
    for trial in plain_trials(case, dtype):
        targets, scope = [output.name for output in trial.outputs], fluid.Scope()
        served = _native.ServedProgram(
            trial.program._native, list(trial.given), targets, scope._scope
        )
        served.run([np.ones_like(value.values) for value in trial.given.values()])
        replayed = served.run([value.values for value in trial.given.values()])
        for ours, expected in zip(replayed, trial.run(targets), strict=True):
            np.testing.assert_array_equal(ours[0] if expected.lod else ours, expected.values)


def test_shapes_may_change_while_the_number_of_samples_does_not():
    x = fluid.data("x", [-1, -1])
    total = fluid.layers.reduce_sum(fluid.layers.square(x), 1)
    program, scope = fluid.default_main_program(), fluid.Scope()
    served = _native.ServedProgram(program._native, ["x"], [total.name], scope._scope)
    for width in (2, 2, 5, 0, 2, 7, 7):
        assert served.run([np.full((3, width), 2, np.float32)])[0].tolist() == [4 * width] * 3
