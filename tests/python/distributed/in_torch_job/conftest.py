import contextlib
import os
import tempfile
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from sparsefluid import distributed


@pytest.fixture(scope="session", autouse=True)
def _process_group(request):
    """NCCL needs a GPU for each rank. With fewer, their tensors travel through the host."""
    backend = "gloo"
    if request.config.getoption("--require-gpu"):
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        if torch.cuda.device_count() >= int(os.environ["WORLD_SIZE"]):
            backend = "cpu:gloo,cuda:nccl"
    dist.init_process_group(backend)
    yield
    dist.destroy_process_group()


@pytest.fixture(autouse=True)
def _beside_the_job(request):
    """Most tests also train a model on each rank alone, to compare the job's with."""
    is_of_guards = request.path.name == "test_unsharded.py"
    with contextlib.nullcontext() if is_of_guards else distributed.training_apart():
        yield


@pytest.fixture
def folder():
    """The same one on every rank."""
    made = [tempfile.mkdtemp(dir=".") if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(made, device=torch.device("cpu"))
    return Path(made[0])
