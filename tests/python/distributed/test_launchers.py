"""Under any launcher, processes join or say that they did not, and keep to their CPUs."""

import ast
import os
import subprocess
import sys

import pytest

from .conftest import ANYWHERE

CPUS = sorted(os.sched_getaffinity(0))
INIT = "import sparsefluid as fluid; fluid.distributed.init(); print(fluid.distributed.size())"
TORCHRUN = {"WORLD_SIZE": "2", "RANK": "1", "LOCAL_RANK": "1"}


def run(*command, status=0, **env):
    result = subprocess.run(
        list(map(str, command)),
        env=os.environ | ANYWHERE | env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == status, result.stderr
    return result


@pytest.mark.parametrize(
    "script",
    [INIT, "import sparsefluid as f; f.distributed.distributed_optimizer(f.optimizer.SGD(1))"],
    ids=["init", "optimizer"],
)
def test_a_world_size_with_no_address_is_refused_with_the_way_out(script):
    said = run(sys.executable, "-c", script, status=1, **TORCHRUN).stderr
    assert "start them with torchrun" in said
    assert "set WORLD_SIZE=1" in said


def test_the_trainer_refuses_it_too():
    result = run(sys.executable, "-m", "sparsefluid", "train", "data.csv", status=1, **TORCHRUN)
    assert "error: WORLD_SIZE says that 2 processes were started, but MASTER_ADDR" in result.stderr


def test_the_script_may_start_pytorchs_own_group_afterwards(torchrun):
    script = (
        f"{INIT}; import torch.distributed as d; d.init_process_group('gloo'); d.barrier()\n"
        "assert fluid.distributed.all_gather(d.get_rank()) == [0, 1]; d.destroy_process_group()"
    )
    assert torchrun(2, "-c", script).stdout.count("2") == 2


@pytest.mark.parametrize(
    "env",
    [
        {"WORLD_SIZE": "1"},
        {"WORLD_SIZE": "big", "PMI_SIZE": ""},
        {"SLURM_STEP_NUM_TASKS": "4", "OMPI_COMM_WORLD_SIZE": "1"},
    ],
)
def test_one_process_is_left_in_peace(env):
    result = run(sys.executable, "-c", INIT, **env)
    assert (result.stdout, result.stderr) == ("1\n", "")


@pytest.mark.parametrize("variable", ["PMI_SIZE", "MV2_COMM_WORLD_SIZE"])
def test_a_launcher_inside_slurm_is_believed(mpirun, variable):
    result = run(sys.executable, "-c", INIT, status=1, SLURM_STEP_NUM_TASKS="1", **{variable: "4"})
    assert "4 processes were started, but MPI sees 1" in result.stderr


PROGRAMS = """
import sparsefluid as fluid
from sparsefluid import distributed, layers
from sparsefluid.optimizer import SGD

def new_loss():
    keys = layers.data("keys", [1], dtype="int64")
    return layers.mean(layers.fc(layers.sparse_embedding(keys, 2, param_attr="w"), 1))

def step():
    exe = fluid.Executor(fluid.CPUPlace())
    with fluid.scope_guard(fluid.Scope()):
        exe.run(fluid.default_startup_program())
        exe.run(feed={"keys": [1]})

def outcome(*calls):
    with fluid.program_guard(fluid.Program(), fluid.Program()):
        loss = new_loss()
        for number, call in enumerate(calls):
            try:
                call(loss)
            except fluid.Error as error:
                assert "distributed_optimizer" in str(error) and "training_apart" in str(error)
                return f"call {number} raised"
    return "trained"

whole = SGD(1).minimize
table = lambda loss: SGD(1).minimize(loss, parameter_list=["w"])
shared = lambda loss: distributed.distributed_optimizer(SGD(1)).minimize(loss, no_grad_set=["w"])
runs = lambda loss: step()
found = {"not joined": outcome(whole)}
distributed.init()
found |= {"whole": outcome(whole), "part": outcome(table, runs), "no training": outcome(runs)}
found |= {"shared first": outcome(shared, table, runs), "shared last": outcome(table, shared, runs)}
with distributed.training_apart():
    found["apart"] = outcome(whole, runs)
found["afterwards"] = outcome(whole)
if distributed.rank() == 0:
    print(found)
"""


def test_a_job_trains_one_model_unless_it_says_otherwise(mpirun, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")  # As scripts set it for PyTorch's sake.
    assert ast.literal_eval(mpirun(2, "-c", PROGRAMS).stdout) == {
        **dict.fromkeys(("not joined", "whole", "afterwards"), "call 0 raised"),
        "part": "call 1 raised",
        **dict.fromkeys(("no training", "shared first", "shared last", "apart"), "trained"),
    }


REPORT = """
import os, sparsefluid as fluid
{before}
fluid.distributed.init()
own = sorted(os.sched_getaffinity(0)), fluid.core.machine_info()["threads"]
found = fluid.distributed.all_gather(own)
if fluid.distributed.rank() == 0: print(found)
"""


@pytest.mark.skipif(len(CPUS) < 2, reason="there is only one CPU")
@pytest.mark.parametrize("cpus", [CPUS[:1] * 2, CPUS[:2]], ids=["the same", "one each"])
def test_pinning_by_taskset_is_kept(mpirun, cpus):
    script = REPORT.format(before="")
    first, second = (["-n", 1, "taskset", "-c", cpu, sys.executable, "-c", script] for cpu in cpus)
    assert run("mpirun", *first, ":", *second).stdout == f"{[([cpu], 1) for cpu in cpus]}\n"


def test_pinning_by_the_script_is_kept(mpirun):
    script = REPORT.format(before=f"os.sched_setaffinity(0, [{CPUS[0]}])")
    assert mpirun(2, "-c", script).stdout == f"{[(CPUS[:1], 1)] * 2}\n"


def test_open_mpis_own_pinning_of_two_ranks_is_undone(mpirun):
    assert mpirun(2, "-c", REPORT.format(before="")).stdout.count(str(CPUS)) == 2


@pytest.mark.skipif(len(CPUS) < 2, reason="there is only one CPU")
def test_pinning_that_open_mpi_was_asked_for_is_kept(mpirun):
    command = "--bind-to", "core", "-n", 2, sys.executable, "-c", REPORT.format(before="")
    (first, _), (second, _) = ast.literal_eval(run("mpirun", *command).stdout)
    assert not set(first) & set(second)


def test_a_hosts_ranks_divide_its_cpu_quota(mpirun):
    large_host = (
        "os.sched_getaffinity = lambda _: set(range(64)); fluid._native.cpu_quota = lambda: 7"
    )
    said = mpirun(2, "-c", REPORT.format(before=large_host)).stdout
    assert said == f"{[(list(range(64)), threads) for threads in (4, 3)]}\n"
