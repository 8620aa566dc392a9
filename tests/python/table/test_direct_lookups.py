"""The lookups behind PyTorch modules, without PyTorch, so that emulated CUDA runs them too."""

import contextlib

import numpy as np
import pytest

from sparsefluid import _native
from tables import Clicks

PADDING, UNPOOLED, AVERAGE = 0, 0, 2


def native_batch(place, keys, offsets=None):
    variable = _native.Variable()
    if offsets is not None:
        variable.set_offsets([offsets])
    variable.set_values(_native.Tensor.borrow(keys).copy_to(place))
    return variable, UNPOOLED if offsets is None else AVERAGE, None


@pytest.mark.parametrize("policy", [{}, {"memory_limit": "10kB"}], ids=str)
def test_they_add_the_keys_that_a_program_would_and_read_their_rows(place, policy):
    direct, program = Clicks(place, **policy), Clicks(place, **policy)
    for step in range(10):
        feeds = Clicks.batch(step)
        user, (seen, offsets) = feeds["user"].ravel(), feeds["seen"]
        with contextlib.closing(_native.StreamGuard(place, 0)):
            batches = [native_batch(place, user), native_batch(place, seen, offsets)]
            one_bag = [native_batch(place, seen, np.array([0, len(seen)]))]
            calls = [
                _native.Lookups(direct.table._variable, True, batches, PADDING),
                _native.Lookups(direct.table._variable, False, one_bag, PADDING),
            ]
            rows, bags, [mean] = (found.result.numpy() for found in _native.look_up_whole(calls))
        np.testing.assert_array_equal(rows, direct.table.lookup(user))
        each = np.split(direct.table.lookup(seen), offsets[1:-1])
        means = [bag.sum(0) / max(len(bag), 1) for bag in each]
        np.testing.assert_allclose(bags, means, atol=1e-6)
        np.testing.assert_allclose(mean, direct.table.lookup(seen).mean(0), atol=1e-6)
        program.train([step])
    assert list(direct.table) == list(program.table)
