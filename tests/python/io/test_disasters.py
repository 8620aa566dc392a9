"""Processes that die, disks that fill and memory that runs out."""

import functools
import itertools
import multiprocessing
import os
import re
import resource
import signal
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import sparsefluid as fluid
from file_faults import with_faults
from tables import EVERY_POLICY, Clicks, Counting, table

# Children come from a process that has never used a GPU.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["pytest", "numpy.random", "sparsefluid"])


def place_named(device):
    return fluid.CUDAPlace(0) if device == "cuda" else fluid.CPUPlace()


def in_child(function, *arguments):
    with ProcessPoolExecutor(1, PROCESSES) as child:
        return child.submit(function, *arguments).result()


def newest_state(folder):
    model = Clicks(fluid.CPUPlace(), start=False)
    return model.load(folder), model.state()


def status_bytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def train_and_save(device, incremental, folder):
    model = Clicks(place_named(device), **EVERY_POLICY)
    model.load(folder)
    model.train(range(6, 9))
    model.save(folder, incremental=incremental, keep=1, extra="new")


@pytest.fixture
def old(tmp_path, place):
    """A folder with a chain of two."""
    model = Clicks(place, **EVERY_POLICY)
    for steps in (range(3), range(3, 6)):
        model.train(steps)
        model.save(tmp_path / "old", incremental=True, extra="old")
    return tmp_path / "old"


@pytest.mark.parametrize("incremental", [False, True])
def test_a_process_killed_while_saving_leaves_one_whole_state(device, old, incremental):
    change = functools.partial(train_and_save, device, incremental)
    new, victims = with_faults(change, old, sample=None if device == "cpu" else 8)
    whole = dict([newest_state(old), newest_state(new)])
    outcomes = []
    for folder, status in victims:
        assert status == -signal.SIGKILL
        outcome, state = newest_state(folder)
        assert state == whole[outcome]
        assert fluid.io.inspect(folder)["problems"] == []
        outcomes.append(outcome)

        number = Clicks(fluid.CPUPlace()).save(folder, keep=1)
        assert sorted(os.listdir(folder)) == [".lock", f"checkpoint-{number:06}"]
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == ["old", "new"]


def save_with_little_room(device, folder):
    model, failures = Clicks(place_named(device), **EVERY_POLICY), 0
    model.load(folder)
    model.train(range(6, 9))
    before = sorted(os.listdir(folder)), newest_state(folder)
    for room in range(0, 1 << 20, 200):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
        try:
            model.save(folder, incremental=True, extra="new")
            return failures, model.state()
        except fluid.Error as error:
            failures += "File too large" in str(error)
        assert (sorted(os.listdir(folder)), newest_state(folder)) == before
    pytest.fail("no save succeeded")


def test_a_write_that_fails_is_reported_and_its_changes_go_in_the_next(device, old):
    failures, state = in_child(save_with_little_room, device, old)
    assert failures > 20
    assert newest_state(old) == ("new", state)
    assert fluid.io.inspect(old)["checkpoints"][-1]["adds_to"] == 2


def save_params_with_little_room(device, folder):
    model = Clicks(place_named(device))
    with fluid.scope_guard(model.scope):
        fluid.io.save_params(model.exe, folder, model.main)
        before = {path: path.read_bytes() for path in folder.iterdir()}
        model.train(range(3))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
        with pytest.raises(fluid.Error, match=r"cannot write .*/w: File too large"):
            fluid.io.save_params(model.exe, folder, model.main)
    return before


def test_a_write_that_fails_leaves_fluids_files_as_they_were(device, tmp_path):
    before = in_child(save_params_with_little_room, device, tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def keep_saving(device, folder, writer):
    model, saved = Clicks(place_named(device), **EVERY_POLICY), {}
    for step in range(100 * writer, 100 * writer + 15):
        model.train([step])
        saved[model.save(folder, incremental=True, keep=None, extra=step)] = step, model.state()
    return saved


def test_two_writers_take_turns(device, tmp_path):
    with ProcessPoolExecutor(2, PROCESSES) as writers:
        first, second = writers.map(keep_saving, [device] * 2, [tmp_path] * 2, [0, 1])
    assert sorted([*first, *second]) == list(range(1, 31))
    model = Clicks(fluid.CPUPlace(), start=False)
    for number, expected in (first | second).items():
        assert (model.load(tmp_path, number=number), model.state()) == expected


def grow_until_out_of_memory(folder, policy):
    model, batch = Counting(fluid.CPUPlace(), width=16, **policy), 1 << 15
    model.step(range(batch))
    limit = status_bytes("VmSize") + (400 << 20)
    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
    with pytest.raises(fluid.Error, match="out of memory"):  # noqa: PT012
        for held in itertools.count(batch, batch):
            model.step(np.arange(held, held + batch))
    assert len(table()) >= held
    assert model.step([0, held - 1]) == [2, 2]
    fluid.io.save_checkpoint(model.exe, folder)
    return held


@pytest.mark.parametrize("policy", [{}, {"ttl_steps": 10**6}], ids=str)
def test_a_table_that_cannot_grow_can_be_read_and_saved(tmp_path, policy):
    held = in_child(grow_until_out_of_memory, tmp_path, policy)
    assert held > 1_000_000
    fluid.io.load_checkpoint(Counting(fluid.CPUPlace(), width=16).exe, tmp_path)
    assert table().lookup(np.arange(1, held - 1)).min() == 2


def test_a_batch_too_large_for_any_memory_loses_no_row(place, tmp_path):
    model = Counting(place, width=1 << 22)
    model.step([1])
    with pytest.raises(fluid.Error, match=r"out of (GPU )?memory"):
        model.step(np.arange(1 << 23))
    assert (len(table()), model.step([1])) == (1, [2])
    assert fluid.io.save_checkpoint(model.exe, tmp_path) == 1


def peaks_of_saving_and_loading(folder):
    fluid.layers.create_parameter([80_000_000], "float32", attr=fluid.initializer.Constant(1))
    model, peaks = Counting(fluid.CPUPlace(), width=32), []
    for first in range(0, 3_000_000, 10_000):
        model.step(np.arange(first, first + 10_000))
    for call in (fluid.io.save_checkpoint, fluid.io.load_checkpoint):
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        peaks.append(-status_bytes("VmRSS"))
        call(model.exe, folder)
        peaks[-1] += status_bytes("VmHWM")
    return peaks


def test_saving_and_loading_need_little_memory_beyond_the_model(tmp_path):
    assert sum(in_child(peaks_of_saving_and_loading, tmp_path)) < 256e6
