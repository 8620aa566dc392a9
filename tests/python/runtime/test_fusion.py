"""Fusion changes which ops run, and nothing else."""

import itertools
import json
from collections import Counter
from functools import partial

import numpy as np
import pytest

import models
import sparsefluid as fluid
from sparsefluid import _native, layers
from values import Rows, assert_close, put, read, read_rows

OPTIMIZERS = {
    "sgd": partial(fluid.optimizer.SGD, 0.5),
    "adagrad": partial(fluid.optimizer.Adagrad, 0.1, initial_accumulator_value=0.1),
    "adam": partial(fluid.optimizer.Adam, 0.05),
    "lazy adam": partial(fluid.optimizer.Adam, 0.05, lazy_mode=True),
    "momentum": partial(fluid.optimizer.Momentum, 0.1, 0.9),
    "ftrl": partial(fluid.optimizer.Ftrl, 0.1, 1e-5, 0.01),
    "rowwise adagrad": partial(fluid.optimizer.RowwiseAdagrad, 0.1),
}
POOLINGS = ["sum", "average", "sqrt", None]
ROWS = 300


def look_up(kind, ids, width=4, dtype="float32", **options):
    if kind == "growing":
        return layers.sparse_embedding(ids, width, param_attr="table", dtype=dtype, **options)
    is_sparse = kind == "fixed"
    return layers.embedding(
        ids, [ROWS, width], is_sparse, param_attr="table", dtype=dtype, **options
    )


def build(kind, optimizer="sgd", slots=4, width=4, dtype="float32"):
    """Slots that share one table, pooled in every way, under two fully connected layers."""
    features = []
    for slot in range(slots):
        pooling = POOLINGS[slot % 4]
        ids = layers.data(f"ids{slot}", [1], dtype="int64", lod_level=bool(pooling))
        rows = look_up(kind, ids, width, dtype, padding_idx=3)
        features.append(layers.sequence_pool(rows, pooling, pad_value=0.1) if pooling else rows)
    hidden = layers.fc(layers.concat(features, axis=1), 7, act="relu")
    loss = layers.mean(layers.fc(hidden, 2, act="sigmoid"))
    OPTIMIZERS[optimizer]().minimize(loss)
    return loss


def batch(seed, size=50, slots=4):
    """With padding, empty bags, one long bag, and ids that repeat up to hundreds of times."""
    random, feed = np.random.default_rng(seed), {}
    for slot in range(slots):
        lengths = random.integers(0, 4, size) + 300 * (np.arange(size) == 1)
        count = lengths.sum() if POOLINGS[slot % 4] else size
        ids = (random.zipf(1.4, count) % ROWS).astype([np.int64, np.int32][slot == 1])
        feed[f"ids{slot}"] = (ids, np.cumsum([0, *lengths])) if POOLINGS[slot % 4] else ids
    return feed


@pytest.fixture
def ops_run(tmp_path, capsys):
    def run(exe, *arguments, **options):
        with fluid.profiler.profile(tmp_path / "trace.json"):
            exe.run(*arguments, **options)
        events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        return Counter(event["name"] for event in events)

    return run


@pytest.fixture
def same_either_way(set_flag, monkeypatch):
    """Checks that training gives one result, fused or not, on one thread or several."""

    def outcome(place, feeds, fetches):
        exe = models.started(place)
        results = [exe.run(None, feed, fetches, return_numpy=False) for feed in feeds]
        return [read(value).values.tobytes() for step in results for value in step], models.state()

    def check(*arguments):
        outcomes = []
        for order, (fuse, threads) in enumerate([(False, 1), (True, 1), (True, 3)]):
            set_flag("fuse", fuse)
            set_flag("threads", threads)
            monkeypatch.setenv("SPARSEFLUID_THREAD_ORDER", str(order))
            outcomes.append(outcome(*arguments))
        assert outcomes[0] == outcomes[1] == outcomes[2]

    return check


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("kind", ["growing", "fixed", "dense gradient"])
def test_fused_and_unfused_give_the_same_bits(target, kind, optimizer, same_either_way):
    loss = build(kind, optimizer)
    same_either_way(target, [batch(0), batch(1, 0), batch(2, 6000), batch(3)], [loss])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [1, 10, 100])
