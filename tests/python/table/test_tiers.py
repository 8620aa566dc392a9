"""A table with a `memory_limit` beside one with none. Failures are in test_tier_failures.py."""

import numpy as np
import pyarrow as pa
import pytest

import sparsefluid as fluid
from tables import EVERY_POLICY, OPTIMIZERS, Clicks, Counting, limit_for, table

POLICIES = [
    {},
    {"min_count": 2, "max_waiting": 8192},
    {"ttl_steps": 15},
    {"max_keys": 200},
    {"max_keys": 200, "eviction": "lfu"},
    EVERY_POLICY | {"ttl_steps": 30, "max_keys": 150, "eviction": "lfu"},
]
STATE_BYTES = {"sgd": 0, "adagrad": 20, "momentum": 20, "rowwise adagrad": 4}  # Or else 40.


def keys_in(batch):
    return np.concatenate([batch["user"].ravel(), batch["seen"][0]])


class Twins:
    """Two click models that get the same calls, of which the first has a memory limit."""

    def __init__(self, place, folder, random, optimizer, **options):
        self.random, self.folder, self.step = random, folder, 0
        self.make = lambda **more: Clicks(place, optimizer, **options, **more)
        together = 4 if optimizer.startswith("merged") else 1
        batches = [keys_in(Clicks.batch(step)) for step in range(150)]
        fewest = max(len(set().union(*batches[i : i + together])) for i in range(150))
        row_bytes = 10 if "dtype" in options else 20
        self.limit = limit_for(
            fewest + random.choice([0, 0, 20]), row_bytes + STATE_BYTES.get(optimizer, 40)
        )
        self.models = [self.make(memory_limit=self.limit, spill_dir=folder), self.make()]

    def agree_on(self, call):
        tiered, resident = map(call, self.models)
        assert tiered == resident

    def some_keys(self):
        """Present and absent ones, which may be more than the limit has room for."""
        known = [*sorted(self.models[1].table), *self.random.integers(-(2**63), 2**63, 150)]
        return self.random.choice(known, self.random.choice([1, 9, 140]), replace=False)

    def train(self):
        steps = range(self.step, self.step + self.random.integers(1, 4))
        self.agree_on(lambda model: model.train(steps))
        self.step = steps.stop

    def serve(self):
        batch = Clicks.batch(self.random.integers(self.step + 1), self.random.choice([5, 400]))
        self.agree_on(lambda model: model.serve(batch))

    def assign(self):
        keys = self.some_keys()
        rows = self.random.normal(size=(len(keys), 5))
        self.agree_on(lambda model: model.table.assign(keys, rows))

    def erase(self):
        keys = self.some_keys()[:30]
        self.agree_on(lambda model: model.table.erase(keys))

    def prefetch(self):
        keys = self.some_keys()
        for form in (keys, keys[:, None], (keys, [0, len(keys)]), pa.array([keys])):
            self.models[0].table.prefetch(form)

    def save(self):
        incremental = bool(self.random.integers(3))
        for name, model in zip(("tiered", "resident"), self.models, strict=True):
            model.save(self.folder / name, incremental=incremental)

    def swap_through_checkpoints(self):
        self.save()
        if self.random.integers(2):
            self.models = [self.make(memory_limit=self.limit, spill_dir=self.folder), self.make()]
        for name, model in zip(("resident", "tiered"), self.models, strict=True):
            model.load(self.folder / name)


def test_a_limit_changes_no_bit(place, tmp_path, set_flag, program_seed):
    random = np.random.default_rng(program_seed)
    set_flag("fuse", program_seed % 5 != 4)
    optimizer = list(OPTIMIZERS)[program_seed % len(OPTIMIZERS)]
    options = POLICIES[program_seed % len(POLICIES)]
    options = options | [{}, {}, {"dtype": "float16"}, {"dtype": "bfloat16"}][random.integers(4)]
    twins = Twins(place, tmp_path, random, optimizer, **options)
    others = [twins.serve, twins.assign, twins.erase, twins.prefetch, twins.save]
    calls = [twins.train] * 8 + others * 2 + [twins.swap_through_checkpoints]
    twins.assign()
    misses = 0
    for call in random.choice(calls, 60):
        call()
        twins.agree_on(Clicks.state)
        misses = max(misses, twins.models[0].table.cache_stats()["misses"])
    twins.train()
    twins.agree_on(Clicks.state)
    assert misses > 0


