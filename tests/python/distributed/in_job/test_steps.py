"""A job's steps against those of one process, which each rank also makes for itself."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import clip, distributed, layers, optimizer, regularizer

from ..model import ROWS, Model, assert_same, batch, feed, own_part

RANK, SIZE = distributed.rank(), distributed.size()
BY_NORM = {"grad_clip": clip.GradientClipByGlobalNorm(0.05)}
OPTIMIZERS = {
    "sgd": lambda: optimizer.SGD(0.5),
    "momentum": lambda: optimizer.Momentum(0.1, 0.9),
    "adagrad": lambda: optimizer.Adagrad(0.1),
    "rowwise adagrad": lambda: optimizer.RowwiseAdagrad(0.1),
    "adam": lambda: optimizer.Adam(0.05),
    "lazy adam": lambda: optimizer.Adam(0.05, lazy_mode=True),
    "ftrl": lambda: optimizer.Ftrl(0.1, 0.001, 0.01),
    "global norm": lambda: optimizer.SGD(0.5, **BY_NORM),
    "each norm": lambda: optimizer.SGD(0.5, grad_clip=clip.GradientClipByNorm(0.01)),
    "by value": lambda: optimizer.SGD(0.5, grad_clip=clip.GradientClipByValue(0.003)),
    "decay": lambda: optimizer.Adagrad(0.1, regularization=regularizer.L2Decay(0.1)),
    "schedule": lambda: optimizer.SGD(layers.exponential_decay(0.5, 2, 0.5)),
    "merged": lambda: optimizer.GradientMergeOptimizer(optimizer.Adam(0.05, **BY_NORM), 3),
}


def compare(place, steps=7, tolerance=1e-9, **options):
    job, alone = Model(place, True, **options), Model(place, False, **options)
    np.testing.assert_allclose(job.train(range(steps)), alone.train(range(steps)), tolerance)
    assert_same(job.state(), alone.state(), tolerance)
    return job, alone


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimizer_learns_what_one_process_does(place, name):
    job, alone = compare(place, optimizer=OPTIMIZERS[name])
    assert len(job.table) < len(alone.table)
    assert job.scope.var("fixed").get_tensor().shape()[0] <= -(-ROWS // SIZE)


@pytest.mark.parametrize("name", ["lazy adam", "decay", "merged"])
def test_dense_gradients_of_tables_stay_dense(place, name):
    compare(place, optimizer=OPTIMIZERS[name], is_sparse=False)


@pytest.mark.parametrize(
    "reduce",
    [
        layers.reduce_sum,
        layers.reduce_mean,
        lambda x: layers.mean(layers.square(x - layers.mean(x))) + layers.reduce_sum(x, 0) / 9,
    ],
    ids=["sum", "mean", "variance"],
)
def test_reductions_are_over_the_joined_batch(place, reduce):
    compare(place, reduce=reduce)


@pytest.mark.parametrize(
    "options",
    [
        {"dropout": 0.4},
        {"dtype": "float32", "tolerance": 1e-4},
        {"dtype": "float16", "tolerance": 1e-3},
        {"min_count": 3, "max_waiting": 8192},
        {"ttl_steps": 2},
        {"max_keys": 9},
        {"max_keys": 1},
        {"max_keys": 20, "eviction": "lfu"},
        {"min_count": 2, "max_waiting": 8192, "max_keys": 12, "ttl_steps": 3},
    ],
    ids=str,
)
def test_dropout_types_and_policies_are_those_of_one_process(place, options):
    _, alone = compare(place, **options)
    stats = alone.table.stats()
    assert (stats["refused"] > 0) == ("min_count" in options)
    assert (stats["evicted"] > 0) == bool(options.keys() & {"ttl_steps", "max_keys"})


def test_eviction_is_exact_when_one_rank_has_all_the_oldest_keys(place):
    keys = np.arange(4000)
    partitions = fluid._native.partitions_of(fluid._native.Tensor.borrow(keys)).numpy()
    keys = keys[np.argsort(partitions)]
    rows = layers.sparse_embedding(
        layers.data("k", [1], dtype="int64"), 1, param_attr="w", max_keys=3200
    )
    distributed.distributed_optimizer(optimizer.SGD(0.1)).minimize(layers.mean(rows))
    exe = fluid.Executor(place)
    exe.run(fluid.default_startup_program())
    exe.run(feed={"k": np.array_split(keys, SIZE)[RANK]})
    kept = distributed.all_gather(fluid.global_scope().var("w").get_selected_rows().rows())
    assert sorted(np.concatenate(kept)) == sorted(keys[800:])


def test_two_runs_give_the_same_bits_fused_or_not(place, schedules):
    states = []
    for _ in schedules():
        job = Model(place, True, OPTIMIZERS["global norm"], dtype="float32")
        job.train(range(5))
        states.append(job.state())
    assert_same(*states, tolerance=0)


def test_a_program_cloned_earlier_asks_the_owners_too(place):
    job, alone = compare(place, steps=2)
    keys = job.state()["keys"]
    scores = distributed.all_gather(job.run(job.feed(20), job.test, [job.logit]))
    np.testing.assert_allclose(
        np.concatenate(scores), alone.run(alone.feed(20), alone.test, [alone.logit])
    )
    np.testing.assert_allclose(
        job.run(job.feed(20), job.test), alone.run(alone.feed(20), alone.test)
    )
    np.testing.assert_array_equal(job.state()["keys"], keys)


def test_threads_may_serve_from_a_sharded_model(place):
    job, alone = compare(place, steps=2)
    feeds = [feed(batch(100 * RANK + i, 3)) for i in range(24)]

    def scores(model, values):
        return fluid.Executor(place).run(model.test, values, [model.logit], scope=model.scope)

    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(partial(scores, job), feeds))
    np.testing.assert_allclose(found, [scores(alone, values) for values in feeds])


def test_accuracy_is_over_all_ranks(place):
    chances, label = layers.data("chances", [2]), layers.data("label", [1], dtype="int64")
    accuracy = layers.accuracy(chances, label)
    distributed.distributed_optimizer(optimizer.SGD(0)).minimize(layers.mean(layers.fc(chances, 1)))
    exe = fluid.Executor(place)
    exe.run(fluid.default_startup_program())
    values = {"chances": np.float32([[0, 1]] * (RANK + 1)), "label": [int(RANK == 0)] * (RANK + 1)}
    assert exe.run(feed=values, fetch_list=[accuracy])[0] == pytest.approx(2 / SIZE / (SIZE + 1))


def test_streaming_metrics_are_over_all_ranks():
    auc, rmse = fluid.metrics.Auc(), fluid.metrics.RMSE()
    auc.update([0.9 if RANK == 0 else 0.2], [int(RANK == 0)])
    rmse.update([RANK], [0])
    assert (auc.eval(), rmse.eval()) == (1, pytest.approx(np.sqrt(np.mean(np.arange(SIZE) ** 2))))


def test_ranks_that_run_out_of_batches_keep_in_step(place):
    job, alone = Model(place, True), Model(place, False)
    parts = [[batch(10 * rank + step, 3) for step in range(rank * 2)] for rank in range(SIZE)]
    for values in distributed.in_step(map(feed, parts[RANK]), job.main):
        job.run(values)
    for step in range(len(parts[-1])):
        alone.run(feed([sample for own in parts if step < len(own) for sample in own[step]]))
    assert_same(job.state(), alone.state())


def test_what_every_rank_sets_is_sharded_or_copied_from_rank_0(place):
    job, alone = Model(place, True), Model(place, False)
    for model in (job, alone):
        model.table.assign(np.arange(30, 60), np.arange(90.0).reshape(30, 3) / 90)
        model.scope.var("fixed").get_tensor().set(
            np.linspace(-1, 1, ROWS * 3).reshape(-1, 3), place
        )
        own = RANK if model.is_sharded else 0
        model.scope.var("whole").get_tensor().set(np.full((5, 2), own + 0.5), place)
        model.train(range(3))
    assert_same(job.state(), alone.state())


def test_ids_may_come_from_an_earlier_lookup(place):
    losses = []
    for is_sharded in (True, False):
        with (
            fluid.program_guard(fluid.Program(), fluid.Program()),
            fluid.scope_guard(fluid.Scope()),
        ):
            first = layers.sparse_embedding(layers.data("k", [1], dtype="int64"), 5, param_attr="a")
            second = layers.sparse_embedding(layers.topk(first, 1)[1], 5, param_attr="b")
            loss, sgd = layers.mean(layers.square(first + second)), optimizer.SGD(1)
            (distributed.distributed_optimizer(sgd) if is_sharded else sgd).minimize(loss)
            exe = fluid.Executor(place)
            exe.run(fluid.default_startup_program())
            keys = np.array(own_part(range(20), 0) if is_sharded else range(20))
            losses.append([exe.run(feed={"k": keys}, fetch_list=[loss])[0] for _ in range(3)])
    np.testing.assert_allclose(*losses, 1e-5)


def test_the_printed_program_shows_the_distribution():
    job = Model(fluid.CPUPlace(), True)
    types = [op.type for op in job.main.global_block().ops]
    trips = [kind for kind in types if kind in ("pull_rows", "exchange")]
    assert trips == ["pull_rows", "exchange", "exchange"]
    for kind in ("route_ids", "sum_by_key"):
        assert f" = {kind}(" in str(job.main)
    assert "exchange" not in str(fluid.Program.parse_from_string(job.main.serialize_to_string()))


@pytest.mark.parametrize(("slots", "tables"), [(1, 1), (12, 1), (12, 12)])
def test_traffic_follows_the_formulas_in_the_manual(place, slots, tables):
    width, random = 8, np.random.default_rng(RANK)
    rows = [
        layers.sparse_embedding(
            layers.data(f"k{s}", [1], dtype="int64"), width, param_attr=f"t{s % tables}"
        )
        for s in range(slots)
    ]
    loss = layers.mean(layers.fc(layers.concat(rows, axis=1), 1))
    distributed.distributed_optimizer(optimizer.Adagrad(0.1)).minimize(loss)
    exe, values = (
        fluid.Executor(place),
        {f"k{s}": random.integers(300, size=50) for s in range(slots)},
    )
    exe.run(fluid.default_startup_program())
    exe.run(feed=values, fetch_list=[loss])
    before = distributed.traffic()
    exe.run(feed=values, fetch_list=[loss])
    used = {name: count - before[name] for name, count in distributed.traffic().items()}

    foreign = 0
    for t in range(tables):
        keys = np.unique([values[f"k{s}"] for s in range(t, slots, tables)])
        foreign += np.sum(~fluid.global_scope().var(f"t{t}").get_selected_rows().contains(keys))
    sent, foreign = np.sum(distributed.all_gather([used["bytes_sent"], foreign]), axis=0)
    assert sent == foreign * (8 + 8 * width) + SIZE * (SIZE - 1) * (264 + 88 * tables)
    assert used["bytes_reduced"] == 4 * (slots * width + 1)
    assert used["collectives"] == 8


@pytest.mark.parametrize("grows", [False, True])
def test_a_lookup_without_a_gradient_moves_no_row_and_changes_no_bit(place, grows):
    """Its keys share the pull, so the gradient goes back with keys of its own."""

    def look_up(name):
        ids = layers.data(name, [1], dtype="int64", lod_level=1)
        if grows:
            return layers.sparse_embedding(ids, 3, param_attr="w")
        return layers.embedding(ids, [40, 3], True, True, param_attr="w")

    trained, watched = look_up("trained"), look_up("watched")
    loss = layers.mean(layers.square(layers.sequence_pool(trained, "sqrt") - 1))
    decaying = optimizer.SGD(0.5, regularization=fluid.regularizer.L2Decay(0.1))
    distributed.distributed_optimizer(decaying).minimize(loss)
    bags = np.array([RANK, 1, 1, 19]), [0, 3, 3, 4]
    feed = {"trained": bags, "watched": (np.arange(20, 40), [0, 20])}

    def train(*also):
        exe, scope = fluid.Executor(place), fluid.Scope()
        exe.run(fluid.default_startup_program(), scope=scope)
        options = {"scope": scope, "return_numpy": False}
        steps = [exe.run(None, feed, [trained, *also], **options) for _ in range(3)]
        return np.array([np.concatenate([np.array(x) for x in step]) for step in steps])

    plain, with_watched = train(), train(watched)
    assert (plain[0] != plain[2]).all()
    np.testing.assert_array_equal(with_watched[:, :4], plain)
    np.testing.assert_array_equal(with_watched[0, 4:], with_watched[2, 4:])


def test_transfers_that_are_left_in_flight_arrive_whole(place):
    """The tower overlaps the pull, and its gradients fill two early buckets."""
    numbers = np.random.default_rng(0).random((SIZE, 400), np.float32)

    def losses(wrap, samples):
        with fluid.program_guard(main := fluid.Program(), startup := fluid.Program()):
            rows = layers.sparse_embedding(
                layers.data("k", [1], dtype="int64"), 400, param_attr="w"
            )
            tower = layers.data("x", [400])
            for seed in (1, 2, 3):
                drawn = fluid.ParamAttr(initializer=fluid.initializer.Uniform(-0.1, 0.1, seed))
                tower = layers.fc(tower, 400, param_attr=drawn, bias_attr=False)
            loss = layers.mean(layers.square(tower - rows))
            wrap(optimizer.SGD(0.2)).minimize(loss)
        exe, scope = fluid.Executor(place), fluid.Scope()
        exe.run(startup, scope=scope)
        feed = {"k": samples, "x": numbers[samples]}
        return [exe.run(main, feed, [loss], scope=scope)[0] for _ in range(3)]

    with distributed.training_apart():
        expected = losses(lambda plain: plain, np.arange(SIZE))
    found = losses(distributed.distributed_optimizer, np.array([RANK]))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_sequential_keys_are_spread_evenly(place):
    rows = layers.sparse_embedding(layers.data("k", [1], dtype="int64"), 1, param_attr="w")
    distributed.distributed_optimizer(optimizer.SGD(0.1)).minimize(layers.mean(rows))
    exe = fluid.Executor(place)
    exe.run(fluid.default_startup_program())
    exe.run(feed={"k": np.arange(RANK, 20_000, SIZE)})
    sizes = distributed.all_gather(len(fluid.global_scope().var("w").get_selected_rows()))
    assert (sum(sizes), max(sizes) <= 1.1 * 20_000 / SIZE) == (20_000, True)


def test_the_auc_layer_counts_every_ranks_samples(place):
    chance, label = layers.data("chance", [1]), layers.data("label", [1], dtype="int64")
    overall, recent, _ = layers.auc(chance, label, num_thresholds=64)
    distributed.distributed_optimizer(optimizer.SGD(0.1)).minimize(
        layers.mean(layers.fc(chance, 1))
    )
    exe, random = fluid.Executor(place), np.random.default_rng(0)
    exe.run(fluid.default_startup_program())
    chances, labels = (
        np.float32(random.integers(65, size=(2, 30)) / 64),
        random.integers(2, size=(2, 30)),
    )
    for step in range(2):
        fed = {"chance": own_part(chances[step], step), "label": own_part(labels[step], step)}
        found = np.ravel(exe.run(feed=fed, fetch_list=[overall, recent]))
    expected = [fluid.metrics.auc(chances, labels), fluid.metrics.auc(chances[1], labels[1])]
    np.testing.assert_allclose(found, expected, 1e-12)


def test_each_rank_starts_from_its_own_rows_of_an_array(place):
    ids, values = layers.data("ids", [1], dtype="int64"), np.arange(22.0).reshape(11, 2)
    start = fluid.initializer.NumpyArrayInitializer(values)
    rows = layers.embedding(ids, [11, 2], is_sparse=True, is_distributed=True, param_attr=start)
    distributed.distributed_optimizer(optimizer.SGD(0.1)).minimize(layers.mean(rows))
    exe = fluid.Executor(place)
    exe.run(fluid.default_startup_program())
    np.testing.assert_array_equal(exe.run(None, {"ids": np.arange(11)}, [rows])[0], values)
