"""The `sparsefluid` command on a generated click log, beside pandas and PyTorch."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

import sparsefluid as fluid
from sparsefluid import trainer

from . import trainer_peer as peer
from .cells import draw_ids, keys_of
from .timing import Result, median_ms, result, say

ROWS = 5_000_000
_ROWS_IN_A_PIECE = 100_000
_CARDINALITIES = np.geomspace(4, 2_000_000, peer.IDS).astype(int)
_MOST_AUC_GAP = 0.02


def from_file_to_model(device: str) -> Iterator[Result]:
    """Each side is a whole process, from its start to a saved model."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        log = _write_log(folder / "log.tsv", ROWS)
        _train([log, log], folder / "twice", device)  # More rows, but no more keys.
        ours_ms, auc = _train([log], folder / "model", device)
        peer_ms, peak, found = _run("benchmark.trainer_peer", log, folder / "model.pt", device)
        say(f"trainer: the peer's peak is {peak >> 20:,} MiB, and its AUC {found['auc']:.4f}")
        if auc < found["auc"] - _MOST_AUC_GAP:
            raise RuntimeError("our model is worse than that of torch")
        yield result("trainer", peer.WIDTH, f"{ROWS:,} rows", "torch", ours_ms, peer_ms)
        _say_latency(trainer.load(folder / "model", device=device), log)


def _train(logs: list[Path], out: Path, device: str) -> tuple[float, float]:
    ms, peak, found = _run(
        "sparsefluid",
        *("train", *logs, "--label=0", f"--numeric=1-{peer.NUMBERS}", "--epochs=1"),
        *(f"--width={peer.WIDTH}", f"--rate={peer.RATE}", f"--l2={peer.L2}"),
        *(f"--batch-size={peer.BATCH}", f"--device={device}", f"--out={out}", "--json"),
    )
    model = sum(file["bytes"] for file in fluid.io.inspect(out / "checkpoints")["checkpoints"])
    say(
        f"trainer: {found['rows']:,} rows in {ms / 1e3:.1f} s, AUC {found['valid']['auc']:.4f}; "
        f"the peak is {(peak - model) >> 20:,} MiB beyond the model's {model >> 20:,} MiB"
    )
    return ms, found["valid"]["auc"]


def _run(module: str, *arguments: object) -> tuple[float, int, Any]:
    """The time, the peak of resident memory, and the JSON that it prints."""
    # The allocator's settings are for PyTorch, and would hide what memory we give back.
    ours = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    with tempfile.NamedTemporaryFile() as peak:
        command = ["time", "-f%M", "-o", peak.name, sys.executable, "-m", module, *arguments]
        start = time.perf_counter()
        output = subprocess.check_output(
            list(map(str, command)), env=ours if module == "sparsefluid" else None
        )
        return (time.perf_counter() - start) * 1e3, int(peak.read()) << 10, json.loads(output)


def _say_latency(model: trainer.Model, log: Path) -> None:
    rows = pa.table(pd.read_csv(log, sep="\t", header=None, nrows=1000, dtype=str))
    ms = median_ms(
        {"1": lambda i: model.predict(rows[i : i + 1]), "1000": lambda _: model.predict(rows)}
    )
    say(f"trainer: predicting one row takes {ms['1']:.2f} ms, and a thousand {ms['1000']:.2f} ms")


def _write_log(path: Path, rows: int) -> Path:
    options = pa.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with path.open("wb") as file:
        for seed in range(rows // _ROWS_IN_A_PIECE):
            pa.csv.write_csv(_piece(seed), file, options)
    return path


def _piece(seed: int) -> pa.Table:
    """Shaped as Criteo's: a label, counts and hex ids, some missing. Each nudges the label."""
    random, count = np.random.default_rng(seed), _ROWS_IN_A_PIECE
    logits, columns = np.full(count, -1.2), []
    for i in range(peer.NUMBERS):
        sizes = random.normal(size=count)
        logits += 0.1 * sizes
        columns.append(pa.array(np.exp(sizes + i / 2).astype(int), mask=random.random(count) < 0.2))
    for i, cardinality in enumerate(_CARDINALITIES):
        keys = keys_of(
            draw_ids(count, cardinality, "skewed", seed * peer.IDS + i + 1000) + (i << 32)
        )
        logits += keys / 2.0**65
        digits = pa.py_buffer(keys.astype(np.uint32).tobytes().hex().encode())
        ids = pa.FixedSizeBinaryArray.from_buffers(pa.binary(8), count, [None, digits])
        columns.append(pc.if_else(random.random(count) < i % 3 / 10, None, ids.cast(pa.string())))
    clicks = (random.logistic(size=count) < logits).astype(int)
    return pa.table([clicks, *columns], names=list(map(str, range(1 + len(columns)))))