def test_at_any_width_and_dtype(target, width, dtype, same_either_way):
    loss = build("growing", "adam", width=width, dtype=dtype)
    same_either_way(target, [batch(0), batch(1, 700)], [loss])


@pytest.mark.parametrize("decay", [fluid.regularizer.L1Decay, fluid.regularizer.L2Decay])
@pytest.mark.parametrize("optimizer", ["adam", "rowwise adagrad"])
@pytest.mark.parametrize("kind", ["fixed", "growing", "bfloat16", "counting"])
def test_weights_for_ids_and_weight_decay_fuse(
    target, kind, optimizer, decay, same_either_way, ops_run
):
    options = {"bfloat16": {"dtype": kind}, "counting": {"min_count": 2}}.get(kind, {})
    weights, features = [layers.data(f"weights{slot}", [1]) for slot in range(2)], []
    for slot, pooling in enumerate(POOLINGS[:3]):
        ids = layers.data(f"ids{slot}", [1], dtype="int64", lod_level=1)
        rows = look_up("growing" if options else kind, ids, 20, padding_idx=3, **options)
        features.append(layers.sequence_pool(rows, pooling, weights=[*weights, None][slot]))
    loss = layers.mean(layers.fc(layers.concat(features, axis=1), 2, act="sigmoid"))
    OPTIMIZERS[optimizer](regularization=decay(0.01)).minimize(loss)

    feeds = [batch(seed, size, 3) for seed, size in enumerate([50, 0, 2000])]
    for feed, slot in itertools.product(feeds, range(2)):
        feed[f"weights{slot}"] = np.sin(np.arange(len(feed[f"ids{slot}"][0]), dtype=np.float32))
    same_either_way(target, feeds, [loss])
    ops = ops_run(models.started(target), feed=feeds[0])
    assert not [op for op in ops if op.startswith(("lookup", "sequence", "merge", "concat_rows"))]


@pytest.mark.parametrize("pooling", ["max", "last", "learnt weights", "late weights"])
def test_a_pooling_that_cannot_fuse_is_left_alone(place, pooling, same_either_way):
    ids = layers.data("ids0", [1], dtype="int64", lod_level=1)
    rows = look_up("growing", ids)
    if pooling.endswith("weights"):
        weights = layers.fc(rows, 1) if "learnt" in pooling else layers.cast(ids, "float32")
        pooled = layers.sequence_pool(rows, "sum", weights=weights)
    else:
        pooled = layers.sequence_pool(rows, pooling)
    loss = layers.mean(layers.tanh(pooled))
    OPTIMIZERS["adagrad"]().minimize(loss)
    same_either_way(place, [batch(0, slots=1), batch(1, slots=1)], [loss])


def test_hundreds_of_slots_are_one_call_each_way(place, same_either_way, ops_run):
    loss = build("growing", "adagrad", slots=200)
    same_either_way(place, [batch(0, 3, 200), batch(1, 9, 200)], [loss])
    ops = ops_run(models.started(place), feed=batch(0, 3, 200))
    assert {op: count for op, count in ops.items() if "fused" in op} == {
        "fused_lookup_sparse_table": 1,
        "fused_mul": 2,
        "fused_adagrad": 1,
    }
    assert not [op for op in ops if op.startswith(("lookup", "sequence_pool", "sum"))]


@pytest.mark.parametrize("width", [1, 5, 17, 40])
def test_an_interpolation_is_one_op(place, width, same_either_way, ops_run):
    start, end = (layers.data(name, [3, width]) for name in ("start", "end"))
    step = (end - start) * layers.data("share", [3, 1])
    blend, random = start + step, np.random.default_rng(0)

    def feed(*rows):
        shapes = zip(("start", "end", "share"), rows, (width, width, 1), strict=True)
        return {name: random.random((n, 3, size), np.float32) for name, n, size in shapes}

    feeds = [feed(*rows) for rows in [(900, 900, 900), (1, 4, 4), (4, 1, 4), (1, 1, 4), (0, 0, 0)]]
    same_either_way(place, feeds, [blend])
    exe = models.started(place)
    assert ops_run(exe, feed=feeds[0], fetch_list=[blend])["fused_lerp"] == 1
    assert ops_run(exe, feed=feeds[0], fetch_list=[blend, step])["fused_lerp"] == 0
    with pytest.raises(fluid.Error, match="do not broadcast"):
        exe.run(feed=feed(4, 4, 2), fetch_list=[blend])


