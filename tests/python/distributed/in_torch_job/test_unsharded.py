"""A table that each rank has to itself is neither trained nor saved, unless that is asked for."""

import pytest
import torch
from torch.nn.parallel import DistributedDataParallel

import sparsefluid as fluid
import sparsefluid.torch as sft

from .model import RANK, SIZE, Trainee, assert_same

pytestmark = pytest.mark.skipif(SIZE == 1, reason="there is no other rank")
NOT_SHARDED = r"is not sharded.*DistributedModelParallel.*training_apart"


def test_its_step_is_refused_and_moves_nothing(device):
    alone = Trainee(device, False)
    alone.loss(0).backward()
    before = alone.state()
    with pytest.raises(RuntimeError, match=NOT_SHARDED):
        alone.optimizer.step()
    assert_same(alone.state(), before, tolerance=0)


@pytest.mark.parametrize("save", [sft.save_checkpoint, sft.save_compact_model])
def test_it_is_saved_only_when_asked(device, tmp_path, save):
    module = sft.Embedding(2, device=device)
    module(torch.tensor([RANK], device=device))
    with pytest.raises(RuntimeError, match=NOT_SHARDED):
        save(tmp_path / "own", module)
    assert not (tmp_path / "own").exists()
    with fluid.distributed.training_apart():
        assert save(tmp_path / "own", module) == 1


def test_one_rank_may_load_the_whole_model_and_export_it(device, folder, tmp_path):
    job, whole = Trainee(device, True).train([0]), Trainee(device, False)
    sft.save_checkpoint(folder, job.model)
    sft.load_checkpoint(folder, whole.model)
    assert sft.save_checkpoint(tmp_path, whole.model) == 1
    whole.loss(1)
    with pytest.raises(RuntimeError, match=NOT_SHARDED):
        sft.save_checkpoint(tmp_path, whole.model)


@pytest.mark.parametrize("rows", [torch.ones(0 if RANK else 3, 2), torch.ones(3, 2) * RANK])
def test_ddp_takes_a_frozen_table_only_if_every_rank_has_the_same(tmp_path, rows):
    def wrapped(rows):
        layers = sft.Embedding.from_pretrained(rows), torch.nn.Linear(2, 1)
        return DistributedDataParallel(torch.nn.Sequential(*layers))

    with pytest.raises(RuntimeError, match="frozen tables differ"):
        wrapped(rows)
    assert sft.save_checkpoint(tmp_path, wrapped(torch.ones(3, 2))) == 1
