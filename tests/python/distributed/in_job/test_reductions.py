"""Reductions over the batch in a job, against one process."""

import numpy as np

import sparsefluid as fluid
from sparsefluid import distributed, layers


def results_of(place, is_sharded):
    with (
        fluid.program_guard(fluid.Program(), fluid.Program()),
        fluid.scope_guard(fluid.Scope()),
        fluid.unique_name.guard(),
    ):
        x, counts = fluid.data("x", [-1, 2], "float64"), fluid.data("counts", [-1, 1], "int64")
        scores = layers.prelu(layers.fc(x, 3), "channel")
        spread = layers.reduce_max(scores, 0) - layers.reduce_min(scores)
        loss = layers.mean(spread) + layers.mean(scores / layers.reduce_max(abs(scores)))
        loss += layers.mean(layers.cumsum(layers.transpose(scores, [1, 0]), 0))
        targets = [
            *(loss, layers.reduce_min(counts), layers.reduce_mean(counts)),
            *(layers.reduce_any(counts > 2**60), layers.reduce_all(x > 0, 0)),
            *(layers.has_inf(1 / x), layers.isfinite(1 / x), layers.isfinite(x)),
        ]
        optimizer = fluid.optimizer.SGD(0.1)
        (distributed.distributed_optimizer(optimizer) if is_sharded else optimizer).minimize(loss)
        exe = fluid.Executor(place)
        exe.run(fluid.default_startup_program())

        feed = {"x": np.array([[1.0, -2], [3, 0]]), "counts": np.array([[2**60 + 1], [7]])}
        if is_sharded:  # A third rank has no samples.
            feed = {
                name: rows[distributed.rank() :: distributed.size()] for name, rows in feed.items()
            }
        return [exe.run(feed=feed, fetch_list=targets) for _ in range(2)][-1]


def test_extremes_and_quantifiers_cover_every_rank(place):
    (loss, *exact), (loss_alone, *expected) = results_of(place, True), results_of(place, False)
    np.testing.assert_allclose(loss, loss_alone, 1e-9)
    assert [result.tolist() for result in exact] == [result.tolist() for result in expected]
