from collections import Counter

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import layers
from tables import EVERY_POLICY, OPTIMIZERS, Clicks, Counting, table


class Reference:
    """What `Counting` must do, with a dict whose order is that of last use."""

    def __init__(self, min_count=1, ttl_steps=None, max_keys=None):
        self.min_count, self.ttl, self.max_keys = min_count, ttl_steps, max_keys
        self.rows, self.last_step, self.waiting, self.counts = {}, {}, Counter(), Counter()

    def step(self, keys):
        self.waiting.update(key for key in keys if key not in self.rows)
        for key in keys:
            if self.waiting[key] >= self.min_count:
                del self.waiting[key]
                self.rows[key] = 1
                self.counts["inserted"] += 1
        read = [self.rows.get(key, 0) for key in keys]
        self.counts.update(refused=read.count(0), steps=1)
        for key in filter(self.rows.__contains__, keys):
            self.rows[key] = self.rows.pop(key) + 1
            self.last_step[key] = self.counts["steps"]
        for key in list(self.rows):
            is_stale = self.ttl and self.counts["steps"] - self.last_step[key] >= self.ttl
            if is_stale or (self.max_keys and len(self.rows) > self.max_keys):
                del self.rows[key]
                self.counts["evicted"] += 1
        return read


@pytest.mark.parametrize(
    "policy",
    [
        {"min_count": 3},
        {"ttl_steps": 1},
        {"ttl_steps": 7},
        {"max_keys": 1},
        {"max_keys": 2500},
        {"min_count": 2, "ttl_steps": 9, "max_keys": 700},
    ],
    ids=str,
)
def test_a_bounded_table_agrees_with_a_plain_model(target, policy):
    model, expected = Counting(target, **policy), Reference(**policy)
    random = np.random.default_rng(5)
    for step in range(60):
        ranks = random.zipf(1.1, random.choice([0, 3, 200, 1500])) % 6000 + step // 20 * 500
        keys = (ranks * 0x2545F4914F6CDD1D).tolist()
        assert model.step(keys) == expected.step(keys)
        if step % 11 == 10:
            table().erase(keys[:5])
            for key in keys[:5]:
                expected.counts["erased"] += expected.rows.pop(key, None) is not None
        held = list(table())
        assert dict(zip(held, table().lookup(held)[:, 0], strict=True)) == expected.rows
    assert Counter(table().stats() | {"keys": 0, "bytes": 0}) == expected.counts
    assert expected.counts["refused"] + expected.counts["evicted"] > 1000


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_policies_repeat_whatever_the_threads_and_fusion(place, schedules, optimizer, dtype):
    runs = []
    for _ in schedules():
        model = Clicks(place, optimizer, dtype=dtype, **EVERY_POLICY)
        runs.append((model.train(range(15)), model.state()))
    assert runs[0] == runs[1]
    assert min(runs[0][1]["stats"][count] for count in ("refused", "evicted")) > 50


def test_a_key_that_comes_back_starts_afresh(place):
    keys = layers.data("keys", [1], dtype="int64")
    rows = layers.sparse_embedding(keys, 3, param_attr="w", max_keys=2)
    fluid.optimizer.Adagrad(1.0, initial_accumulator_value=3.0).minimize(layers.reduce_sum(rows))
    exe = fluid.Executor(place)
    exe.run(fluid.default_startup_program())
    exe.run(feed={"keys": [7]})
    after_one_step = table().lookup([7])
    for batch in ([7, 7], [8, 9], [7]):
        exe.run(feed={"keys": batch})
    assert sorted(table()) == [7, 9]
    np.testing.assert_array_equal(table().lookup([7]), after_one_step)


def test_only_a_training_step_that_succeeds_counts_or_ages(place):
    model = Counting(place, min_count=2, ttl_steps=1)
    model.step([1, 1, 2])
    before = table().stats()
    for _ in range(3):
        assert model.step([1, 2, 2], model.test) == [3, 0, 0]
        assert table().lookup([2]) == [[0]]
        with pytest.raises(fluid.Error, match="keys"):
            model.exe.run(feed={"keys": np.float32([1])})
    assert table().stats() == before


