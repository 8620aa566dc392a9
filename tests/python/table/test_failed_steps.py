"""A table ends as it would have if the steps that failed had never run."""

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import layers
from tables import EVERY_POLICY, OPTIMIZERS, Clicks, limit_for, table

BOUNDS = {
    "none": {},
    "min_count": {"min_count": 3},
    "a crowded filter": {"min_count": 2, "max_waiting": 8192},
    "ttl_steps": {"ttl_steps": 3},
    "max_keys": {"max_keys": 40},
    "lfu": {"max_keys": 40, "eviction": "lfu"},
    "memory_limit": {"memory_limit": limit_for(130, 60), "min_count": 2},
    "all": EVERY_POLICY | {"eviction": "lfu", "dtype": "float16"},
}


def everything_in(model, bounds):
    found = model.state()
    keeps_counts = bounds.get("eviction") == "lfu"
    keeps_times = "max_keys" in bounds or "ttl_steps" in bounds
    by_key = model.table.to_arrow(counts=keeps_counts, last_uses=keeps_times).sort_by("key")
    return found | by_key.to_pydict()


def fail_a_step(model, random, size=24):
    """Its keys are those of the good steps, or new ones. It fails before, or after, a lookup."""
    batch = model.batch(int(random.integers(0, 60)), size)
    if random.random() < 0.8:
        batch["label"][random.integers(size)] = np.nan
    else:
        batch["label"] = batch["label"][1:]
    with pytest.raises(fluid.Error):
        model.exe.run(model.main, batch, scope=model.scope)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", BOUNDS)
def test_failed_steps_among_good_ones_change_nothing(place, set_flag, tmp_path, name, seed):
    random = np.random.default_rng([seed, len(name)])
    set_flag("fuse", seed % 2)
    bounds, optimizer = BOUNDS[name], list(OPTIMIZERS)[random.integers(len(OPTIMIZERS))]
    if "memory_limit" in bounds:
        optimizer = "adam"  # An accumulated gradient's keys would not fit.
    undisturbed, model, resumed = (Clicks(place, optimizer, **bounds) for _ in range(3))
    for step in range(30):
        for _ in range(random.integers(0, 3)):
            fail_a_step(model, random, size=2000 if name == "a crowded filter" else 24)
        if step in (9, 14, 19):
            model.save(tmp_path / "run", incremental=True)
        assert model.train([step]) == undisturbed.train([step])
    expected = everything_in(undisturbed, bounds)
    assert everything_in(model, bounds) == expected

    resumed.load(tmp_path / "run")
    resumed.train(range(19, 30))
    assert everything_in(resumed, bounds) == expected


def weighted(place, **bounds):
    keys, x = layers.data("keys", [1], dtype="int64"), layers.data("x", [1])
    rows = layers.sparse_embedding(keys, 2, param_attr="w", **bounds)
    fluid.optimizer.Adagrad(1).minimize(layers.reduce_sum(rows * x))
    exe = fluid.Executor(place)
    exe.run(fluid.default_startup_program())
    return lambda keys, x=1.0: exe.run(feed={"keys": keys, "x": [x] * len(keys)})


def test_a_failed_step_is_no_occurrence(place):
    step = weighted(place, min_count=2)
    with pytest.raises(fluid.Error, match="not finite"):
        step([7], np.nan)
    step([7])
    assert (list(table()), table().stats()["refused"]) == ([], 1)


def test_a_failed_step_keeps_no_key_alive(place):
    step = weighted(place, max_keys=2)
    step([1, 2])
    with pytest.raises(fluid.Error, match="not finite"):
        step([1, 4], np.nan)
    step([3])
    assert (sorted(table()), table().stats()["inserted"]) == ([2, 3], 3)
