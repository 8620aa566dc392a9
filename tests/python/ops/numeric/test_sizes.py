"""Sizes and addresses at which a GPU's kernels divide their work in other ways."""

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import layers


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_rows_and_columns_of_any_length_are_reduced(place, dtype):
    x = fluid.data("x", [-1, -1], dtype)
    fetches = [fold(x, axis) for fold in (layers.reduce_sum, layers.reduce_max) for axis in (0, 1)]
    exe, random = fluid.Executor(place), np.random.default_rng(0)
    for length in (1, 2, 8, 9, 17, 36, 129, 257, 1024, 1025, 5000):
        for shape in ((3, length), (length, 3)):
            values = random.integers(-1000, -1, shape).astype(dtype)  # Their sums are exact.
            expected = [fold(values, axis) for fold in (np.sum, np.max) for axis in (0, 1)]
            np.testing.assert_equal(exe.run(feed={"x": values}, fetch_list=fetches), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_operands_are_broadcast_at_any_width(place, dtype):
    x, y = (fluid.data(name, [-1, -1], dtype) for name in "xy")
    fetches = [layers.square(x - y), layers.concat([x, x], 1)]
    exe, random = fluid.Executor(place), np.random.default_rng(0)
    for width in (1, 2, 3, 4, 5, 8, 131):
        for shape in ((7, width), (1, width), (7, 1), (1, 1)):
            whole, part = (random.normal(size=it).astype(dtype) for it in ((7, width), shape))
            results = exe.run(feed={"x": whole, "y": part}, fetch_list=fetches)
            np.testing.assert_equal(results, [np.square(whole - part), np.tile(whole, 2)])


def test_a_result_does_not_depend_on_its_operands_address(place):
    """The second section's values start wherever the first's end."""
    kind = fluid.core.VarDesc.VarType.SELECTED_ROWS
    sections = layers.split_selected_rows(layers.data("rows", [99, 1], False, type=kind), [4, 95])
    x = layers.get_tensor_from_selected_rows(sections[1])
    fetches = [layers.reduce_sum(x), layers.square(x), layers.reshape(x, [-1, 4]) * x[:4, 0]]
    values, results = np.random.default_rng(0).normal(size=(44, 1)).astype("f"), []
    for first in range(5):
        rows = fluid.core.SelectedRows(np.arange(first, 44), 99)
        rows.get_tensor().set(values[first:], place)
        results.append(fluid.Executor(place).run(feed={"rows": rows}, fetch_list=fetches))
    np.testing.assert_equal(results, [results[0]] * 5)
    np.testing.assert_allclose(results[0][0], values[4:].sum(), 1e-5)


@pytest.mark.parametrize("kind", ["gru", "lstm"])
@pytest.mark.parametrize(("width", "sequences"), [(50, 5), (100, 5), (160, 5), (2, 1100)])
def test_a_recurrent_layer_gives_what_its_sequences_do_apart(place, kind, width, sequences):
    """A GPU takes the first two in one launch, and the others a time step at a time."""
    gates, random = 3 if kind == "gru" else 4, np.random.default_rng(0)
    x = layers.data("x", [gates * width], lod_level=1, stop_gradient=False)
    if kind == "gru":
        states = layers.dynamic_gru(x, width, param_attr="weight")
    else:
        states = layers.dynamic_lstm(x, gates * width, param_attr="weight")[0]
    fluid.append_backward(layers.reduce_sum(layers.square(states)))
    fluid.Executor(fluid.CPUPlace()).run(fluid.default_startup_program())
    offsets = np.r_[0, np.cumsum(np.resize([3, 0, 4, 1, 4], sequences))]
    rows = random.normal(size=(offsets[-1], gates * width)).astype("f")

    def run(where, bounds):
        feed = {"x": (rows[bounds[0] : bounds[-1]], bounds - bounds[0])}
        fetches = [states, "x@GRAD", "weight@GRAD"]
        results = fluid.Executor(where).run(feed=feed, fetch_list=fetches, return_numpy=False)
        return [np.array(result) for result in results]

    halves = zip(*(run(fluid.CPUPlace(), it) for it in (offsets[:3], offsets[2:])), strict=True)
    joins = np.concatenate, np.concatenate, sum
    for found, parts, join in zip(run(place, offsets), halves, joins, strict=True):
        np.testing.assert_allclose(found, join(parts), 1e-3, 1e-4)


def test_small_and_large_fetches_outlast_later_runs(place):
    x = fluid.data("x", [-1])
    total = layers.create_global_var([1], 0.0, "float32", persistable=True)
    layers.assign(total + layers.reduce_max(x), total)
    exe, fetches = fluid.Executor(place), [total, x * 2, x, total]
    exe.run(fluid.default_startup_program())
    feeds = [np.full(size, size, "f") for size in (3, 200_000, 300_000, 5)]
    runs = [exe.run(feed={"x": values}, fetch_list=fetches) for values in feeds]
    so_far = np.cumsum([[len(values)] for values in feeds], 0)
    np.testing.assert_equal(runs, [[t, v * 2, v, t] for t, v in zip(so_far, feeds, strict=True)])
