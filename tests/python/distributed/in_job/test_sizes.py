"""Sizes that are read from a batch that the ranks share."""

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import distributed, layers

RANK, SIZE = distributed.rank(), distributed.size()
BATCH = np.random.default_rng(0).normal(size=(7, 3, 2))
OWN = np.split(BATCH, [0, *range(2, SIZE)])[RANK]  # The first rank has no rows.


def trained(place, model, in_job):
    main, startup, scope = fluid.Program(), fluid.Program(), fluid.Scope()
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        x = fluid.data("x", [-1, -1, 2], "float64")
        weights = layers.create_parameter([1, 1, 2], "float64")
        fetches = model(x, weights)
        sgd = fluid.optimizer.SGD(0.1)
        (distributed.distributed_optimizer(sgd) if in_job else sgd).minimize(fetches[0])
    executor = fluid.Executor(place)
    executor.run(startup, scope=scope)
    for _ in range(2):
        results = executor.run(
            main, {"x": OWN if in_job else BATCH}, [*fetches, weights], scope=scope
        )
    return results


def test_a_batch_size_shapes_the_ranks_tensors_and_counts_the_whole_batch(place):
    def model(x, weights):
        rows, steps, _ = layers.shape(x)
        noise = layers.gaussian_random([rows, steps, 2], dtype="float64")
        scaled = (x[:, : steps + 1] + noise) * layers.expand(weights, [rows, steps, 1])
        flat = layers.reshape(scaled, [rows * steps, 2]) + layers.ones([rows * steps, 1], "float64")
        by_step = layers.reduce_sum(layers.ones([steps], "float64"))
        loss = layers.reduce_sum(layers.square(flat)) / layers.cast(rows + 1, "float64") / by_step
        return [loss, layers.shape(x), layers.size(x)]

    for ours, alone in zip(trained(place, model, True), trained(place, model, False), strict=True):
        np.testing.assert_allclose(ours, alone, 1e-12)


@pytest.mark.parametrize(
    ("move", "message"),
    [
        (lambda x: x[::-1], "along the axis that the ranks share"),
        (lambda x: layers.expand(x, [2, 1, 1]), "repeats a batch"),
        (lambda x: layers.reshape(x, layers.shape(layers.transpose(x, [1, 0, 2]))), "which axis"),
    ],
)
def test_moving_rows_across_the_batch_raises(place, move, message):
    with pytest.raises(fluid.Error, match=message):
        trained(place, lambda x, weights: [layers.mean(move(x * weights))], True)
