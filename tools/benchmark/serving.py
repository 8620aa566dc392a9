"""Scoring 39 raw columns from Python, beside ONNX Runtime, and through the server.

ONNX Runtime's arrays are made beforehand, and each contender has one thread.
"""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from sparsefluid import trainer

from .cells import SETS
from .click_logs import write_log
from .peers import onnx_peer
from .peers import trainer_peer as peer
from .timing import Result, median_ms, result, say

COMMAND = [sys.executable, "-m", "sparsefluid"]
NAMES = list(map(str, range(1 + peer.NUMBERS + peer.IDS)))
_NUMERIC, _IDS = NAMES[1 : 1 + peer.NUMBERS], NAMES[1 + peer.NUMBERS :]
_ROWS = 1_000_000
_LOAD = "--threads=1", "--connections=8", "--duration=10s", "--latency"
_WRK_SCRIPT = """
local bodies, at = {}, 0
for line in io.lines("bodies") do bodies[#bodies + 1] = line end
request = function() at = at % #bodies + 1; return wrk.format("POST", nil, nil, bodies[at]) end
"""


def trained_on_a_log(folder: Path) -> Path:
    """Leaves `model` and its compact copy `live` there, and returns the log."""
    log = write_log(folder / "log.tsv", _ROWS)
    settings: dict[str, Any] = {"epochs": 1, "rate": peer.RATE, "l2": peer.L2, "progress": False}
    trainer.train(
        log, 0, numeric=_NUMERIC, out=folder / "model", publish=folder / "live", **settings
    )
    return log


def features_in(log: Path, rows: int) -> pa.Table:
    types = dict.fromkeys(_NUMERIC, pa.int64()) | dict.fromkeys(_IDS, pa.string())
    how = pa.csv.ReadOptions(column_names=NAMES), pa.csv.ParseOptions(delimiter="\t")
    table = pa.csv.read_csv(log, *how, pa.csv.ConvertOptions(column_types=types))
    return table.select(NAMES[1:])[-rows:].combine_chunks()


@contextlib.contextmanager
def server(*arguments: object) -> Iterator[tuple[int, str]]:
    """Gives its process's number and its address."""
    command = [*COMMAND, "serve", "--port=0", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            address = process.stderr.readline().split()[-1]
            urllib.request.urlopen(f"{address}/ready").close()
            yield process.pid, address
        finally:
            process.terminate()


def from_cells_to_scores(device: str) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table = features_in(trained_on_a_log(folder), 1000 * SETS)
        export = "export", "model", "--format=onnx"
        subprocess.run([*COMMAND, *export], cwd=folder, check=True, capture_output=True)
        ours = trainer.load(folder / "live")
        sessions = {
            "exported": onnx_peer.session_of(folder / "model.onnx"),
            "minimal": onnx_peer.session_of(onnx_peer.minimal_graph(folder / "model", _NUMERIC)),
        }
        singles = [table[at : at + 1] for at in range(2000)]
        thousands = [table[at : at + 1000] for at in range(0, len(table), 1000)]
        for case, parts, given in [
            ("one row from a dict", singles, [part.to_pylist() for part in singles]),
            ("1,000 rows from Arrow", thousands, thousands),
        ]:
            ms = _beside_onnx(ours, sessions, parts, given)
            say(
                f"serving: {case}: "
                + ", ".join(f"{name} {it * 1e3:,.1f} µs" for name, it in ms.items())
            )
            yield result("serving", peer.WIDTH, case, "onnx", ms.pop("ours"), min(ms.values()))
        _say_load(folder, table[:2000].to_pylist())


def _beside_onnx(
    ours: trainer.Model, sessions: dict[str, Any], parts: list[pa.Table], given: list[Any]
) -> dict[str, float]:
    """The mean time of one call."""
    feeds = list(map(_feeds_of, parts))
    turns: dict[str, Any] = {"ours": lambda _: [ours.predict(it) for it in given]}
    for name, session in sessions.items():
        turns[name] = lambda _, name=name, run=session.run: [run(None, it[name])[0] for it in feeds]
        np.testing.assert_allclose(turns[name](0), turns["ours"](0), atol=1e-5)
    return {name: ms / len(parts) for name, ms in median_ms(turns, calls=1).items()}


def _feeds_of(part: pa.Table) -> dict[str, dict[str, Any]]:
    numbers = {name: np.array(part[name].to_pylist(), np.float64) for name in _NUMERIC}
    ids = {name: np.array(part[name].to_pylist(), object) for name in _IDS}
    minimal = {
        "ids": np.stack([f"{name}:" + texts for name, texts in ids.items()], axis=1),
        "numbers": np.stack(list(numbers.values()), axis=1)[..., None],
    }
    return {"exported": numbers | ids, "minimal": minimal}


def _say_load(folder: Path, rows: list[dict[str, Any]]) -> None:
    (folder / "load.lua").write_text(_WRK_SCRIPT)
    with server(folder / "live") as (_, address):
        for size in (1, 100):
            bodies = (json.dumps(rows[at : at + size]) for at in range(0, len(rows), size))
            (folder / "bodies").write_text("\n".join(bodies))
            command = ["wrk", *_LOAD, "--script=load.lua", f"{address}/predict"]
            report = subprocess.check_output(command, cwd=folder, text=True)
            if "Non-2xx" in report or "Socket errors" in report:
                raise RuntimeError(report)
            [slowest, rate] = re.findall(r"(?:^ +99%|Requests/sec:) +(\S+)", report, re.MULTILINE)
            say(f"serving: {rate} requests a second of {size} rows, 99% within {slowest}")
