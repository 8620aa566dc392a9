"""Batches with hot ids and long bags, for which the kernels take other paths."""

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import layers
from sparsefluid.initializer import Constant

ROWS = 4096  # A power of two, so that the GPU's sort has no spare key for padding.


@pytest.mark.parametrize("count", [300, 9000, 70_000])  # On the CPU, the last is sorted.
@pytest.mark.parametrize(("width", "padding"), [(1, None), (17, 0), (32, None)])
def test_a_hot_ids_gradients_are_added_in_the_order_of_the_batch(
    target, schedules, count, width, padding
):
    random, on_cpu = np.random.default_rng(count), target == fluid.CPUPlace()
    ids = (random.zipf(1.3, count) - 1) % ROWS
    ids[-1] = ROWS - 1
    gradients = random.normal(size=(count, width)).astype("f4")
    attr = fluid.ParamAttr("table", Constant())
    rows = layers.embedding(
        layers.data("ids", [1], dtype="int64"), [ROWS, width], True, False, padding, attr
    )
    fluid.optimizer.SGD(1).minimize(layers.reduce_sum(rows * layers.data("gradients", [width])))
    expected, kept = np.zeros((ROWS, width), "f4"), ids != padding
    np.add.at(expected, ids[kept], -gradients[kept])

    exe, found = fluid.Executor(target), []
    for _ in schedules():
        exe.run(fluid.default_startup_program())
        exe.run(feed={"ids": ids, "gradients": gradients})
        found.append(np.array(fluid.global_scope().find_var("table").get_tensor()))
    np.testing.assert_array_equal(*found)
    np.testing.assert_allclose(found[0], expected, rtol=0, atol=0 if on_cpu else 5e-3)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("width", [3, 70, 144])
def test_pooling_a_table_gives_the_sums_of_its_rows(target, schedules, dtype, width):
    random, lengths = np.random.default_rng(0), np.array([0, 1024, 1025, 3, 0, 2100, 40, 1, 1056])
    offsets = np.cumsum([0, *lengths])
    keys, weights = random.integers(0, 500, offsets[-1]), random.random((offsets[-1], 1), "f4")
    rows = layers.sparse_embedding(
        layers.data("keys", [1], dtype="int64", lod_level=1), width, padding_idx=7, dtype=dtype
    )
    pooled = layers.sequence_pool(rows, "average", weights=layers.data("weights", [1]))
    exe, feed = fluid.Executor(target), {"keys": (keys, offsets), "weights": weights}
    exe.run(fluid.default_startup_program())
    found = [exe.run(feed=feed, fetch_list=[pooled])[0] for _ in schedules()]
    np.testing.assert_array_equal(*found)

    each = np.array(exe.run(feed=feed, fetch_list=[rows], return_numpy=False)[0], "f8") * weights
    expected = [bag.sum(0) / max(len(bag), 1) for bag in np.split(each, offsets[1:-1])]
    np.testing.assert_allclose(found[0], expected, atol=1e-6)
    assert np.abs(found[0][7]).min() > 0
