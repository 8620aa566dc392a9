"""What a memory limit costs. Ids never repeat as a set, and the spill files are in TMPDIR."""

import itertools
import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from . import ours
from .cells import SETS, Cell, standard_cells
from .peers import torch_peer
from .timing import ROUNDS, Contender, Result, check_agreement, median_ms, result, say
from .workloads import Times, with_fresh_memory

KEYS = 1 << 24
_TIMED_STEPS = (1 + ROUNDS) * SETS
_IDS_TO_WARM_UP = 1 << 24  # By then the hit rate is steady.


def beyond_memory(device: str) -> Iterator[Result]:
    ctr, cells = standard_cells(device, "ctr")[0], standard_cells(device, "train")
    wide = Cell(device, 64, "skewed", KEYS, cells[0].count)
    cases = [
        ("ctr", partial(_beside_resident, "growing ctr", _with_a_tenth_resident(ctr))),
        ("growing train", partial(_beside_pytorch, _with_a_tenth_resident(wide))),
    ]
    if device == "cpu":
        uniform = replace(_with_a_tenth_resident(wide), distribution="uniform", sets=1 + SETS)
        cases.append(("10,000 rows from disk", partial(_beside_the_disk, uniform)))
    for case, measure in cases:
        (_, mine), (peer, theirs) = with_fresh_memory(device, measure).items()
        yield result("tiered", 16 if case == "ctr" else 64, case, peer, mine, theirs)
    for cell in cells:
        ample = replace(cell, memory_limit=1 << 40)
        ms = with_fresh_memory(device, partial(_beside_resident, "growing train", ample))
        yield result("under the limit", cell.width, cell.distribution, "resident", *ms.values())


def _with_a_tenth_resident(cell: Cell) -> Cell:
    bytes_each = 2 * 4 * cell.width + 80  # A row, its Adagrad state, and the table's own share.
    sets = _IDS_TO_WARM_UP // cell.count + _TIMED_STEPS
    return replace(cell, rows=KEYS, memory_limit=KEYS // 10 * bytes_each, sets=sets)


def _beside_resident(workload: str, cell: Cell) -> Times:
    resident = ours.contender(workload, replace(cell, memory_limit=None))
    contenders = {"ours": ours.contender(workload, cell), "resident": resident}
    check_agreement(contenders)
    return _once_warm(cell, contenders)


def _beside_pytorch(cell: Cell) -> Times:
    """One after the other, since PyTorch's table would push our file out of the page cache."""
    makers = {
        "ours": partial(ours.contender, "growing train"),
        "torch": partial(torch_peer.contender, "train"),
    }
    small = replace(cell, rows=KEYS // 16, memory_limit=KEYS // 16 * 100, sets=1 + SETS)
    check_agreement({name: make(small) for name, make in makers.items()})
    return {name: _once_warm(cell, {name: make(cell)})[name] for name, make in makers.items()}


def _once_warm(cell: Cell, contenders: dict[str, Contender]) -> Times:
    def in_order(contender: Contender) -> Callable[[int], object]:
        sets = itertools.cycle(range(cell.sets))
        return lambda _: contender.step(next(sets))

    os.sync()  # The disk would otherwise still be writing what filled the table.
    steps = {name: in_order(contender) for name, contender in contenders.items()}
    for i, step in itertools.product(range(cell.sets - _TIMED_STEPS), steps.values()):
        step(i)
    before = sum(map(_misses, contenders.values()))
    times = median_ms(steps)
    if misses := sum(map(_misses, contenders.values())) - before:
        say(f"tiered: {misses / _TIMED_STEPS / cell.count:.1%} of the ids miss")
    return times


def _misses(contender: Contender) -> int:
    return int(contender.table.cache_stats()["misses"]) if contender.table else 0


def _beside_the_disk(cell: Cell) -> Times:
    """The peer is fio, with 256 direct reads of a page in flight, on the same file."""
    mine = ours.contender("growing train", cell)
    open_files = Path(f"/proc/{os.getpid()}/fd").iterdir()
    (path,) = [link for link in open_files if "sparsefluid-spill" in link.resolve().name]
    fio = ["fio", "--name=peer", f"--filename={path}", "--readonly", "--rw=randread", "--bs=4k"]
    fio += ["--direct=1", "--ioengine=libaio", "--iodepth=256", "--runtime=2", "--time_based"]
    times = []
    for i in range(ROUNDS):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        before, start = _misses(mine), time.perf_counter()
        mine.step(i)
        seconds, rows = time.perf_counter() - start, _misses(mine) - before
        report = json.loads(subprocess.check_output([*fio, "--output-format=json"]))
        times.append((1e7 * seconds / rows, 1e7 / report["jobs"][0]["read"]["iops"]))
    return dict(zip(("ours", "fio"), map(statistics.median, zip(*times, strict=True)), strict=True))
