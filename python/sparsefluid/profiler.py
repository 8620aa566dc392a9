"""Where a step's time goes."""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator

from . import _native
from ._runtime._paths import local_path

__all__ = ["profile"]


@contextlib.contextmanager
def profile(path: str | os.PathLike[str] | None = None) -> Iterator[None]:
    """Times every op that runs inside the block, on any thread, and then prints two tables.

    The first has the time by type of op. The second has each op with its layer, such as "fc_0", and
    the line that added it. A fused op is listed under the first of the ops that it replaces.

    `path` gets a Chrome trace, which Perfetto opens. On CUDA each op is also an NVTX range, and is
    waited for, so a profiled step is slower than a plain one.
    """
    path = None if path is None else local_path(path)
    _native.start_profiler()
    try:
        yield
    finally:
        events = _native.stop_profiler()
        print(_table(events, f"{'op':40}", lambda event: (f"{event.name:40}", "")))
        if events:
            print("\n" + _table(events, f"{'op':40}{'layer':32}", _op_and_line, "line"))
        if path is not None:
            with open(path, "w", encoding="utf-8") as file:
                json.dump({"traceEvents": [_trace_event(event) for event in events]}, file)


def _table(
    events: list[_native.ProfilerEvent],
    before: str,
    row_of: Callable[[_native.ProfilerEvent], tuple[str, str]],
    after: str = "",
) -> str:
    """`row_of` gives the texts before and after an event's figures, which name its row."""
    rows = defaultdict(list)
    for event in events:
        rows[row_of(event)].append(event.duration_ns)
    whole = max(sum(event.duration_ns for event in events), 1)
    lines = [f"{before}{'calls':>8}{'total ms':>12}{'mean us':>12}{'share':>8}  {after}"]
    for (first, last), times in sorted(rows.items(), key=lambda item: -sum(item[1])):
        total = sum(times)
        lines.append(
            f"{first}{len(times):8}{total / 1e6:12.2f}{total / len(times) / 1e3:12.1f}"
            f"{total / whole:8.1%}  {last}"
        )
    return "\n".join(line.rstrip() for line in lines)


def _op_and_line(event: _native.ProfilerEvent) -> tuple[str, str]:
    line = event.origin.partition(": ")[0].removeprefix(os.getcwd() + os.sep)
    return f"{event.name:39} {event.layer or '-':31} ", line


def _trace_event(event: _native.ProfilerEvent) -> dict[str, object]:
    return {
        "name": event.name,
        "ph": "X",  # A complete event, whose times are in microseconds.
        "ts": event.start_ns / 1e3,
        "dur": event.duration_ns / 1e3,
        "pid": os.getpid(),
        "tid": event.thread,
        "args": {"layer": event.layer, "line": event.origin},
    }
