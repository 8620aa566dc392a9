"""The sizes and special numbers at which `top_k` and the powers change their ways."""

import itertools

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import layers

SPECIAL = [0.0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 3, -3, 1.7, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("width", "k"),
    [(1, 1), (7, 1), (33, 1), (100, 5), (1000, 100), (3000, 600), (700, 700), (70_000, 3)],
)
def test_top_k_is_a_stable_sort(target, dtype, width, k):
    random, columns = np.random.default_rng(0), np.arange(width)
    rows = [
        *(random.normal(size=width), random.integers(0, 3, width), random.choice(SPECIAL, width)),
        *(columns, -columns, 0 * columns, np.full(width, -np.inf)),
        np.where(columns % 32 == 0, columns, -1),  # The large ones fall into few groups.
    ]
    x = np.array(rows, dtype)
    found = layers.topk(layers.data("x", [width], dtype=dtype), k)
    values, indices = fluid.Executor(target).run(feed={"x": x}, fetch_list=found)
    expected = np.lexsort((-np.where(np.isnan(x), 0, x), ~np.isnan(x)))[:, :k]
    np.testing.assert_array_equal(indices, expected)
    assert values.tobytes() == np.take_along_axis(x, expected, 1).tobytes()


def assert_is_power(found, bases, exponents, units):
    with np.errstate(all="ignore"):
        exponents = np.broadcast_to(np.float32(exponents), bases.shape).astype(np.float64)
        expected = np.power(bases.astype(np.float64), exponents).astype(np.float32)
    np.testing.assert_allclose(found, expected, rtol=units * 2**-23, atol=2**-126)
    is_number = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(found[is_number]), np.signbit(expected[is_number]))


def test_elementwise_pow_of_any_numbers(target):
    random = np.random.default_rng(0)
    pairs = [
        list(itertools.product([*SPECIAL, 1e-45, -3e38], [*SPECIAL, 2**24 - 1, 2**24])),
        random.uniform([0.5, -120], [2, 120], (2000, 2)),
        np.stack([np.exp(random.uniform(-100, 88, 2000)), random.uniform(-2, 2, 2000)], 1),
    ]
    x, y = np.hsplit(np.concatenate(pairs).astype(np.float32), 2)
    out = layers.elementwise_pow(layers.data("x", [1]), layers.data("y", [1]))
    (found,) = fluid.Executor(target).run(feed={"x": x, "y": y}, fetch_list=[out])
    assert_is_power(found, x, y, 1 if isinstance(target, fluid.CPUPlace) else 4)


def test_pow_and_its_gradient_around_the_small_exponents(target):
    x = np.float32([*SPECIAL, *np.random.default_rng(0).normal(0, 30, 100)])[:, None]
    exponents, exe = np.arange(-4.5, 5, 0.5), fluid.Executor(target)
    for exponent in exponents:
        with fluid.program_guard(program := fluid.Program()):
            out = layers.pow(layers.data("x", [1], stop_gradient=False), exponent)
            fluid.append_backward(layers.reduce_sum(out))
        powers, slopes = exe.run(program, {"x": x}, [out, "x@GRAD"])
        assert_is_power(powers, x, exponent, 4)
        if exponent == 0:
            assert not slopes.any()
        else:
            assert_is_power(slopes / np.float32(exponent), x, exponent - 1, 6)
