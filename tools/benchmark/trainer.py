"""The `sparsefluid` command on a generated click log, beside Arrow, Vowpal Wabbit and PyTorch.

Each contender is a whole process, from its start to a saved model.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import sparsefluid as fluid

from .click_logs import write_log
from .peers import trainer_peer as peer
from .timing import Result, result, say

ROWS = 2_000_000
_ROUNDS = 3
_MOST_AUC_GAP = 0.02
_NUMBERS = f"1-{peer.NUMBERS}"
_BARE_PARSE = f"""
import sys, pyarrow as pa, pyarrow.csv as csv
names = list(map(str, range({1 + peer.NUMBERS + peer.IDS})))
text = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
how = csv.ReadOptions(column_names=names), csv.ParseOptions(delimiter="\\t"), text
print(sum(map(len, csv.open_csv(sys.argv[1], *how))))
"""
_READING = f"""
import sys, time
from sparsefluid import distributed
from sparsefluid.trainer._dataset._loading import Loader
from sparsefluid.trainer._training._options import Options
from sparsefluid.trainer._training._request import Request
distributed.init()
request = Request(sys.argv[1], Options(label=0, numeric="{_NUMBERS}"))
distributed.barrier()
start = time.perf_counter()
Loader(request.recipe, keeps_ids=True).load(request.sources)
distributed.on_rank_zero(lambda: print((time.perf_counter() - start) * 1e3))
"""

Command = list[object]


class Run(NamedTuple):
    ms: float
    peak: int  # Of resident memory.
    printed: Any


def from_file_to_model(device: str) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        folder, size = Path(name), f"{ROWS:,} rows"
        log, model = write_log(folder / "log.tsv", ROWS), folder / "model"
        text = write_log(folder / "log.vw", ROWS, for_vowpal_wabbit=True)
        vw = [sys.executable, "-m", "vowpalwabbit", "--quiet", "--loss_function=logistic", "-b24"]
        vw += [f"--data={text}", f"--final_regressor={folder / 'model.vw'}"]
        runs = _in_turns(
            {
                "arrow": [sys.executable, "-c", _BARE_PARSE, log],
                "lr": _training([log], model, device, "--model=lr"),
                "vw": [*vw],
                "fm": _training([log], model, device),
                "vw cached": [*vw, f"--cache_file={folder / 'cache.vw'}"],
                "fm cached": _training([log], model, device, f"--cache={folder / 'cache'}"),
            }
        )
        runs["torch"] = _run(
            [sys.executable, "-m", peer.__name__, log, folder / "model.pt", device]
        )
        ours, theirs = runs["fm"].printed["valid"]["auc"], runs["torch"].printed["auc"]
        say(f"trainer: AUC {ours:.4f}; PyTorch's {theirs:.4f}, in {runs['torch'].peak >> 20:,} MiB")
        if ours < theirs - _MOST_AUC_GAP or runs["fm cached"].printed["valid"]["auc"] != ours:
            raise RuntimeError("our model is worse than that of torch, or the cache changed it")
        for own, other in (
            ("fm", "arrow"),
            ("fm", "torch"),
            ("lr", "vw"),
            ("fm cached", "vw cached"),
        ):
            yield result(f"trainer {own}", peer.WIDTH, size, other, runs[own].ms, runs[other].ms)
        _say_memory(runs["fm"], model)
        _say_memory(_run(_training([log] * 10, model, device)), model)  # But no more keys.

        mpirun = ["mpirun", "--allow-run-as-root", "--bind-to", "hwthread", "--use-hwthread-cpus"]
        reading = {n: [*mpirun, "-n", n, sys.executable, "-c", _READING, log] for n in "12"}
        rounds = [[_run(command).printed for command in reading.values()] for _ in range(_ROUNDS)]
        one, two = map(statistics.median, zip(*rounds, strict=True))
        yield result("two ranks read", 0, size, "one rank", two, one)


def _training(logs: list[Path], out: Path, device: str, *options: str) -> Command:
    return [
        *(sys.executable, "-m", "sparsefluid", "train", *logs, "--label=0", "--numeric", _NUMBERS),
        *("--epochs=1", f"--rate={peer.RATE}", f"--l2={peer.L2}", f"--batch-size={peer.BATCH}"),
        *(f"--device={device}", f"--out={out}", "--overwrite", "--json", *options),
    ]


def _in_turns(commands: dict[str, Command]) -> dict[str, Run]:
    """The median of each, after a round that fills the caches."""
    _, *rounds = ({name: _run(its) for name, its in commands.items()} for _ in range(1 + _ROUNDS))
    return {
        name: sorted((runs[name] for runs in rounds), key=lambda run: run.ms)[_ROUNDS // 2]
        for name in commands
    }


def _run(command: Command) -> Run:
    # The allocator's settings are for PyTorch, and would hide what memory we give back.
    plain = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    with tempfile.NamedTemporaryFile() as peak:
        start = time.perf_counter()
        done = subprocess.run(
            ["time", "-f%M", "-o", peak.name, *map(str, command)],
            env=None if peer.__name__ in command else plain,
            capture_output=True,
            text=True,
        )
        if done.returncode != 0:
            raise RuntimeError(done.stderr)
        ms = (time.perf_counter() - start) * 1e3
        return Run(ms, int(peak.read()) << 10, json.loads(done.stdout or "null"))


def _say_memory(run: Run, folder: Path) -> None:
    model = sum(file["bytes"] for file in fluid.io.inspect(folder / "checkpoints")["checkpoints"])
    say(
        f"trainer: {run.printed['rows']:,} rows in {run.ms / 1e3:.1f} s; the peak is "
        f"{(run.peak - model) >> 20:,} MiB beyond the model's {model >> 20:,} MiB"
    )
