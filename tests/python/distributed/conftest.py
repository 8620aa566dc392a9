import os
import shutil
import subprocess
import sys

import pytest

# Those tests run on every rank of a job that test_jobs.py starts.
collect_ignore = [] if "OMPI_COMM_WORLD_SIZE" in os.environ else ["in_job"]

ANYWHERE = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",  # Probing for other networks takes seconds.
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
}


@pytest.fixture
def mpirun(tmp_path):
    """Runs Python with those arguments, in a scratch folder."""
    if not shutil.which("mpirun"):
        pytest.skip("there is no mpirun")

    def run(ranks, *arguments, status=0, timeout=300):
        command = ["mpirun", "-n", ranks, sys.executable, *arguments]
        result = subprocess.run(
            list(map(str, command)),
            env=os.environ | ANYWHERE,
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert result.returncode == status, result.stdout[-5000:] + result.stderr[-5000:]
        return result

    return run