def test_the_statistics_count_what_happened(place, tmp_path):
    model = Counting(place, width=4, memory_limit=limit_for(100, 16), spill_dir=tmp_path)
    model.step(range(100))
    traffic = {"bytes_read": 0, "bytes_written": 0, "spilled_bytes": 0}
    assert (
        table().cache_stats() == {"hits": 100, "misses": 0, "resident": 100, "spilled": 0} | traffic
    )
    model.step(range(100, 200))
    assert model.step([0, 0, 1, 199]) == [2] * 4
    found, record = table().cache_stats(), 32
    assert found == {"hits": 202, "misses": 2, "resident": 100, "spilled": 100} | {
        "bytes_read": 2 * record,
        "bytes_written": 102 * record,
        "spilled_bytes": 102 * record,
    }
    assert list(tmp_path.iterdir()) == []


def test_hot_keys_stay_in_memory_while_others_pass(place):
    model = Counting(place, memory_limit=limit_for(300, 4))
    for first in range(100, 10_000, 50):
        model.step([*range(100), *range(first, first + 50)])
    assert table().cache_stats()["misses"] == 0
    assert table().cache_stats()["spilled"] == 9700


def test_the_file_stays_under_twice_its_live_rows(place):
    model, random = (
        Counting(place, width=4, memory_limit=limit_for(500, 16)),
        np.random.default_rng(0),
    )
    times_seen = np.zeros(6000)
    for _ in range(150):
        keys = random.integers(0, 6000, 400)
        assert model.step(keys) == (1 + times_seen[keys]).tolist()
        np.add.at(times_seen, keys, 1)
        found = table().cache_stats()
        assert found["spilled_bytes"] <= 2 * 32 * found["spilled"]
    assert found["bytes_written"] > 5 * found["spilled_bytes"]


def test_every_way_of_reading_gives_all_keys_in_an_order_that_repeats(place):
    orders = []
    for _ in range(2):
        model = Clicks(place, memory_limit="12kB")
        model.train(range(20))
        keys, whole = list(model.table), model.table.to_arrow()
        assert len(keys) == len(model.table) > 2 * model.table.cache_stats()["resident"]
        assert whole["key"].to_pylist() == model.table.rows() == keys
        rows = model.table.lookup(keys)
        assert whole["row"].to_pylist() == rows.tolist()
        assert np.array(model.table.get_tensor()).tolist() == rows.tolist()
        assert np.vstack([rows for _, rows in model.table.chunks(7)]).tolist() == rows.tolist()
        orders.append(keys)
    assert orders[0] == orders[1]


@pytest.mark.parametrize("limits", [("12kB", None), (None, "12kB")])
def test_fluids_files_pass_between_the_two_kinds(place, tmp_path, limits):
    first, second = (Clicks(place, memory_limit=limit) for limit in limits)
    first.train(range(20))
    with fluid.scope_guard(first.scope):
        fluid.io.save_persistables(first.exe, tmp_path, first.main)
    with fluid.scope_guard(second.scope):
        fluid.io.load_persistables(second.exe, tmp_path, second.main)
    assert (second.table.cache_stats()["spilled"] > 0) == (limits[1] is not None)
    assert first.train(range(20, 25)) == second.train(range(20, 25))


def test_a_load_without_the_startup_program_keeps_to_the_limit(place, tmp_path):
    first, second = Clicks(place), Clicks(place, start=False, memory_limit="12kB")
    first.train(range(20))
    first.save(tmp_path / "run")
    with pytest.raises(fluid.Error, match="absent"):
        second.load(tmp_path / "absent")
    second.load(tmp_path / "run")
    assert (second.table.cache_stats()["spilled"] > 0, second.state()) == (True, first.state())


def test_an_inference_model_has_the_spilled_rows(place, tmp_path):
    model = Clicks(place, memory_limit="12kB")
    model.train(range(20))
    with fluid.scope_guard(model.scope):
        fluid.io.save_inference_model(
            tmp_path, ["user", "seen"], [model.score], model.exe, model.main
        )
    program, feeds, targets = fluid.io.load_inference_model(tmp_path, model.exe)
    batch = {name: Clicks.batch(3)[name] for name in feeds}
    assert model.exe.run(program, batch, targets)[0].tobytes() == model.serve(batch)


def test_a_second_optimizers_state_reaches_rows_that_have_spilled(place):
    def trained(**limit):
        first = Clicks(place, "adagrad", **limit)
        first.train(range(15))
        second = Clicks(place, "ftrl", **limit)
        second.scope.var("w")._variable.become(first.table._variable)
        return second.train([*range(15), 0]), second.state()

    assert trained(memory_limit="14kB") == trained()


@pytest.mark.parametrize(
    "limit", [4096, 4096.0, np.int64(4096), "4096", "4KiB", " 4 kib ", "4.096kB"]
)
def test_a_limit_is_bytes_or_text(limit):
    Counting(fluid.CPUPlace(), memory_limit=limit)
    table().assign(range(100), np.ones((100, 1)))
    assert table().cache_stats()["resident"] == 4096 // limit_for(1, 4)
