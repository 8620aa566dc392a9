"""A table that meets a container's memory limit raises, before the kernel would kill it."""

import multiprocessing
import os
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import sparsefluid as fluid
from tables import Counting, table

LIMIT = 500 << 20
BATCH = 20_000


def peak_bytes():
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])


def outgrow_the_container(folder):
    model, first = Counting(fluid.CPUPlace(), width=64), 0
    with pytest.raises(fluid.Error, match="container's limit"):  # noqa: PT012
        while first * 256 < 2 * LIMIT:
            model.step(np.arange(first, first + BATCH))
            first += BATCH
    assert len(table()) == first
    assert set(model.step(np.arange(BATCH))) == {2}
    with pytest.raises(fluid.Error, match="out of memory"):
        table().to_arrow()
    fluid.io.save_checkpoint(model.exe, folder)
    return first * 256, peak_bytes()


def assign_at_once(count):
    model = Counting(fluid.CPUPlace(), width=16)
    table().assign(np.arange(count), np.ones((count, 16), np.float32))
    model.step(np.arange(BATCH))
    return len(table())


@pytest.fixture
def container(tmp_path, monkeypatch):
    if "LD_PRELOAD" in os.environ:
        pytest.skip("a sanitizer takes memory of its own")
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    library, source = tmp_path / "container.so", Path(__file__).with_name("small_container.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    monkeypatch.setenv("LD_PRELOAD", str(library))
    monkeypatch.setenv("CONTAINER_BYTES", str(LIMIT))
    monkeypatch.setenv("CONTAINER_FILES", str(tmp_path))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


def test_a_table_stops_growing_within_the_limit(container, tmp_path):
    row_bytes, peak = container.submit(outgrow_the_container, tmp_path / "run").result()
    assert LIMIT * 0.35 < row_bytes < peak < LIMIT


def test_a_table_that_fits_can_be_assigned_at_once(container):
    count = LIMIT // 6 // 64  # Its rows take a sixth of the limit.
    assert container.submit(assign_at_once, count).result() == count
