"""Each measurement has a process of its own, since a process's peak never falls."""

import json
import multiprocessing
import re
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparsefluid as fluid
from sparsefluid import layers

GB = 10**9
WIDTH, BATCH = 64, 1 << 17
BYTES_EACH = 2 * 4 * WIDTH  # A row and its Adagrad state.
SPREAD = 0x2545F4914F6CDD1D


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


def in_a_process(call, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(call, *arguments).result()


def require_within(peak, limit, spilled, more=0):
    allowed = limit + 64 * spilled + 512 * 10**6 + more
    print(f"\nthe peak is {peak / GB:.2f} GB of {allowed / GB:.2f}, with {spilled:,} keys spilled")
    assert peak <= allowed


class Job:
    """Rows start at 0, and each step takes those that it has to -1, -1 - 1/√2 and so on."""

    def __init__(self, limit, folder):
        attr = fluid.ParamAttr("w", fluid.initializer.Constant(0))
        keys = layers.data("keys", [1], dtype="int64")
        rows = layers.sparse_embedding(
            keys, WIDTH, param_attr=attr, memory_limit=limit, spill_dir=folder
        )
        fluid.optimizer.Adagrad(1.0).minimize(layers.reduce_sum(rows))
        self.limit, self.exe = limit, fluid.Executor(fluid.CPUPlace())
        self.exe.run(fluid.default_startup_program())
        self.table = fluid.global_scope().var("w").get_selected_rows()

    def train(self, ids):
        for first in range(0, len(ids), BATCH):
            part = ids[first : first + BATCH]
            self.exe.run(feed={"keys": np.arange(part.start, part.stop, part.step) * SPREAD})

    def require_rows(self, ids, steps):
        expected = -np.sum(np.arange(1, steps + 1) ** -0.5)
        np.testing.assert_allclose(self.table.lookup(np.array(ids) * SPREAD), expected, rtol=1e-5)

    def require_its_memory_bounded(self):
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
        require_within(peak, self.limit, self.table.cache_stats()["spilled"])


def train_26_gb(folder):
    job, keys = Job(4 * GB, folder), 26 * GB // BYTES_EACH
    job.train(range(keys))
    job.train(range(0, keys, 50))
    job.require_rows(range(0, keys, 5000), steps=2)
    job.require_rows(range(1, keys, 5000), steps=1)
    assert len(job.table) == keys
    job.require_its_memory_bounded()


def test_a_table_of_26_gb_trains_under_4(folder):
    in_a_process(train_26_gb, folder)


def save_10_gb(folder):
    job = Job(GB, folder)
    job.train(range(10 * GB // BYTES_EACH))
    fluid.io.save_checkpoint(job.exe, folder / "run")
    job.require_its_memory_bounded()


def load_10_gb(folder):
    job, keys = Job(GB, folder), 10 * GB // BYTES_EACH
    fluid.io.load_checkpoint(job.exe, folder / "run")
    job.train(range(0, keys, 500))
    job.require_rows(range(0, keys, 500), steps=2)
    assert len(job.table) == keys
    job.require_its_memory_bounded()


def test_a_table_of_10_gb_saves_and_loads_under_1(folder):
    in_a_process(save_10_gb, folder)
    in_a_process(load_10_gb, folder)


def train_for_long(folder):
    job, keys, most = Job(GB // 10, folder), 2_000_000, 0
    job.train(range(keys))
    (file,) = [link for link in Path("/proc/self/fd").iterdir() if link.resolve().parent == folder]
    for step in range(400):
        job.exe.run(feed={"keys": np.random.default_rng(step).integers(0, keys, 50_000) * SPREAD})
        live = job.table.cache_stats()["spilled"] * BYTES_EACH
        most = max(most, file.stat().st_blocks * 512 / live, file.stat().st_size / live)
    print(f"\nthe file took at most {most:.2f} times its live rows")
    assert job.table.cache_stats()["bytes_written"] > 10 * live
    assert most < 2


def test_the_file_stays_under_twice_its_live_rows(folder):
    in_a_process(train_for_long, folder)


def test_the_command_publishes_a_model_of_3_gb_under_300_mb(folder):
    rows, columns, limit = 2_400_000, 10, 300 * 10**6
    ids = {f"c{i}": np.arange(rows) for i in range(columns)}
    pq.write_table(pa.table({"y": np.arange(rows) % 2, **ids}), folder / "log.parquet")
    command = ["time", "--format=%M", "--output=peak", sys.executable, "-m", "sparsefluid", "train"]
    command += ["log.parquet", "--label=y", "--epochs=1", "--rate=0.1", "--l2=0", "--json"]
    command += [f"--memory-limit={limit}", "--spill-dir=.", "--out=model"]
    keys = json.loads(subprocess.check_output(command, cwd=folder))["keys"]
    assert keys == pq.read_metadata(folder / "model/ids.parquet").num_rows == 0.9 * rows * columns
    peak, resident = int((folder / "peak").read_text()) << 10, limit // (2 * 4 * 17 + 80)
    require_within(peak, limit, keys - resident, more=600 << 20)