def test_a_fused_step_takes_no_memory_for_the_unpooled_rows(place, set_flag):
    ids = layers.data("ids", [1], dtype="int64", lod_level=1)
    fluid.optimizer.SGD(1).minimize(
        layers.mean(layers.sequence_pool(look_up("fixed", ids, 256), "sum"))
    )
    exe, count, taken = models.started(place), 10_000, {}
    for fuse in (True, False):
        set_flag("fuse", fuse)
        before = _native.memory_counts().bytes_handed_out
        exe.run(feed={"ids": (np.arange(count) % ROWS, np.arange(0, count + 1, 100))})
        taken[fuse] = (_native.memory_counts().bytes_handed_out - before) / (count * 256 * 4)
    assert taken[True] < 0.25 < 2 < taken[False]


@pytest.mark.parametrize(
    ("fetch", "explicit"),
    [
        ("table@GRAD", "sum"),
        ("table@GRAD@RENAME@1", "lookup_sparse_table_grad"),
        ("sparse_embedding_0.tmp_0", "sequence_pool"),
        ("sparse_embedding_0.tmp_0@GRAD", "sequence_pool_grad"),
        ("fc_0.tmp_0", "elementwise_add"),
        ("fc_0.tmp_1", "relu"),
    ],
)
def test_what_is_fetched_stays_explicit(place, fetch, explicit, same_either_way, ops_run):
    build("growing")
    same_either_way(place, [batch(0), batch(1)], [fetch])
    exe = models.started(place)
    assert explicit not in ops_run(exe, feed=batch(0))
    assert explicit in ops_run(exe, feed=batch(0), fetch_list=[fetch], return_numpy=False)


def test_a_gradient_that_another_op_reads_stays_explicit(place, same_either_way, ops_run):
    build("fixed")
    gradient = fluid.default_main_program().global_block().var("table@GRAD")
    size = layers.reduce_sum(layers.get_tensor_from_selected_rows(gradient))
    same_either_way(place, [batch(0), batch(1)], [size])
    assert "fused_sgd" not in ops_run(models.started(place), feed=batch(0), fetch_list=[size])


def test_lookups_of_different_kinds_keep_the_order_of_keys(place, same_either_way, ops_run):
    a, b = (layers.data(name, [2], dtype="int64") for name in "ab")
    rows = [
        look_up("growing", layers.reshape(a, [-1, 1])),
        look_up("growing", layers.reshape(b, [-1, 1])),
        look_up("growing", a, padding_idx=5),
        look_up("growing", layers.concat([b, a], axis=1)),
    ]
    pooled = layers.sequence_pool(rows[2], "sqrt")  # Two ids in each row, so it stays apart.
    loss = layers.sum([layers.mean(layers.sigmoid(x)) for x in (*rows, pooled)])
    fluid.optimizer.Adagrad(0.1).minimize(loss)
    feed = {"a": ([[5, 9], [1, 5]], [0, 2]), "b": [[7, 1], [-2, 8]]}
    same_either_way(place, [feed, feed], [loss])
    ops = ops_run(models.started(place), feed=feed)
    assert (ops["fused_lookup_sparse_table"], ops["fused_adagrad"]) == (3, 1)


