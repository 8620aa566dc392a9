"""Modules whose tables spill, beside modules whose tables do not."""

import copy

import pytest

torch = pytest.importorskip("torch")
from torch.testing import assert_close  # noqa: E402

import sparsefluid as fluid  # noqa: E402
import sparsefluid.torch as sft  # noqa: E402

LIMIT = "8kB"
OPTIMIZERS = [sft.SGD, sft.Adagrad, sft.RowwiseAdagrad, sft.SparseAdam]


def made(device="cpu", **options):
    torch.manual_seed(0)
    return sft.EmbeddingBag(4, device=device, **options)


def keys_for(step, device="cpu"):
    return torch.randint(300, (6, 4), generator=torch.Generator().manual_seed(step)).to(device)


def train(module, steps, optimizer=None):
    """Each step adds up two batches, and announces the next."""
    optimizer, device = optimizer or sft.Adagrad(module.parameters(), 0.1), module.weight.device
    for step in steps:
        optimizer.zero_grad()
        for batch in (2 * step, 2 * step + 1):
            module.prefetch(keys_for(batch + 1, device))
            module(keys_for(batch, device)).sin().sum().backward()
        optimizer.step()
    return module


def contents(module):
    keys = sorted(module.table)
    return keys, module.table.lookup(keys).tobytes()


@pytest.mark.parametrize(
    "options", [{"mode": "max"}, {"max_keys": 150, "eviction": "lfu"}], ids=str
)
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_limit_changes_no_bit(device, tmp_path, kind, options):
    tiered = made(device, memory_limit=LIMIT, spill_dir=tmp_path, **options)
    resident = made(device, **options)
    for module in (tiered, resident):
        train(module, range(20), kind(module.parameters(), lr=0.1, weight_decay=0.01))
    assert contents(tiered) == contents(resident)
    assert tiered.table.cache_stats()["misses"] > 100
    every_key = torch.arange(300, device=device).view(-1, 3)
    assert tiered.eval()(every_key).equal(resident.eval()(every_key))


@pytest.mark.parametrize(
    "change",
    [
        lambda module: module.to(torch.float64),
        lambda module: module.to(torch.bfloat16),
        lambda module: module.cpu(),
        lambda module: module.reset_optimizer_state() or module,
        copy.deepcopy,
    ],
    ids=["float64", "bfloat16", "cpu", "reset", "copy"],
)
def test_a_changed_module_keeps_its_limit_and_trains_on(device, change):
    tiered, resident = (
        change(train(made(device, memory_limit=limit), range(10))) for limit in (LIMIT, None)
    )
    assert tiered.table.cache_stats()["spilled"] > 150
    assert contents(train(tiered, range(10, 15))) == contents(train(resident, range(10, 15)))


@pytest.mark.parametrize("limits", [(LIMIT, None), (None, LIMIT)])
def test_checkpoints_pass_between_the_two_kinds(device, tmp_path, limits):
    first, second = (made(device, memory_limit=limit) for limit in limits)
    for steps in (range(10), range(10, 12)):
        sft.save_checkpoint(tmp_path, train(first, steps), incremental=True)
    sft.load_checkpoint(tmp_path, second)
    assert (second.table.cache_stats()["spilled"] > 0) == (limits[1] is not None)
    assert contents(train(first, range(12, 15))) == contents(train(second, range(12, 15)))


def test_a_state_dict_is_whole_and_says_what_to_use_instead():
    tiered, loaded = train(made(memory_limit=LIMIT), range(10)), made(memory_limit=LIMIT)
    with pytest.warns(UserWarning, match="Use sparsefluid.torch.save_checkpoint"):
        state = tiered.state_dict()
    assert_close(state, train(made(), range(10)).state_dict(), rtol=0, atol=0)
    loaded.load_state_dict(state)
    assert loaded.table.cache_stats()["spilled"] > 150
    assert contents(loaded) == contents(tiered)


def test_a_limit_that_sharing_would_drop_is_refused():
    module = made(memory_limit=LIMIT)
    assert "memory_limit=8000" in repr(module)
    with pytest.raises(ValueError, match="keeps its own memory_limit"):
        module.weight = made().weight


def test_pretrained_rows_spill():
    rows = torch.randn(1000, 4)
    module = sft.Embedding.from_pretrained(rows, memory_limit=LIMIT)
    assert module.table.cache_stats()["spilled"] > 900
    assert module(torch.arange(1000)).equal(rows)


def test_gradients_beyond_the_limit_update_no_table():
    fitting, tiered = made(), made(memory_limit=LIMIT)
    optimizer = sft.Adagrad([fitting.weight, tiered.weight], 0.1)
    for step in range(10):
        (fitting(keys_for(step)) + tiered(keys_for(step))).sum().backward()
    before = contents(fitting), contents(tiered)
    with pytest.raises(fluid.Error, match=r"accumulates, .* a higher limit$"):
        optimizer.step()
    assert (contents(fitting), contents(tiered)) == before
