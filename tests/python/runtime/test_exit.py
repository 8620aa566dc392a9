"""A program may end while a daemon thread is inside the library."""

import subprocess
import sys

import pytest

SCRIPT = """
import sys, threading, time
import numpy as np, sparsefluid as fluid
keys = fluid.layers.data("keys", [1], dtype="int64")
rows = fluid.layers.sparse_embedding(keys, 16, param_attr="w")
fluid.optimizer.SGD(0.1).minimize(fluid.layers.mean(rows))
exe, ids = fluid.Executor(fluid.CPUPlace()), np.arange(40_000)
exe.run(fluid.default_startup_program())
exe.run(feed={{"keys": ids}})
table = fluid.global_scope().var("w").get_selected_rows()
def work():
    while True:
        {call}
threading.Thread(target=work, daemon=True).start()
time.sleep(0.1)
sys.exit(7)
"""
CALLS = {
    "a run": 'exe.run(feed={"keys": ids}, fetch_list=[rows])',
    "a feed with gaps": 'exe.run(feed={"keys": np.arange(4_000_000)[::1000]})',
    "a handle": "table.lookup(ids)",
    "a checkpoint": "fluid.io.save_checkpoint(exe, sys.argv[1])",
}


@pytest.mark.parametrize("call", CALLS)
def test_the_exit_status_is_the_programs_own(call, tmp_path):
    command = [sys.executable, "-c", SCRIPT.format(call=CALLS[call]), tmp_path]
    for _ in range(2):
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert result.returncode == 7, result.stderr


CONVERTING = """
import functools, os, sys, threading, time
import numpy as np, sparsefluid as fluid
def wait(*_):
    while True:
        inside.set()
        time.sleep(0.001)
class Slow(np.ndarray):
    @property
    def astype(self):
        members = dict(__call__=staticmethod(wait), __del__=functools.partial(os._exit, 3))
        return type("Call", (), members)()
Slow.__module__, inside = "numpy", threading.Event()
keys = np.arange(9)[::2].view(Slow)
threading.Thread(target=fluid.LoDTensor().set, args=(keys, fluid.CPUPlace()), daemon=True).start()
inside.wait()
sys.modules["last"] = type("Last", (), dict(__del__=functools.partial(time.sleep, 0.1)))()
"""


def test_a_daemon_that_ends_inside_a_conversion_frees_nothing():
    """It has no GIL then. The script's status is 3 if the method that it is in is freed."""
    assert subprocess.run([sys.executable, "-c", CONVERTING], timeout=60).returncode == 0


JOINING = """
import functools, os, sparsefluid as fluid
group = fluid._native.ProcessGroup()
group.join(type("Transport", (), dict(rank=0, size=1, __del__=functools.partial(os._exit, 3)))())
"""


@pytest.mark.parametrize(("ending", "status"), [("del group", 3), ("", 0)])
def test_a_transport_is_not_destroyed_by_the_interpreters_end(ending, status):
    """Gloo's would wait for a thread that can no longer get the GIL."""
    assert subprocess.run([sys.executable, "-c", JOINING + ending], timeout=60).returncode == status
