"""What can go wrong for a table with a `memory_limit`. No row may be lost."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sparsefluid as fluid
from tables import Clicks, Counting, limit_for, table


def spill_file_in(folder):
    """It has no name, but the system still lists it among our open files."""
    (found,) = [
        link
        for link in Path("/proc/self/fd").iterdir()
        if link.resolve().parent == folder.resolve()
    ]
    return found


@contextlib.contextmanager
def files_that_cannot_grow():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"memory_limit": "8 gigs"}, ValueError, 'a size such as "8GB"'),
        ({"memory_limit": ""}, ValueError, 'a size such as "8GB"'),
        ({"memory_limit": 0}, ValueError, 'a size such as "8GB"'),
        ({"memory_limit": -5}, ValueError, 'a size such as "8GB"'),
        ({"memory_limit": float("nan")}, ValueError, 'a size such as "8GB"'),
        ({"memory_limit": True}, TypeError, "memory_limit must be bytes"),
        ({"memory_limit": 8}, fluid.Error, "no room for even one row"),
        ({"spill_dir": "."}, fluid.Error, "no effect without a memory_limit"),
        ({"memory_limit": "1MB", "spill_dir": 3}, TypeError, "must be a path"),
        (
            {"memory_limit": "1MB", "spill_dir": __file__},
            fluid.Error,
            "cannot write to the spill_dir",
        ),
        ({"eviction": "fifo"}, fluid.Error, '"lru" or "lfu"'),
    ],
)
def test_bad_options_are_refused_before_the_first_step(options, error, message):
    with pytest.raises(error, match=message):
        Counting(fluid.CPUPlace(), **options)


def test_a_batch_beyond_the_limit_changes_nothing(place):
    model = Counting(place, memory_limit=limit_for(50, 4))
    model.step(range(40))
    for _ in range(2):
        with pytest.raises(fluid.Error, match=r"needs 51 rows .* has room for 50"):
            model.step([*range(30, 81), 30])
        assert sorted(table()) == list(range(40))
    assert model.step(range(50)) == [2] * 40 + [1] * 10
    assert table().stats()["steps"] == 2


def test_a_batch_that_fits_only_without_optimizer_state_updates_no_dense_weight(place):
    batch = Clicks.batch(0)
    keys = {*batch["user"].ravel(), *batch["seen"][0]} - {0}
    model = Clicks(place, "adam", memory_limit=limit_for(len(keys), 20))
    before = model.state()
    with pytest.raises(fluid.Error, match=r"^adam: .*a higher limit"):
        model.train([0])
    assert model.state() == before


@pytest.mark.parametrize(
    "policy",
    [{}, {"max_keys": 150, "eviction": "lfu"}, {"min_count": 2, "max_waiting": 8192}],
    ids=str,
)
def test_a_full_disk_fails_steps_until_there_is_room(place, tmp_path, policy):
    tiered = Clicks(place, memory_limit="10kB", spill_dir=tmp_path / "spill", **policy)
    resident, restored = Clicks(place, **policy), Clicks(place, **policy)
    assert tiered.train(range(20)) == resident.train(range(20))
    resident.save(tmp_path / "earlier")
    with files_that_cannot_grow():
        for call in (lambda: tiered.train([20]), lambda: tiered.load(tmp_path / "earlier")) * 2:
            with pytest.raises(fluid.Error, match=r"cannot spill .*spill.* Make room there"):
                call()
        assert tiered.serve(Clicks.batch(0)) == resident.serve(Clicks.batch(0))
        assert tiered.state() == resident.state()
    tiered.save(tmp_path / "elsewhere")
    restored.load(tmp_path / "elsewhere")
    assert restored.state() == resident.state()
    assert tiered.train(range(20, 40)) == resident.train(range(20, 40))
    assert tiered.state() == resident.state()


@pytest.mark.parametrize(
    ("damage", "message"), [("flip", "been damaged"), ("cut", "been cut short")]
)
def test_a_failing_disk_gives_no_wrong_row(place, tmp_path, damage, message):
    model = Counting(place, memory_limit=limit_for(50, 4), spill_dir=tmp_path)
    for first in (0, 50):
        model.step(range(first, first + 50))
    path = spill_file_in(tmp_path)
    whole = path.read_bytes()
    path.write_bytes(whole[:16] + b"\xff" + whole[17:] if damage == "flip" else b"")
    with pytest.raises(fluid.Error, match=message):
        table().lookup(range(50))
    with pytest.raises(fluid.Error, match="cannot read a table's spilled rows"):
        model.step(range(50))
    with path.open("r+b") as file:
        file.write(whole)
    assert table().lookup(range(100)).tolist() == [[2]] * 100


def test_the_whole_content_cannot_be_replaced_beyond_the_limit(place):
    Counting(place, memory_limit=limit_for(50, 4)).step([7])
    with pytest.raises(fluid.Error, match="use assign and erase"):
        table().set_rows(range(51))
    with pytest.raises(fluid.Error, match="use assign and erase"):
        table().get_tensor().set(np.ones((51, 1), np.float32), place)
    assert table().lookup([7]) == [[2]]


IN_A_PROCESS = """
import os, signal, sys
import sparsefluid as fluid
from tables import Counting, table

model = Counting(fluid.CPUPlace(), memory_limit="8kB", spill_dir=sys.argv[1])
for first in range(0, 500, 50):
    model.step(range(first, first + 50))
if os.fork() == 0:
    try:
        model.step(range(50))
    except fluid.Error as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
print(table().lookup(range(500)).sum(), table().cache_stats()["spilled"], flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_forked_child_harms_no_row_and_a_killed_process_leaves_no_file(tmp_path):
    run = subprocess.run(
        [sys.executable, "-c", IN_A_PROCESS, tmp_path],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == -signal.SIGKILL, run.stderr
    assert "a forked process cannot use the rows" in run.stdout
    assert run.stdout.endswith("1000.0 405\n")
    assert list(tmp_path.iterdir()) == []
