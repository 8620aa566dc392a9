"""A module's table ends as it would have if the steps that failed had never run."""

import random

import pytest

torch = pytest.importorskip("torch")

import sparsefluid as fluid  # noqa: E402
import sparsefluid.torch as sft  # noqa: E402

BOUNDS = [
    {},
    {"min_count": 3},
    {"ttl_steps": 2},
    {"max_keys": 12},
    {"max_keys": 12, "eviction": "lfu"},
    {"min_count": 2, "max_keys": 12, "ttl_steps": 4, "eviction": "lfu", "dtype": torch.float16},
    {"memory_limit": "6kB", "min_count": 2},
]


class Trainee:
    """It has two tables, each with an optimizer of its own."""

    def __init__(self, device, zeroing="first", **bounds):
        torch.manual_seed(0)
        self.device, self.zeroing = device, zeroing
        self.model = torch.nn.ModuleList(sft.Embedding(2, device=device, **bounds) for _ in "ab")
        self.optimizer = sft.Combined(*(sft.Adagrad(m.parameters(), 0.1) for m in self.model))

    def backward(self, keys, factor=1.0):
        if self.zeroing == "first":
            self.optimizer.zero_grad()
        keys = torch.tensor(keys, device=self.device)
        loss = sum(module(keys).square().sum() for module in self.model) * factor
        if self.zeroing != "first":
            self.model.zero_grad(set_to_none=self.zeroing == "after the lookup")
        loss.backward()

    def step(self, keys, factor=1.0):
        self.backward(keys, factor)
        self.optimizer.step()

    def fail(self, keys):
        with pytest.raises(fluid.Error, match="not finite"):
            self.step(keys, torch.nan)

    def contents(self):
        return [
            (keys := sorted(m.table), m.table.lookup(keys).tolist(), m.table.stats() | {"bytes": 0})
            for m in self.model
        ]


@pytest.mark.parametrize("zeroing", ["first", "after the lookup", "in place"])
@pytest.mark.parametrize("bounds", BOUNDS, ids=str)
def test_failed_steps_among_good_ones_change_nothing(device, bounds, zeroing):
    rng = random.Random(f"{bounds} {zeroing}")
    disturbed, undisturbed = (Trainee(device, zeroing, **bounds) for _ in range(2))
    for step in range(12):
        for _ in range(rng.randrange(3)):
            # One key comes three times, since only an admitted key has a gradient to spoil.
            disturbed.fail(rng.choices(range(60), k=7) + [rng.randrange(60)] * 3)
        keys = rng.choices(range(2 * step, 2 * step + 12), k=10)
        disturbed.step(keys)
        undisturbed.step(keys)
    assert disturbed.contents() == undisturbed.contents()


def test_a_step_that_is_retried_keeps_its_lookups(device):
    retried, undisturbed = (Trainee(device, min_count=2) for _ in range(2))
    retried.backward([1, 1, 2])
    retried.optimizer.param_groups[0]["lr"] = torch.inf
    with pytest.raises(fluid.Error, match="not finite"):
        retried.optimizer.step()
    retried.optimizer.param_groups[0]["lr"] = 0.1
    retried.optimizer.step()
    undisturbed.step([1, 1, 2])
    for trainee in (retried, undisturbed):
        trainee.step([2])
    assert retried.contents() == undisturbed.contents()
    assert sorted(retried.model[0].table) == [1, 2]


@pytest.mark.parametrize("way", ["checkpoint", "state_dict"])
def test_what_is_saved_after_a_failed_step_lacks_its_keys(device, tmp_path, way):
    trainee, loaded = Trainee(device), Trainee(device)
    trainee.step([1])
    trainee.fail([2])
    if way == "checkpoint":
        sft.save_checkpoint(tmp_path, trainee.model)
        sft.load_checkpoint(tmp_path, loaded.model)
    else:
        loaded.model.load_state_dict(trainee.model.state_dict())
    assert [list(module.table) for module in loaded.model] == [[1], [1]]


def test_an_update_that_would_overflow_names_its_table(device):
    module = sft.Embedding(3, device=device)
    (module(torch.tensor([1], device=device)).sum() * 1e30).backward()
    optimizer = sft.Adagrad(module.parameters())
    with pytest.raises(fluid.Error, match=r"^the gradient of TableP.*3 wide\) would overflow"):
        optimizer.step()
    optimizer.zero_grad()
    assert len(module.table) == 0


@pytest.mark.parametrize("zeroing", ["first", "after the lookup", "in place"])
@pytest.mark.parametrize("bounds", BOUNDS, ids=str)
def test_steps_that_a_scaler_skips_change_nothing(device, bounds, zeroing):
    rng = random.Random(0)
    disturbed, undisturbed = (Trainee(device, zeroing, **bounds) for _ in range(2))
    scaler = torch.amp.GradScaler(torch.device(device).type)

    def scaled_step(keys, factor):
        disturbed.backward(keys, scaler.scale(torch.tensor(factor, device=device)))
        scaler.step(disturbed.optimizer)
        scaler.update()

    for _ in range(6):
        # The key 0 has a row under any bound, so each table has a gradient.
        scaled_step([0, 0, 0, *rng.choices(range(30), k=8)], torch.inf)
        scaled_step(keys := rng.choices(range(30), k=8), 1.0)
        undisturbed.step(keys)
    assert disturbed.contents() == undisturbed.contents()


@pytest.mark.parametrize("is_scaled", [False, True])
def test_zeroing_the_model_in_place_takes_a_failed_step_back(device, is_scaled):
    trainee = Trainee(device)
    trainee.step([1])
    if is_scaled:
        scaler = torch.amp.GradScaler(torch.device(device).type)
        trainee.backward([2], scaler.scale(torch.tensor(torch.inf, device=device)))
        scaler.step(trainee.optimizer)
    else:
        trainee.fail([2])
    trainee.model.zero_grad(set_to_none=False)
    assert [list(module.table) for module in trainee.model] == [[1], [1]]


def test_a_collection_that_fails_on_one_table_adds_no_key_to_another(device):
    good, bad = (sft.Embedding(2, init_range=bound, device=device) for bound in (1, 3e38))
    keys = torch.tensor([1, 2], device=device)
    with pytest.raises(fluid.Error, match="cannot draw from"):
        sft.EmbeddingCollection({"good": good, "bad": bad})({"good": keys, "bad": keys})
    assert len(good.table) == 0
