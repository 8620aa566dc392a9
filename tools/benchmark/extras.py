"""Measurements beyond the standard cells. Each runs only when it is named."""

import re
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import sparsefluid as fluid
from sparsefluid import _native, layers

from . import ours
from .cells import CTR_SLOTS, SETS, Cell, keys_of, standard_cells
from .timing import ROUNDS, Result, median_ms, result, say
from .workloads import compare


def odd_shapes(device: str) -> Iterator[Result]:
    """Shows that nothing is special to the standard sizes or ids."""
    usual = standard_cells(device, "train")[0]
    cells = {
        **{f"width {width}": replace(usual, width=width) for width in (1, 10, 100)},
        "empty bags": replace(usual, bag_lengths=(0, 0, 0, 1, 0, 3)),
        "long bags": replace(usual, bag_lengths=(50_000, 1)),
        "batch of 256": replace(usual, count=256 * 16),
        "in cache": replace(usual, rows=4096),
        "one id": replace(usual, distribution="same"),
    }
    for name, cell in cells.items():
        for workload in ("lookup", "pooled", "merge", "train"):
            ms = compare(workload, cell, is_standard=False)
            yield result(
                "odd shapes", cell.width, f"{workload}, {name}", "torch", ms["ours"], ms["torch"]
            )


def scaling(device: str) -> Iterator[Result]:
    """Ten times the ids, beside ten calls: a speedup of 10/12 is twelve times one call's time."""
    for cell in standard_cells(device, "train")[:2]:
        for workload in ("lookup", "pooled", "merge", "scatter", "split", "growing train"):
            ms = median_ms(
                {
                    "large": ours.contender(workload, replace(cell, count=10 * cell.count)).step,
                    "usual": ours.contender(workload, cell).step,
                }
            )
            case = f"{workload}, {cell.distribution}"
            yield result("scaling", cell.width, case, "10 calls", ms["large"], 10 * ms["usual"])


def bfloat16(device: str) -> Iterator[Result]:
    """Rows in 16 bits, and then products, each beside our own float32."""
    wide = [cell for cell in standard_cells(device, "train") if cell.width >= 64]
    cases = [("rows", "growing train", c, replace(c, stored_as="bfloat16")) for c in wide]
    cases += [
        ("products", "ctr", c, replace(c, precision="bfloat16"))
        for c in standard_cells(device, "ctr")
    ]
    for name, workload, usual, cell in cases:
        ms = median_ms(
            {
                "ours": ours.contender(workload, cell).step,
                "usual": ours.contender(workload, usual).step,
            }
        )
        yield result(f"bfloat16 {name}", cell.width, cell.distribution, "float32", *ms.values())


def small_ctr(device: str) -> Iterator[Result]:
    """`ctr` at 1,024 samples, where a GPU is bound by its launches."""
    cell = replace(standard_cells(device, "ctr")[0], count=1024 * CTR_SLOTS)
    yield result(
        "small ctr", cell.width, cell.distribution, "torch", *compare("ctr", cell).values()
    )


def serial_share(device: str) -> Iterator[Result]:
    """The time that a step spends outside parallel loops, which more cores cannot shorten."""
    for workload in ("growing train", "ctr", "fm", "attention"):
        shares = []
        for cell in standard_cells("cpu", workload):
            step, turns = ours.contender(workload, cell).step, []
            for _ in range(1 + ROUNDS):
                start, in_loops = time.perf_counter_ns(), _native.nanoseconds_in_loops()
                for i in range(SETS):
                    step(i)
                in_loops = _native.nanoseconds_in_loops() - in_loops
                turns.append(1 - in_loops / (time.perf_counter_ns() - start))
            shares.append(statistics.median(turns[1:]))
        each = " ".join(f"{share:.1%}" for share in shares)
        say(f"serial share: {workload:14}{statistics.geometric_mean(shares):6.1%} ({each})")
    yield from ()


def _fill(cell: Cell) -> Iterator[float]:
    """Puts new keys into an empty table until it has `cell.rows`, and yields each step's time."""
    main, startup, scope = fluid.Program(), fluid.Program(), fluid.Scope()
    with fluid.program_guard(main, startup):
        rows = layers.sparse_embedding(layers.data("keys", [1], dtype="int64"), cell.width)
    exe = fluid.Executor(fluid.CUDAPlace(0) if cell.device == "cuda" else fluid.CPUPlace())
    exe.run(startup, scope=scope)
    for first in range(0, cell.rows, cell.count):
        keys = keys_of(np.arange(first, min(first + cell.count, cell.rows)))
        start = time.perf_counter()
        exe.run(main, {"keys": keys}, [rows], scope=scope, return_numpy=False)
        yield (time.perf_counter() - start) * 1e3


def fill(device: str) -> Iterator[Result]:
    """The slowest step on the way to 50 million keys, which is what growth costs a running job."""
    steps = list(_fill(Cell(device, 16, "uniform", 50_000_000, 1 << 18)))
    say(f"fill: {len(steps)} steps in {sum(steps) / 1e3:.1f} s")
    yield result("fill", 16, "slowest step", "median", max(steps), statistics.median(steps))


def resident(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) << 10


def memory(device: str) -> Iterator[Result]:
    """What the process holds while a table of width 64 grows from one to 16 million keys."""
    cell = Cell("cpu", 64, "uniform", 1 << 24, 1 << 13)
    list(_fill(replace(cell, rows=4 * cell.count)))  # So that a step's own buffers exist already.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, overheads, peaks = resident("VmRSS"), [], []
    for step, _ in enumerate(_fill(cell), start=1):
        if (keys := step * cell.count) > 1_000_000:
            held = resident("VmRSS") - before
            overheads.append(held / keys - 4 * cell.width)
            peaks.append((resident("VmHWM") - before) / held)
    say(f"memory: {min(overheads):.1f} to {max(overheads):.1f} bytes a key beyond its row")
    say(f"memory: the peak is at most {max(peaks):.3f} times the final size, wherever growth stops")
    yield from ()


def overhead(device: str) -> Iterator[Result]:
    """The executor's own cost, on tensors of one number."""
    place = fluid.CUDAPlace(0) if device == "cuda" else fluid.CPUPlace()
    exe, feed, length = fluid.Executor(place), {"x": np.ones((1, 1), np.float32)}, 1000

    def chain(ops: int) -> tuple[fluid.Program, list[fluid.Variable]]:
        with fluid.program_guard(program := fluid.Program()):
            x = y = layers.data("x", [1])
            for i in range(ops):
                y = layers.elementwise_add(y, x) if i % 2 else layers.scale(y, 0.5)
        return program, [y]

    (one, first), (many, last) = chain(1), chain(1 + length)
    ms = median_ms(
        {"one": lambda _: exe.run(one, feed, first), "many": lambda _: exe.run(many, feed, last)},
        calls=500,
    )
    say(f"overhead: {ms['one'] * 1e3:.1f} us for a run of one op, with a feed and a fetch")
    say(f"overhead: {(ms['many'] - ms['one']) / length * 1e3:.3f} us for each further op")
    yield from ()
