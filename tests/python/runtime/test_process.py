"""How the library behaves in a process that it shares with others."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import sparsefluid as fluid

LIBRARY = Path(fluid._native.__file__).with_name("libsparsefluid.so")
BIG_SUM = """
import numpy as np, sparsefluid as fluid
total = fluid.layers.reduce_sum(fluid.layers.data("x", [1]))
exe = fluid.Executor(fluid.CPUPlace())
run = lambda: exe.run(feed={"x": np.ones(1 << 20, "float32")}, fetch_list=[total])[0].item()
"""


def python(script, **env):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=60)


def test_importing_loads_only_numpy_and_touches_no_gpu():
    result = python(
        "import sys; before = set(sys.modules); import sparsefluid\n"
        "standard = {*sys.stdlib_module_names, '_missing_stdlib_info'}\n"  # Unlisted in 3.15.
        "print({m.split('.')[0] for m in set(sys.modules) - before} - standard"
        " == {'numpy', 'sparsefluid'}, 'libcu' in open('/proc/self/maps').read())"
    )
    assert (result.stdout, result.stderr) == ("True False\n", "")


def test_the_library_exports_only_its_own_namespace():
    listing = subprocess.check_output(
        ["nm", "-DC", "--no-recurse-limit", "--defined-only", LIBRARY], text=True
    )
    names = [line.split(maxsplit=2)[2] for line in listing.splitlines()]
    assert len(names) > 100
    assert [name for name in names if not re.match(r"[^(]*\bsparsefluid::", name)] == []
    assert [name for name in names if "proto::" in name or "kernels::cpu::" in name] == []


def test_a_forked_child_can_run_parallel_ops():
    script = BIG_SUM + "import os; run()\nif os.fork() == 0: print(run())\nelse: os.wait()"
    assert python(script, FLAGS_sparsefluid_threads="3").stdout == "1048576.0\n"


def test_threads_follow_the_affinity_mask_unless_a_flag_is_set():
    script = (
        "import os, sparsefluid as fluid; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "info = fluid.core.machine_info(); print(info['threads'], info['instruction_set'])"
    )
    assert python(script, FLAGS_sparsefluid_isa="baseline").stdout == "1 baseline\n"
    assert python(script, FLAGS_sparsefluid_threads="5").stdout.startswith("5 ")


@pytest.mark.parametrize("flag", ["threads", "isa", "cache_mb"])
def test_a_bad_flag_is_an_exception_that_names_it(flag):
    result = python(BIG_SUM + "run()", **{f"FLAGS_sparsefluid_{flag}": "lots"})
    assert re.search(f'Error: .*FLAGS_sparsefluid_{flag} .*"lots"', result.stderr)
