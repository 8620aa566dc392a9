"""Neighbouring elementwise ops run as one kernel, which changes no result."""

import itertools

import numpy as np
import pytest

import models
import sparsefluid as fluid
from sparsefluid import layers
from values import read

# Tensors of [rows, 3, WIDTH] are long enough to be chained on the CPU, and end within a tile.
ROWS, WIDTH = 700, 17
UNARY = [
    *(layers.tanh, layers.sigmoid, layers.relu, layers.gelu, layers.softplus, layers.abs),
    lambda x: layers.pow(layers.abs(x) + 1, -1.3),
    lambda x: layers.clip(x, -1, 1),
    lambda x: 0.5 - x * 0.7,
    lambda x: layers.reshape(layers.sin(layers.reshape(x, [-1, WIDTH])), [-1, 3, WIDTH]),
    lambda x: x - layers.reduce_mean(x, 2, keep_dim=True),
    lambda x: layers.masked_fill(x, x > 0.5, 0.25),
    lambda x: layers.cast(layers.cos(layers.cast(x, "float64")) * 2, x.dtype),
    layers.softmax,
    layers.batch_norm,
]
BINARY = [
    *(layers.elementwise_add, layers.elementwise_sub, layers.elementwise_max),
    lambda x, y: layers.tanh(x * y),
    lambda x, y: x / (layers.square(y) + 1),
]


def outcomes(place, set_flag, feeds, fetches):
    """Of training without chains, with them, and with them on several threads."""
    found = []
    for fuse, threads in (False, 1), (True, 1), (True, 3):
        set_flag("fuse", fuse)
        set_flag("threads", threads)
        exe = models.started(place)
        steps = [exe.run(None, feed, fetches, return_numpy=False) for feed in feeds]
        found.append(([read(x).values.tobytes() for step in steps for x in step], models.state()))
    return found


@pytest.mark.parametrize("seed", range(6))
def test_a_random_graph_gives_the_same_bits(place, seed, set_flag):
    random, dtype = np.random.default_rng(seed), ["float32", "float64"][seed % 3 == 2]
    x = layers.data("x", [3, WIDTH], dtype=dtype, lod_level=seed % 2, stop_gradient=False)
    small = [layers.data("share", [3, 1], dtype=dtype, stop_gradient=False)]
    small += [layers.create_parameter(shape, dtype) for shape in ([WIDTH], [1], [1, 3, 1])]
    values = [x]
    for _ in range(14):
        if random.random() < 0.5:
            values.append(UNARY[random.integers(len(UNARY))](values[-1]))
        else:
            others = values if random.random() < 0.5 else small
            other = others[random.integers(len(others))]
            values.append(BINARY[random.integers(len(BINARY))](values[-1], other))
    loss = layers.mean(values[-1] * small[0] + small[1])
    fluid.optimizer.Adam(0.01).minimize(loss)

    def feed(rows):
        numbers = random.normal(size=(rows, 3, WIDTH)).astype(dtype)
        share = random.random((rows, 3, 1)).astype(dtype)
        return {"x": (numbers, [0, rows // 2, rows]) if seed % 2 else numbers, "share": share}

    feeds = [feed(rows) for rows in (ROWS, 0, 2, 2)]
    fetches = [loss, values[random.integers(len(values))], "x@GRAD", "share@GRAD"]
    plain, *chained = outcomes(place, set_flag, feeds, fetches)
    assert chained == [plain, plain]


def test_a_long_chain_with_many_values_alive(target, set_flag):
    x = layers.data("x", [WIDTH])
    terms = [layers.sigmoid(x * (i - 15.0)) for i in range(30)]
    feed = {"x": np.random.default_rng(0).random((3 * ROWS, WIDTH), np.float32)}
    plain, *chained = outcomes(target, set_flag, [feed], [layers.sum(terms), terms[7]])
    assert chained == [plain, plain]


def test_an_error_within_a_chain_names_its_op_and_leaves_nothing_behind(place):
    x, y = (layers.data(name, [WIDTH]) for name in "xy")
    out = layers.tanh(x) * 2 + y
    exe, ones = models.started(place), np.ones((3 * ROWS, WIDTH), np.float32)
    for _ in range(2):  # The second time, the op has inferred its shapes before.
        with pytest.raises(fluid.Error, match=r"(?s)elementwise_add: .*not broadcast.*\* 2 \+ y"):
            exe.run(feed={"x": ones, "y": ones[:5]}, fetch_list=[out])
        (found,) = exe.run(feed={"x": ones, "y": ones}, fetch_list=[out])
        np.testing.assert_allclose(found, np.tanh(ones) * 2 + 1, rtol=1e-6)


def test_inputs_of_one_shape_may_gain_and_lose_a_lod(place):
    out = layers.relu(layers.data("x", [1]))
    exe, x = models.started(place), np.ones((3, 1), np.float32)
    for offsets in None, None, [0, 1, 3], [0, 3], None:
        feed = {"x": (x, offsets) if offsets else x}
        (found,) = exe.run(feed=feed, fetch_list=[out], return_numpy=False)
        assert found.lod() == ([offsets] if offsets else [])


@pytest.mark.parametrize("shape", [(9000, 5), (3, 7, 2, 50, 17), (5, 3, 2500), (700, 63)])
def test_every_way_to_broadcast(target, shape):
    random, exe = np.random.default_rng(0), fluid.Executor(target)
    x, y = (fluid.data(name, [-1] * len(shape)) for name in "xy")
    alone, chained = x - y, (x - y) * y + x
    for kept in itertools.product([False, True], repeat=len(shape)):
        for x_shape in shape, np.where(kept, 1, shape):
            a, b = (random.random(s, np.float32) for s in (x_shape, np.where(kept, shape, 1)))
            for out, expected in (alone, a - b), (chained, (a - b) * b + a):
                assert np.array_equal(exe.run(None, {"x": a, "y": b}, [out])[0], expected)