def test_a_step_that_fails_on_an_id_evicts_nothing(place):
    fixed = layers.embedding(layers.data("id", [1], dtype="int64"), [3, 1])
    model = Counting(place, max_keys=1)
    model.step([1])
    with pytest.raises(fluid.Error, match="has 3 rows"):
        model.exe.run(feed={"keys": [2], "id": [3]}, fetch_list=[fixed])
    assert table().lookup([1]) == [[2]]
    assert table().stats()["steps"] == 1


def test_an_update_without_a_lookup_keeps_its_keys_alive(place):
    model = Counting(place, ttl_steps=2)
    model.step([1, 2])
    scope = fluid.global_scope()
    gradient = scope.var("g").get_selected_rows()
    gradient.set_rows([2])
    gradient.get_tensor().set(np.float32([[1]]), place)
    scope.var("rate").get_tensor().set(np.float32([1]), place)
    for _ in range(3):
        fluid.op.Operator("sgd", Param="w", Grad="g", LearningRate="rate", ParamOut="w").run(
            scope, place
        )
    assert list(table()) == [2]


def test_counting_takes_bounded_memory_and_never_admits_early(place):
    model = Counting(place, min_count=2, max_waiting=8192)
    for first in range(0, 100_000, 2000):
        model.step([-1, *range(first, first + 2000)])
    assert list(table()) == [-1]
    assert table().stats()["bytes"] < 300_000  # An index has made room for one batch.
    assert model.step([0, 99_999]) == [0, 1]  # The first was forgotten.


def test_counting_takes_memory_as_keys_come(place):
    model = Counting(place, min_count=2)
    for count in (100, 10_000):
        model.step(range(count, 2 * count))
        assert 64 * count < table().stats()["bytes"] < 200 * count + 20_000


@pytest.mark.parametrize(("dtype", "spacing"), [("float16", 2**-10), ("bfloat16", 2**-7)])
def test_updates_smaller_than_a_half_can_hold_add_up(target, dtype, spacing):
    model = Counting(target, width=33, rate=spacing / 16, dtype=dtype)
    for _ in range(32):
        model.step(range(300))
    gains = (table().lookup(range(300)) - 1) / spacing
    assert gains.dtype == np.float32
    np.testing.assert_array_equal(gains, gains.round())
    # Binomial, if the noise differs by step, by key and by column.
    assert gains.mean() == pytest.approx(2, abs=0.06)
    for axis in (0, 1):
        assert gains.var(axis, ddof=1).mean() == pytest.approx(32 / 16 * 15 / 16, abs=0.15)


@np.errstate(invalid="ignore")
def test_halves_hold_what_numpy_and_truncation_say(target):
    Counting(target, dtype="float16")
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    finite = np.sort(every[np.isfinite(every)])
    values = np.concatenate([finite, (finite[1:] + finite[:-1]) / 2, finite * 1.0002, [1e-9]])
    values = values.astype(np.float32)[:, None]
    table().assign(range(len(values)), values)
    np.testing.assert_array_equal(table().get_tensor(), values.astype(np.float16))


def test_halves_take_half_the_memory(place):
    sizes = []
    for dtype in ("float32", "bfloat16"):
        model = Clicks(place, width=256, dtype=dtype)
        model.table.assign(range(1000), np.full((1000, 256), 1 + 2**-8 + 2**-9))
        sizes.append(model.table.stats()["bytes"])
    assert sizes[0] - sizes[1] == 1000 * 256 * 2
    assert model.table.lookup([3])[0, 0] == 1 + 2**-7


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"max_keys": 0}, "max_keys must be a positive integer"),
        ({"ttl_steps": 2.5}, "ttl_steps must be a positive integer"),
        ({"min_count": 70_000}, "min_count must be from 1 to 65535"),
        ({"max_waiting": 10_000}, "must be a power of two"),
        ({"dtype": "int32"}, "a table cannot hold int32"),
        ({"param_attr": "shared", "max_keys": 9}, "gave it another max_keys"),
        ({"param_attr": "shared", "dtype": "float16"}, "gave it another dtype"),
    ],
)
def test_a_policy_that_cannot_be_is_refused(policy, message):
    keys = layers.data("keys", [1], dtype="int64")
    layers.sparse_embedding(keys, 2, param_attr="shared", max_keys=5)
    with pytest.raises((ValueError, fluid.Error), match=message):
        layers.sparse_embedding(keys, 2, **policy)