def test_a_lookup_after_an_update_sees_it(place, same_either_way):
    ids = layers.data("ids", [1], dtype="int64")
    before = look_up("fixed", ids)
    fluid.optimizer.SGD(1).minimize(layers.reduce_sum(before))
    after = look_up("fixed", ids)
    same_either_way(place, [{"ids": [2]}], [before, after])
    old, new = models.started(place).run(None, {"ids": [2]}, [before, after])
    np.testing.assert_array_equal(new, old - 1)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_bad_id_in_the_last_lookup_changes_no_weight(place, optimizer, set_flag):
    build("fixed", optimizer)
    exe = models.started(place)
    exe.run(feed=batch(0))
    before, bad, messages = models.state(), batch(1), []
    bad["ids3"][-1] = ROWS
    for fuse in (True, False):
        set_flag("fuse", fuse)
        with pytest.raises(fluid.Error, match=rf'Ids\[49\] is {ROWS} \(in "ids3"\)') as raised:
            exe.run(feed=bad)
        messages.append(str(raised.value))
        assert models.state() == before
    assert messages[0] == messages[1]


def test_a_lookup_that_only_reads_leaves_a_plain_selected_rows_plain(place):
    block = fluid.default_main_program().global_block()
    kind = fluid.core.VarDesc.VarType.SELECTED_ROWS
    inputs = {
        "W": block.create_var("w", [0, 1], type=kind, persistable=True),
        "Ids": layers.data("ids", [1], dtype="int64"),
    }
    block.append_op("lookup_table", inputs, {"Out": "rows"})
    stored = Rows([7], np.float32([[1], [2]]))  # A table would drop the spare row.
    put(fluid.global_scope(), place, w=stored)
    assert fluid.Executor(place).run(None, {"ids": [7]}, ["rows"]) == [1]
    assert_close(read_rows("w"), stored)


def test_a_fed_gradient_of_the_wrong_size_is_refused(place):
    rows = look_up("fixed", layers.data("ids", [1], dtype="int64"))
    fluid.optimizer.SGD(1).minimize(layers.mean(rows))
    with pytest.raises(fluid.Error, match=r"has shape \[1, 4\]"):
        models.started(place).run(feed={"ids": [1, 2], f"{rows.name}@GRAD": [[1, 2, 3, 4]]})


def build_many(optimizer, kinds):
    """A table for each slot, of its own width, but for the last slot, which shares the first's."""
    features = []
    for slot, kind in enumerate([*kinds, kinds[0]]):
        pooling, number = POOLINGS[slot % 4], slot % len(kinds)
        ids = layers.data(f"ids{slot}", [1], dtype="int64", lod_level=bool(pooling))
        width, options = 2 + 6 * number, {"param_attr": f"table{number}", "padding_idx": number}
        if kind == "fixed":
            rows = layers.embedding(ids, [ROWS + number, width], True, **options)
        else:
            rows = layers.sparse_embedding(
                ids, width, min_count=1 + (kind == "counting"), **options
            )
        weights = layers.cast(ids, "float32") / ROWS if pooling == "sum" else None
        features.append(layers.sequence_pool(rows, pooling, weights=weights) if pooling else rows)
    loss = layers.mean(layers.fc(layers.concat(features, axis=1), 2, act="sigmoid"))
    OPTIMIZERS[optimizer]().minimize(loss)
    return loss


@pytest.mark.parametrize("optimizer", ["lazy adam", "momentum", "rowwise adagrad"])
def test_many_tables_share_their_lookups_and_updates(place, optimizer, same_either_way, ops_run):
    loss = build_many(optimizer, ["growing", "fixed", "fixed", "counting", "growing", "fixed"])
    same_either_way(place, [batch(0, 50, 7), batch(1, 0, 7), batch(2, 900, 7)], [loss])
    ops = ops_run(models.started(place), feed=batch(0, 50, 7))
    assert [ops[f"fused_lookup_{kind}"] for kind in ("table", "sparse_table")] == [1, 1]
    assert ops["sparse_updates"] == 1


def test_a_bad_id_in_one_of_many_tables_names_its_own_op(place, set_flag):
    build_many("sgd", ["fixed"] * 5)
    exe, bad, messages = models.started(place), batch(1, 50, 6), []
    before = models.state()
    bad["ids3"][7] = ROWS + 3
    for fuse in (True, False):
        set_flag("fuse", fuse)
        with pytest.raises(
            fluid.Error, match=rf'Ids\[7\] is .*"table3"\) has {ROWS + 3} rows'
        ) as raised:
            exe.run(feed=bad)
        messages.append(str(raised.value))
    assert (messages[0], models.state()) == (messages[1], before)
