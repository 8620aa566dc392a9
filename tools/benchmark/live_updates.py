"""A compact model of many keys, in several workers, and one that changes while it is served."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparsefluid import trainer

from .serving import COMMAND, features_in, server, trained_on_a_log
from .timing import Result, result, say

_COLUMNS, _ROWS, _WORKERS = 25, 800_000, 4
_DELTAS, _ROWS_IN_A_DELTA = 1000, 1024
_SECONDS_BETWEEN_DELTAS = 0.05
_OPENING = """
import sys, time
from sparsefluid import trainer
row, start = {f"c{i}": 400_000 for i in range(25)}, time.perf_counter()
trainer.load(sys.argv[1]).predict([row])
print(time.perf_counter() - start)
"""
_SERVING = """
import json, re, select, sys, time
from pathlib import Path
from sparsefluid import trainer
rows, model = json.loads(Path("rows.json").read_text()), trainer.load("live", watch=True)
requests, memory = [], []
print(flush=True)
while not select.select([sys.stdin], [], [], 0.001)[0]:
    row, start = rows[len(requests) % len(rows)], time.monotonic()
    score = model.predict([row]).item()
    requests.append((start, time.monotonic() - start, score, model.version))
    if len(requests) % 500 == 0:
        status = Path("/proc/self/status").read_text()
        sizes = re.findall(r"Rss(?:Anon|File|Shmem):\\s*(\\d+)", status)
        memory.append(sum(map(int, sizes)) / 1024)
print(json.dumps([requests, memory, model.problem]))
"""


def large_and_changing(device: str) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        yield _through_deltas(Path(name))
    with tempfile.TemporaryDirectory() as name:
        _with_many_keys(Path(name))


def _through_deltas(folder: Path) -> Result:
    log = trained_on_a_log(folder)
    rows = features_in(log, 200).to_pylist()
    (folder / "rows.json").write_text(json.dumps(rows))
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "cwd": folder}
    with subprocess.Popen(
        [sys.executable, "-c", _SERVING], stdout=subprocess.PIPE, **pipes
    ) as serving:
        assert serving.stdout
        serving.stdout.readline()
        time.sleep(10)
        published, scores, reads = _publish(folder, log, rows)
        time.sleep(1.5)
        found, memory, problem = json.loads(serving.communicate(b"\n")[0])
    starts, seconds, given, versions = np.array(found).T
    expected = np.array(scores)[:, np.arange(len(given)) % len(rows)]
    if problem or not (expected == given).any(0).all():
        raise RuntimeError(problem or "a score is that of no published version")
    if trainer.load(folder / "end").predict(rows).tolist() != scores[-1].tolist() or versions[
        -1
    ] != len(scores):
        raise RuntimeError("the follower did not end with the trainer's scores")
    lags = starts[np.searchsorted(versions, 2 + np.arange(len(published)))] - published
    thirds = ", ".join(f"{max(part):.0f}" for part in np.array_split(memory[len(memory) // 4 :], 3))
    say(
        f"live updates: {len(given):,} requests through {len(published):,} deltas. The slowest was "
        f"served after {lags.max():.2f} s, and one read at most {max(reads):.2f} times its size. "
        f"Memory peaked at {thirds} MiB in the later quarters"
    )
    is_calm = (starts[0] + 1 < starts) & (starts < starts[0] + 10)
    calm, busy = (1e3 * np.quantile(seconds[it], 0.99) for it in (is_calm, starts > published[0]))
    return result("live updates", 16, "99th percentile", "no deltas", busy, calm)


def _publish(
    folder: Path, log: Path, rows: list[Any]
) -> tuple[list[float], list[Any], list[float]]:
    """When each delta appeared, each version's scores, and the bytes read for a delta's byte."""
    options = (
        "--init-from=model",
        "--out=end",
        "--publish=live",
        f"--publish-every={_ROWS_IN_A_DELTA}",
    )
    lines, witness = log.read_bytes().splitlines(keepends=True) * 2, trainer.load(folder / "live")
    published, scores, reads = [], [witness.predict(rows)], []
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": folder}
    with subprocess.Popen(
        [*COMMAND, "train", "-", *options], stdout=subprocess.DEVNULL, **pipes
    ) as training:
        assert training.stdin
        assert training.stderr
        for at in range(0, _DELTAS * _ROWS_IN_A_DELTA, _ROWS_IN_A_DELTA):
            training.stdin.writelines(lines[at : at + _ROWS_IN_A_DELTA])
            training.stdin.flush()
            number = int(
                next(x for x in training.stderr if b"published" in x).split()[2].replace(b",", b"")
            )
            published.append(time.monotonic())
            before = _bytes_read()
            witness.refresh()
            if (delta := folder / f"live/version-{number:09}.delta").exists():
                reads.append((_bytes_read() - before) / delta.stat().st_size)
            scores.append(witness.predict(rows))
            time.sleep(_SECONDS_BETWEEN_DELTAS)
        training.communicate()
    return published, scores, reads


def _bytes_read() -> int:
    return _field("self/io", "rchar")


def _field(file: str, name: str) -> int:
    return int(re.findall(rf"^{name}:\s*(\d+)", Path("/proc", file).read_text(), re.MULTILINE)[0])


def _with_many_keys(folder: Path) -> None:
    ids = np.arange(_ROWS)
    table = pa.table({f"c{i}": ids for i in range(_COLUMNS)})
    pq.write_table(table.append_column("y", pa.array(ids % 2)), folder / "log.parquet")
    options = "--label=y", "--all-rows", "--epochs=1", "--rate=0.1", "--l2=0", "--publish=live"
    subprocess.run(
        [*COMMAND, "train", "log.parquet", *options], cwd=folder, check=True, capture_output=True
    )
    [base] = (folder / "live").iterdir()
    with base.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    seconds = float(subprocess.check_output([sys.executable, "-c", _OPENING, base.parent]))
    say(f"live updates: {_COLUMNS * _ROWS:,} keys score from the disk after {seconds:.3f} s")

    with (
        server(base.parent, f"--workers={_WORKERS}") as (pid, address),
        ThreadPoolExecutor(2 * _WORKERS) as clients,
    ):

        def ask(first: int) -> None:
            body = json.dumps(table[first % _ROWS :][:1000].to_pylist()).encode()
            urllib.request.urlopen(f"{address}/predict", body).close()

        list(clients.map(ask, range(0, 3 * _ROWS, 1000)))
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        workers = [it for it in children if "/SYSV" in Path(f"/proc/{it}/maps").read_text()]
        shares = [1024 * _field(f"{it}/smaps_rollup", "Pss") for it in workers]
    size = base.stat().st_size
    say(
        f"live updates: {len(shares)} workers take {sum(shares) / size:.2f} times the table's "
        f"{size >> 20:,} MiB"
    )
