"""Whatever goes wrong on one rank, all raise, nothing changes, and the job can go on."""

import copy
import pickle

import pytest
import torch
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel

import sparsefluid as fluid
import sparsefluid.torch as sft

from .model import LAST, RANK, SIZE, Trainee, assert_same, compare

pytestmark = pytest.mark.skipif(SIZE == 1, reason="there is no other rank")


@pytest.mark.parametrize("calls", ["together", "in turn"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: {"past": f["past"].float()}, "keys must be int64"),
        (lambda f: {"bag": (f["bag"][0], f["bag"][1] + 1)}, "offsets must start at 0"),
        (lambda f: {"user": f["user"][1:]}, "Sizes of tensors must match"),
    ],
    ids=["keys", "offsets", "the dense part"],
)
def test_bad_input_is_reported_with_its_rank_and_updates_nothing(device, calls, spoil, message):
    job, alone = (Trainee(device, sharded, calls=calls).train([0]) for sharded in (True, False))
    before, (features, _) = job.state(), job.batch(0)
    with pytest.raises(fluid.Error, match=f"^rank {LAST}: .*{message}"):
        job.model(features | spoil(features) if RANK == LAST else features)
    assert_same(job.state(), before, tolerance=0)
    assert_same(job.train(range(1, 3)).state(), alone.train(range(1, 3)).state())


def test_a_gradient_that_is_not_finite_on_one_owner_stops_all(device):
    job = Trainee(device, True).train([0])
    before = job.state()
    job.loss(0).backward()
    if RANK == LAST:
        job.plain.features["bag"].weight.grad[0, 1] = torch.nan
    with pytest.raises(fluid.Error, match=f"^rank {LAST}: the gradient of .* is not finite"):
        job.optimizer.step()
    assert_same(job.state(), before, tolerance=0)
    assert job.train([1]).state()["bag steps"] == 2


@pytest.mark.parametrize(
    "bounds", [{"min_count": 2, "max_waiting": 8192}, {"max_keys": 9}], ids=str
)
def test_a_failed_steps_lookups_are_taken_back_on_every_owner(device, bounds):
    job, alone = (Trainee(device, sharded, **bounds) for sharded in (True, False))
    for step in range(3):
        job.optimizer.zero_grad()
        (job.loss(12 + 3 * step) * (torch.nan if RANK == LAST else 1)).backward()
        with pytest.raises(fluid.Error, match="is not finite"):
            job.optimizer.step()
        job.train([step])
    assert_same(job.state(), alone.train(range(3)).state())


@pytest.mark.parametrize("then", ["lookup", "save"])
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda table: RANK or table.assign(range(50), torch.ones(50, 1)), "every rank must call"),
        (lambda table: RANK or table.erase(range(50)), "every rank must call"),
        (lambda table: table.assign(range(RANK, 50 * SIZE, SIZE), torch.ones(50, 1)), "not own"),
    ],
    ids=["assign on one", "erase on one", "a slice on each"],
)
def test_an_edit_that_misses_other_owners_is_refused(device, folder, edit, message, then):
    model = sft.DistributedModelParallel(module := sft.Embedding(1, device=device))
    keys = torch.arange(50, device=device)
    edit(module.table)
    with pytest.raises(fluid.Error, match=message):
        model(keys) if then == "lookup" else sft.save_checkpoint(folder, model)

    module.table.assign(range(50), torch.full((50, 1), 2.0))
    assert model(keys).unique().tolist() == [2]
    own = list(module.table)
    module.table.assign(own, module.table.lookup(own) * 3)
    assert model(keys).unique().tolist() == [6]


def test_such_an_edit_is_refused_after_a_conversion_too(device):
    model = sft.DistributedModelParallel(module := sft.Embedding(1, device=device))
    module.table.assign(range(RANK, 50 * SIZE, SIZE), torch.ones(50, 1))
    with pytest.raises(fluid.Error, match="not own"):
        model.double()(torch.arange(50, device=device))


