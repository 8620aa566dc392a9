"""Whatever goes wrong on one rank, all raise, nothing changes, and the job can go on."""

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import distributed, layers

from ..model import ROWS, Model, assert_same, batch, feed

RANK, LAST = distributed.rank(), distributed.size() - 1


def sgd():
    return distributed.distributed_optimizer(fluid.optimizer.SGD(0.1))


@pytest.mark.parametrize(
    ("spoiled", "message"),
    [
        (
            {"item": [[0, 1], [2, ROWS]]},
            r'lookup_table_v2: Ids\[3\] is 23 \(in "item"\), but W \("fixed"\) has 23 rows'
            r"\n  added at .*model.py",
        ),
        ({"item": [[0, 1], [-4, 2]]}, r"lookup_table_v2: Ids\[2\] is -4"),
        ({"kind": [0, 5]}, r"lookup_table: Ids\[1\] is 5"),
        ({"label": [0, 1, 0]}, "sigmoid_cross_entropy_with_logits: "),
        ({"user": np.float32([1, 2])}, 'the feed "user" is float32'),
        ({"bag": ([1], [0, 2, 1])}, 'the feed "bag": the offsets of a LoD cannot fall'),
        ({"label": None}, 'missing feed: this run needs "label"'),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_reported_with_its_rank_and_updates_nothing(place, spoiled, message):
    job, values = Model(place, True, lambda: fluid.optimizer.Adam(0.1)), feed(batch(0, 2))
    job.run(values)
    before = job.state()
    bad = {name: value for name, value in (values | spoiled).items() if value is not None}
    with pytest.raises(fluid.Error, match=f"^rank {LAST}: {message}"):
        job.run(bad if RANK == LAST else values)
    assert_same(job.state(), before, tolerance=0)
    assert job.table.stats()["steps"] == 1
    assert job.run(values) < 1


@pytest.mark.parametrize("others_assign", [False, True])
def test_keys_that_their_owners_were_not_given_are_an_error(place, others_assign):
    job, values = Model(place, True), feed(batch(0, 2))
    job.run(values)
    if others_assign or RANK == LAST:
        job.table.assign(np.arange(100) + 1000 * RANK, np.ones((100, 3)))
    with pytest.raises(fluid.Error, match=r"(?i)(assign the same keys on|every rank must assign)"):
        job.run(values)

    own = list(job.table)
    job.table.assign(own, np.full((len(own), 3), 0.5))
    assert job.run(values) < 1


@pytest.mark.parametrize("fetches", [[], ["w@GRAD"]])
def test_a_gradient_that_is_not_finite_on_one_rank_stops_all(place, fetches):
    rows = layers.sparse_embedding(layers.data("keys", [1], dtype="int64"), 1, param_attr="w")
    sgd().minimize(layers.reduce_sum(rows * layers.data("x", [1])))
    exe, keys = fluid.Executor(place), np.arange(20)
    exe.run(fluid.default_startup_program())
    exe.run(feed={"keys": keys, "x": np.ones(20, np.float32)})
    table = fluid.global_scope().var("w").get_selected_rows()
    before, x = table.lookup(keys), np.float32([np.nan if RANK == LAST else 1] + [1] * 19)
    with pytest.raises(
        fluid.Error, match='the gradient of "w" is not finite: it has nan in the row of id 0'
    ) as raised:
        exe.run(feed={"keys": keys, "x": x}, fetch_list=fetches)
    assert raised.value.kind is fluid.ErrorKind.NOT_FINITE
    np.testing.assert_array_equal(table.lookup(keys), before)


def test_a_key_that_its_owner_lacks_is_reported_by_that_owner(place):
    keys = layers.data("keys", [1], dtype="int64")
    loss = layers.mean(layers.sparse_embedding(keys, 1, param_attr="w"))
    strict = fluid.default_main_program().clone(for_test=True)
    sgd().minimize(loss)
    block = strict.global_block()
    rows = block.create_var()
    slots = {"W": block.var("w"), "Ids": block.var("keys")}
    block.append_op("lookup_sparse_table", slots, {"Out": rows}, {"auto_grown_table": False})
    exe = fluid.Executor(place)
    exe.run(fluid.default_startup_program())
    exe.run(feed={"keys": np.arange(1, 9)})
    with pytest.raises(fluid.Error, match=f'^rank {LAST}: lookup_sparse_table: Ids has 0, but "w"'):
        exe.run(strict, {"keys": [1, 2, RANK]}, [rows])
    assert exe.run(strict, {"keys": [1, 2]}, [rows])[0].all()


def test_different_programs_are_refused_by_minimize():
    loss = layers.mean(layers.fc(layers.data("x", [4]), 2 if RANK == LAST else 3))
    with pytest.raises(
        fluid.Error, match=rf"rank 0 has: .*\[4, 3\].*\n  rank {LAST} has: .*\[4, 2\]"
    ):
        sgd().minimize(loss)


def test_different_runs_and_calls_are_refused(place):
    job = Model(place, True)
    with pytest.raises(
        fluid.Error, match=rf"they differ\n.*\n  rank {LAST} has: .* fetches \[{job.logit.name}\]"
    ):
        job.run(job.feed(0), fetch=[job.logit if RANK == LAST else job.loss])
    with pytest.raises(fluid.Error, match="rank 0 has: a barrier\n  rank 1 has: a run"):
        job.run(job.feed(0)) if RANK else distributed.barrier()


def test_a_feed_of_fixed_shape_must_be_the_same_everywhere(place):
    loss = layers.mean(layers.fc(layers.data("x", [1]), 1))
    distributed.distributed_optimizer(fluid.optimizer.SGD(fluid.data("rate", [1]))).minimize(loss)
    exe = fluid.Executor(place)
    exe.run(fluid.default_startup_program())
    exe.run(feed={"x": [[RANK]], "rate": [0.1]})
    with pytest.raises(fluid.Error, match=r'the feed "rate" .* cannot differ by rank'):
        exe.run(feed={"x": [[RANK]], "rate": [0.1 * RANK]})


def test_a_block_fails_on_all_ranks():
    with (
        pytest.raises(fluid.Error, match=f"^rank {LAST}: division by zero"),
        distributed.together(),
    ):
        assert 1 / (LAST - RANK) > 0


def tied(rows):
    table = fluid.default_main_program().global_block().var("w")
    return layers.matmul(rows, table, transpose_y=True)


def kept(rows):
    layers.sums(
        [rows], out=fluid.default_main_program().global_block().create_var("last", persistable=True)
    )
    return rows


@pytest.mark.parametrize(
    ("batch_size", "head", "message"),
    [
        (-1, tied, '"w" is sharded over the ranks, so it can only be looked up'),
        (-1, lambda x: layers.matmul(x, x, transpose_x=True), r"has the fixed shape \[2, 2\]"),
        (-1, lambda x: layers.sigmoid_cross_entropy_with_logits(x, x, normalize=True), "normalize"),
        (-1, lambda x: layers.concat([x, layers.fill_constant([1, 2], "float32", 1)]), "each rank"),
        (-1, kept, 'each rank would keep a different "last"'),
        (8, lambda x: x, 'the ids "ids" are the same on every rank; only a feed whose first size'),
    ],
)
def test_what_would_differ_from_one_process_is_refused(batch_size, head, message):
    rows = layers.embedding(
        fluid.data("ids", [batch_size, 1], "int64"), [9, 2], True, True, param_attr="w"
    )
    loss = layers.mean(head(rows))
    before = str(fluid.default_main_program())
    with pytest.raises(fluid.Error, match=message):
        sgd().minimize(loss)
    assert str(fluid.default_main_program()) == before
