"""Rows that are too long, or have too many ties, for the table of cases and its gradients."""

import numpy as np
import pytest

import sparsefluid as fluid


@pytest.mark.parametrize(
    ("width", "k"), [(1, 1), (65, 1), (66, 1), (700, 9), (700, 700), (20_011, 300), (70_001, 5)]
)
def test_any_order_gives_what_a_stable_sort_does(target, width, k):
    random, rising = np.random.default_rng(0), np.arange(width)
    with_nans = random.choice(
        [np.nan, np.inf, -np.inf, 0, -0.0, 1], width, p=[0.01] * 3 + [0.97 / 3] * 3
    )
    rows = [rising, -rising, 0 * rising, rising // 50, rising % 97, random.random(width), with_nans]
    x = np.float32([*rows, random.integers(0, 3, width), np.full(width, np.nan)])
    fetches = fluid.layers.topk(fluid.layers.data("x", [width]), k)
    values, columns = fluid.Executor(target).run(feed={"x": x}, fetch_list=fetches)
    expected = np.lexsort((np.where(np.isnan(x), 0, -x), ~np.isnan(x)))[:, :k]
    np.testing.assert_array_equal(columns, expected)
    np.testing.assert_array_equal(values, np.take_along_axis(x, expected, 1))
