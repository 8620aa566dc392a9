import numpy as np
import pytest

import sparsefluid as fluid
from tables import Clicks, Counting, table


class Reference:
    """The rule in docs/tables.md. The dict's order is that of last use."""

    def __init__(self, max_keys):
        self.max_keys, self.counts, self.in_this_generation = max_keys, {}, set()
        self.generation = self.uses = 0

    def step(self, keys):
        for key in keys:
            self.counts[key] = self.counts.pop(key, 0) + 1
        self.in_this_generation.update(keys)
        self.uses += len(keys)
        if self.uses > self.max_keys // 4:
            self.generation, self.uses, self.in_this_generation = self.generation + 1, 0, set()
            if self.generation % 256 == 0:
                self.counts = {key: count // 2 for key, count in self.counts.items()}
        order = sorted(
            self.counts,
            key=lambda key: np.inf if key in self.in_this_generation else self.counts[key],
        )
        for key in order[: -self.max_keys]:
            del self.counts[key]


def counts():
    found = table().to_arrow(counts=True).to_pydict()
    return dict(zip(found["key"], found["count"], strict=True))


@pytest.mark.parametrize(("max_keys", "steps"), [(1, 30), (40, 600), (1500, 60)])
def test_it_agrees_with_a_plain_model(place, max_keys, steps):
    model, expected = Counting(place, max_keys=max_keys, eviction="lfu"), Reference(max_keys)
    random = np.random.default_rng(3)
    for step in range(steps):
        ranks = random.zipf(1.1, random.choice([0, 3, max_keys // 3, 2 * max_keys])) % 6000
        keys = ((ranks + step // 100 * 7) * 0x2545F4914F6CDD1D).tolist()
        model.step(keys)
        expected.step(keys)
        assert counts() == expected.counts
    assert table().stats()["evicted"] > 5 * max_keys
    assert steps < 600 or expected.generation > 256


def test_a_scan_of_new_keys_spares_the_frequent_ones_until_they_have_aged(place):
    model = Counting(place, max_keys=20, eviction="lfu")
    model.step([*range(10)] * 3)
    for step in range(1, 300):
        model.step(range(step * 20, step * 20 + 20))
        assert table().contains(range(10)).tolist() == [step < 256] * 10


def test_a_run_resumes_to_the_bit_across_a_halving(place, tmp_path):
    straight, resumed = (Clicks(place, "sgd", max_keys=60, eviction="lfu") for _ in range(2))
    losses = []
    for steps in (range(250), range(250, 253), range(253, 258), range(258, 262)):
        losses += resumed.train(steps)
        resumed.save(tmp_path, incremental=True)
        resumed = Clicks(place, "sgd", start=False, max_keys=60, eviction="lfu")
        resumed.load(tmp_path)
    assert (losses, resumed.state()) == (straight.train(range(262)), straight.state())


def test_counts_and_last_uses_need_no_bound(place):
    model = Counting(place, eviction="lfu")
    for keys in ([5, 6, 5], [7], [6]):
        model.step(keys)
    model.step([5, 7], model.test)
    found = table().to_arrow(counts=True, last_uses=True).drop_columns("row")
    assert found.to_pydict() == {"key": [5, 6, 7], "count": [2, 2, 1], "last_use": [0, 2, 1]}


@pytest.mark.parametrize(("column", "policy"), [("counts", {"max_keys": 9}), ("last_uses", {})])
def test_a_table_says_what_it_does_not_keep(column, policy):
    Counting(fluid.CPUPlace(), **policy)
    with pytest.raises(fluid.Error, match=f"keeps no {column.replace('_', ' ')}"):
        table().to_arrow(**{column: True})
