"""A job's steps against those of one process, which each rank also makes for itself."""

import contextlib
from functools import partial

import pytest
import torch
import torch.distributed as dist
from torch import nn

import sparsefluid.torch as sft

from .model import LAST, RANK, SIZE, Trainee, all_gather, assert_same, compare

OPTIMIZERS = {
    "sgd": partial(sft.SGD, lr=0.5),
    "adagrad": partial(sft.Adagrad, lr=0.1, lr_decay=0.1),
    "rowwise adagrad": partial(sft.RowwiseAdagrad, lr=0.1),
    "adam": partial(sft.SparseAdam, lr=0.05),
    "ftrl": partial(sft.Ftrl, lr=0.1, l1=0.001, l2=0.01),
    "decay": partial(sft.Adagrad, lr=0.1, weight_decay=0.1),
    "decoupled": partial(sft.SparseAdam, lr=0.1, weight_decay=0.1, decoupled_weight_decay=True),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimizer_learns_what_one_process_does(device, name):
    job, alone = compare(device, tables=OPTIMIZERS[name])
    assert SIZE == 1 or len(job.plain.features["user"].table) < len(
        alone.plain.features["user"].table
    )


@pytest.mark.parametrize(
    "options",
    [
        {"calls": "in turn"},
        {"calls": "reentrant"},
        {"calls": "checkpointed", "min_count": 2, "max_waiting": 8192},
        {"dtype": torch.float32, "tolerance": 1e-4},
        {"dtype": torch.bfloat16, "tolerance": 3e-2},
        {"ddp": {"find_unused_parameters": True, "gradient_as_bucket_view": True}},
        {"ddp": {"static_graph": True}},
        {"min_count": 3, "max_waiting": 8192},
        {"ttl_steps": 1},
        {"max_keys": 7},
        {"max_keys": 12, "eviction": "lfu"},
        {"min_count": 2, "max_waiting": 8192, "max_keys": 9, "ttl_steps": 3},
    ],
    ids=str,
)
def test_calls_types_options_and_bounds_change_nothing(device, options):
    _, alone = compare(device, **options)
    stats = alone.plain.features["bag"].table.stats()
    assert (stats["refused"] > 0) == ("min_count" in options)
    assert (stats["evicted"] > 0) == bool(options.keys() & {"ttl_steps", "max_keys"})


def test_shards_that_spill_train_to_the_bit(device):
    states = []
    for limit in (None, "4kB"):
        job = Trainee(device, True, memory_limit=limit)
        table = job.train(range(3)).plain.features["user"].table
        table.assign(range(100, 200), torch.ones(100, 3, dtype=torch.float64))
        table.erase(range(100, 200))
        states.append(job.train(range(3, 6)).state())
    assert_same(*states, tolerance=0)
    assert table.cache_stats()["misses"] > 0


@pytest.mark.parametrize("passes", [3, 20])
def test_accumulation(device, passes):
    def train(trainee):
        for step in range(2):
            trainee.model.zero_grad(set_to_none=False)
            for i in range(passes):
                holds_back = trainee.is_sharded and i % 3 == 0
                with trainee.model.no_sync() if holds_back else contextlib.nullcontext():
                    trainee.loss(step * passes + i).backward()
            trainee.optimizer.step()

    compare(device, train, tables=OPTIMIZERS["adam"])


@pytest.mark.parametrize("foreach", [None, False])
@pytest.mark.parametrize("order", [2, 1, float("inf")])
def test_clipping_covers_all_ranks(device, order, foreach):
    norms = []

    def train(trainee):
        for step in range(4):
            trainee.optimizer.zero_grad()
            trainee.loss(step).backward()
            parameters = list(trainee.model.parameters())
            norms.append(nn.utils.clip_grad_norm_(parameters, 0.05, order, foreach=foreach))
            nn.utils.clip_grad_value_(parameters, 0.01, foreach=foreach)
            trainee.optimizer.step()

    compare(device, train, tables=OPTIMIZERS["sgd"])
    assert_same(norms[:4], norms[4:])
    assert min(norms) > 0.05


def test_a_scaler_skips_on_all_ranks_when_one_owner_has_an_infinity(device):
    scales = []

    def train(trainee):
        scaler = torch.amp.GradScaler(device, init_scale=8)
        for step in range(4):
            trainee.optimizer.zero_grad()
            scaler.scale(trainee.loss(step)).backward()
            if step == 1 and (RANK == LAST or not trainee.is_sharded):
                trainee.plain.features["user"].weight.grad[0, 1] = torch.inf
            scaler.step(trainee.optimizer)
            scaler.update()
        scales.append(scaler.get_scale())

    job, _ = compare(device, train, tolerance=1e-6)
    assert (scales, job.state()["user steps"]) == ([4, 4], 3)


def test_evaluation_adds_no_key(device):
    job, alone = compare(device, lambda trainee: trainee.train(range(2)))
    before, scores = job.state(), []
    for trainee in (job, alone):
        with torch.no_grad():
            scores.append(trainee.model.eval()(trainee.batch(20)[0]).cpu())
    assert_same(torch.cat(all_gather(scores[0])), scores[1])
    assert_same(job.state(), before, tolerance=0)


def test_a_key_that_read_as_zeros_in_evaluation_takes_no_gradient(device):
    def train(trainee):
        trainee.train(range(1)).optimizer.zero_grad()
        trainee.model.eval()
        trainee.loss(1).backward()
        trainee.model.train()
        with torch.no_grad():
            trainee.loss(1)
        trainee.optimizer.step()

    compare(device, train)


def test_a_result_that_the_loss_does_not_use_moves_no_row(device):
    class Half(nn.Module):
        def __init__(self):
            super().__init__()
            shared = sft.Embedding(1, init_range=0, device=device)
            self.features = sft.EmbeddingCollection({"used": shared, "unused": shared})

        def forward(self, keys):
            return self.features({"used": keys, "unused": keys + 100})["used"]

    model = sft.DistributedModelParallel(Half())
    model(torch.arange(10, device=device)).sum().backward()
    keys, rows = model.module.features["used"].sparse_grad()
    assert sorted(torch.cat(all_gather(keys.cpu())).tolist()) == list(range(10))
    assert_same(rows, torch.ones_like(rows), 1e-6)


def test_ranks_may_evaluate_different_numbers_of_batches(device):
    job, alone = compare(device, lambda trainee: trainee.train(range(2)))
    with job.model.eval().serving():
        for step in range(3 * RANK):
            features = alone.batch(step)[0]
            assert_same(job.model(features), alone.model.eval()(features))
    job.model.train()
    job.train(range(1))


def test_a_module_may_be_called_outside_the_model_by_all_ranks(device):
    job, alone = compare(device, lambda trainee: trainee.train(range(2)))
    keys = torch.arange(RANK * 9, device=device)
    assert_same(*(trainee.plain.features["user"](keys) for trainee in (job, alone)))


def test_reading_a_gradient_is_no_collective(device):
    job = Trainee(device, True)
    job.loss(0).backward()
    before, user = job.model.traffic(), job.plain.features["user"]
    if RANK == LAST:
        keys, rows = user.sparse_grad()
        assert user.table.contains(keys.cpu()).all()
        assert_same(torch.linalg.vector_norm(user.weight.grad), rows.norm())
        assert "[" in repr(user.weight.grad)
        refusal = pytest.raises(RuntimeError, match="covers only this rank's rows")
        with refusal if SIZE > 1 else contextlib.nullcontext():
            user.weight.grad.detach().mul_(1)
    assert job.model.traffic() == before
    job.optimizer.step()


def test_routing_ahead_changes_nothing(device):
    def train(trainee):
        for step in range(5):
            trainee.plain.features.prefetch(trainee.batch(step + 1)[0])
            trainee.plain.features.prefetch({"user": torch.ones(1)})
            trainee.train([step])

    job, _ = compare(device, train)
    assert len(job.model._shards._router._ahead[job.plain.features]) == 1


@pytest.mark.parametrize("filled_by", ["all", "rank 0", "the last", "each its own", "each another"])
def test_a_pretrained_table_is_divided(device, filled_by):
    keys = torch.arange(90)
    own = {
        "rank 0": keys[: 90 * (RANK == 0)],
        "the last": keys[: 90 * (RANK == LAST)],
        "each its own": keys[RANK::SIZE],
    }.get(filled_by, keys)
    rows = own[:, None].float() + (RANK if filled_by == "each another" else 0)
    module = sft.Embedding.from_pretrained(rows.to(device), keys=own, dtype=torch.float16)
    model = sft.DistributedModelParallel(module)
    assert_same(model(keys.to(device))[:, 0].cpu(), keys.half())
    assert sum(all_gather(len(module.table))) == 90


def test_a_model_trained_alone_goes_on_in_a_job(device):
    job, alone = (Trainee(device, False, OPTIMIZERS["adam"]).train(range(3)) for _ in range(2))
    job.optimizer.zero_grad()
    job.model, job.is_sharded = sft.DistributedModelParallel(job.plain), True
    assert_same(job.train(range(3, 6)).state(), alone.train(range(3, 6)).state())
    job.model = sft.DistributedModelParallel(job.plain)
    assert_same(job.train(range(6, 8)).state(), alone.train(range(6, 8)).state())


def test_a_group_of_some_ranks_shards_among_those(device):
    groups = [dist.new_group(ranks) for ranks in (range(LAST), [LAST]) if ranks]
    group = groups[-1 if RANK == LAST else 0]
    module = sft.Embedding(1, init_range=0, device=device)
    model = sft.DistributedModelParallel(module, group)
    model(torch.arange(50, device=device)).sum().backward()
    sft.SGD(model.parameters(), lr=1).step()
    assert sum(all_gather(len(module.table))) == 50 * len(groups)
    assert_same(model(torch.arange(50, device=device)).cpu(), -torch.ones(50, 1), 1e-6)


def test_ranks_outside_a_group_need_make_no_call(device):
    group = dist.new_group([LAST])
    if RANK == LAST:
        sft.DistributedModelParallel(sft.Embedding(1, device=device), group)
    compare(device, lambda trainee: trainee.train([0]))
    dist.all_reduce(count := torch.ones(1, device=device), group=dist.new_group(range(SIZE)))
    assert count.item() == SIZE


@pytest.mark.parametrize("later_passes", [0, 6])
def test_a_gradient_finds_its_rows_after_they_move_or_the_owners_forget(device, later_passes):
    module = sft.Embedding(2, device=device)
    torch.nn.init.zeros_(module.weight)
    model, keys = sft.DistributedModelParallel(module), torch.arange(60, device=device)
    optimizer = sft.SGD(model.parameters(), lr=SIZE)
    model(keys)
    loss = (model(keys[30:]) * keys[30:, None]).sum() / SIZE
    module.table.erase(range(30))
    for _ in range(later_passes):
        model(keys[:0])
    loss.backward()
    optimizer.step()
    torch.testing.assert_close(
        model(keys[30:]).detach(), -keys[30:, None].expand(30, 2).to(loss.dtype)
    )


@pytest.mark.parametrize(("features", "tables"), [(1, 1), (30, 1), (30, 30)])
@pytest.mark.parametrize("clips", [False, True])
def test_traffic_follows_the_formulas_in_the_manual(device, features, tables, clips):
    torch.manual_seed(RANK)
    modules = [sft.EmbeddingBag(8, device=device) for _ in range(tables)]
    model = sft.DistributedModelParallel(
        sft.EmbeddingCollection({str(i): modules[i % tables] for i in range(features)})
    )
    optimizer = sft.Adagrad(model.parameters())
    keys = {str(i): torch.randint(300, (50, 2), device=device) for i in range(features)}
    before = model.traffic()
    sum(model(keys).values()).sum().backward()
    if clips:
        nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
    used = {name: count - before[name] for name, count in model.traffic().items()}

    foreign = 0
    for t, module in enumerate(modules):
        distinct = torch.cat([keys[str(i)] for i in range(t, features, tables)]).unique()
        foreign += (~module.table.contains(distinct.cpu())).sum()
    sent, foreign = map(sum, zip(*all_gather((used["bytes_sent"], foreign)), strict=True))
    fixed = 264 + 88 * tables + 64 * clips
    assert sent == foreign * (8 + 8 * 8) + SIZE * (SIZE - 1) * fixed
    joins_norms = clips and SIZE > 1
    assert used["bytes_reduced"] == (8 * tables if joins_norms and tables > 4 else 0)
    assert used["collectives"] == 7 + joins_norms * (1 + (tables > 4))
