import functools
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

# Those tests run on every rank of a job that another test starts.
IS_A_RANK = "OMPI_COMM_WORLD_SIZE" in os.environ or "TORCHELASTIC_RUN_ID" in os.environ
collect_ignore = [] if IS_A_RANK else ["in_job", "in_torch_job"]

ANYWHERE = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",  # The same, for Open MPI 5.
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",  # Probing for other networks takes seconds.
    "OMPI_MCA_btl": "self,vader",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
}


def _launch(command, folder, status, timeout):
    result = subprocess.run(
        list(map(str, command)),
        env=os.environ | ANYWHERE,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert result.returncode == status, result.stdout[-5000:] + result.stderr[-5000:]
    return result


@functools.cache
def _mpirun_version():
    return subprocess.check_output(["mpirun", "--version"], text=True).splitlines()[0]


@pytest.fixture
def mpirun(tmp_path):
    """Runs Python with those arguments, in a scratch folder."""
    if not shutil.which("mpirun"):
        pytest.skip("there is no mpirun")
    print(_mpirun_version())  # It is shown with a failure.

    def run(ranks, *arguments, status=0, timeout=300):
        return _launch(
            ["mpirun", "-n", ranks, sys.executable, *arguments], tmp_path, status, timeout
        )

    return run


@pytest.fixture
def torchrun(tmp_path):
    """The same, under PyTorch's launcher."""
    if not importlib.util.find_spec("torch"):
        pytest.skip("there is no PyTorch")

    def run(ranks, *arguments, status=0, timeout=300):
        launcher = sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"
        on_loopback = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
        command = *launcher, *on_loopback, "--no-python", sys.executable, *arguments
        return _launch(command, tmp_path, status, timeout)

    return run


def passed_on_each_rank(launch, ranks, folder, device):
    """Runs a folder's tests, or a file's, in a job. Returns the fewest that passed on a rank."""
    options = ["-m", "cuda", "--require-gpu"] if device == "cuda" else ["-m", "not (cuda or large)"]
    if ranks > 1:
        options.append("-x")  # After a failure, the ranks are no longer in step.
    quietly = "-q", "--tb=short", "--color=no", "-pno:cacheprovider", "-pno:hypothesispytest"
    output = launch(
        ranks, "-m", "pytest", Path(__file__).parent / folder, *quietly, *options
    ).stdout
    counts = re.findall(r"(\d+) passed", output)
    assert len(counts) == ranks
    return min(map(int, counts))