def test_different_calls_are_refused(device):
    job = Trainee(device, True)
    with pytest.raises(fluid.Error, match=r"0 has: a forward pass in eval.*\n.* in training"):
        job.model.train(RANK > 0)(job.batch(0)[0])


@pytest.mark.parametrize(("has_buffers", "steps"), [(True, 3), (False, 1)])
def test_a_save_on_one_rank_is_refused_though_ddp_is_about_to_talk(
    device, tmp_path, has_buffers, steps
):
    layers = sft.Embedding(2), torch.nn.BatchNorm1d(2, track_running_stats=has_buffers)
    model, keys = (
        sft.DistributedModelParallel(torch.nn.Sequential(*layers).to(device)),
        torch.arange(4, device=device),
    )
    for _ in range(steps):
        model(keys).sum().backward()
    with pytest.raises(fluid.Error, match=r"0 has: save_checkpoint.*\n.*start of a forward pass"):
        model(keys) if RANK else sft.save_checkpoint(tmp_path, model)


@pytest.mark.parametrize(
    ("differ", "message"),
    [
        (lambda module, optimizer: optimizer.param_groups[0].update(lr=2), "at the rate 2 "),
        (lambda module, optimizer: torch.nn.init.normal_(module.weight), "new rows are normal"),
    ],
    ids=["rate", "initializer"],
)
def test_ranks_cannot_treat_their_rows_differently(device, differ, message):
    model = sft.DistributedModelParallel(module := sft.Embedding(2, device=device))
    optimizer = sft.SGD(model.parameters(), lr=1)
    if RANK == 0:
        differ(module, optimizer)
    model(torch.arange(9, device=device)).sum().backward()
    with pytest.raises(fluid.Error, match=f"rank 0 has: .*{message}"):
        optimizer.step()


def test_training_the_inner_model_is_refused(device):
    job, alone = (Trainee(device, sharded).train([0]) for sharded in (True, False))
    features = job.batch(0)[0]
    with pytest.raises(RuntimeError, match="dense gradients would not be averaged"):
        job.plain(features)
    for past_the_hook in (job.plain.forward, lambda features: job.plain.eval()(features)):
        loss = past_the_hook(features).sum()
        with pytest.raises(RuntimeError, match="dense gradients would not be averaged"):
            loss.backward()
    job.plain.train()
    assert_same(job.train([1]).state(), alone.train([1]).state())


def test_the_tables_alone_may_be_trained_outside_the_wrapper(device):
    def train(trainee):
        trainee.train([0]).optimizer.zero_grad()
        trainee.plain.features["user"](torch.arange(9, device=device)).sum().backward()
        trainee.optimizer.step()

    compare(device, train)


@pytest.mark.parametrize("option", [{"embedding_dim": 3}, {"max_keys": 5}], ids=str)
def test_different_tables_are_refused_and_stay_whole(device, option):
    module = sft.Embedding(**{"embedding_dim": 2} | (option if RANK else {}), device=device)
    module(torch.arange(4, device=device))
    with pytest.raises(fluid.Error, match=r"rank 0 has: a table .* width=2"):
        sft.DistributedModelParallel(module)
    assert len(module.state_dict()["keys"]) == 4


@pytest.mark.parametrize(
    ("use", "advice"),
    [
        (lambda model: model.state_dict(), "save_checkpoint on every rank"),
        (lambda model: copy.deepcopy(model.module), "save_checkpoint on every rank"),
        (lambda model: pickle.dumps(model.module), "save_checkpoint on every rank"),
        (lambda model: Join([model]), "empty batches"),
        (DistributedDataParallel, "DistributedModelParallel alone"),
    ],
)
def test_what_would_lose_rows_or_hang_is_refused(use, advice):
    with pytest.raises(RuntimeError, match=advice):
        use(Trainee("cpu", True).model)
