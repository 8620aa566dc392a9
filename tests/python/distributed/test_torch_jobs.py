"""Whole jobs of PyTorch models, under torchrun."""

import re
import subprocess
import sys

import numpy as np
import pytest

import sparsefluid as fluid

from .conftest import passed_on_each_rank
from .test_jobs import HERE

EXAMPLE = HERE.parents[2] / "examples/torch_ranking.py"
SMALL = "--batch-size=120", "--checkpoints"


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_the_tests_that_run_on_every_rank(torchrun, ranks):
    """A host with one GPU tests NCCL with one rank, so those tests must hold for one too."""
    assert passed_on_each_rank(torchrun, ranks, "in_torch_job", "cpu") > 50


@pytest.mark.cuda
@pytest.mark.parametrize("ranks", [1, 2])
def test_those_tests_on_gpus(torchrun, ranks):
    """They use NCCL if each rank has a GPU of its own."""
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    assert passed_on_each_rank(torchrun, ranks, "in_torch_job", "cuda") > 40


@pytest.mark.cuda
def test_nccl_carries_each_kind_of_call(torchrun):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    assert passed_on_each_rank(torchrun, 1, "in_torch_job/test_transport.py", "cuda") == 1


def losses_in(output):
    return np.float64(re.findall(r"step (\d+)  loss (\S+)", output))


def test_the_example_saved_on_three_ranks_resumes_on_two_and_on_one(torchrun, tmp_path):
    def alone(*options):
        command = [sys.executable, EXAMPLE, "--steps=60", *options]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    resumed = [
        torchrun(3, EXAMPLE, "--steps=20", *SMALL, "run").stdout,
        torchrun(2, EXAMPLE, "--steps=40", *SMALL, "run").stdout,
        alone(*SMALL, "run"),
    ]
    expected = losses_in(alone(SMALL[0]))
    np.testing.assert_allclose(losses_in("".join(resumed)), expected, rtol=0, atol=5e-3)
    assert expected[-1, 1] < 0.5


VICTIM = """
import os, resource, runpy, signal, sys
import sparsefluid.torch as sft

def save_and_be_doomed(*arguments, save=sft.save_checkpoint, **options):
    save(*arguments, **options)
    if os.environ["RANK"] == "1":  # The system will end it halfway through its next file.
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

sft.save_checkpoint = save_and_be_doomed
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def test_a_killed_rank_ends_the_job_with_the_last_checkpoint_whole(torchrun, tmp_path):
    ended = torchrun(2, "-c", VICTIM, EXAMPLE, *SMALL, "run", status=1, timeout=60)
    found = fluid.io.inspect(tmp_path / "run")
    extras = [checkpoint["extra"] for checkpoint in found["checkpoints"]]
    assert ("SIGXFSZ" in ended.stderr, found["problems"], extras) == (True, [], [{"steps": 20}])
