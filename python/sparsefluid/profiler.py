"""Where a step's time goes."""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Iterator

from . import _native
from ._runtime._paths import local_path

__all__ = ["profile"]


@contextlib.contextmanager
def profile(path: str | os.PathLike[str] | None = None) -> Iterator[None]:
    """Times every op that runs inside the block, on any thread, and then prints the time by op.

    `path` gets a Chrome trace, which Perfetto opens. On CUDA each op is also an NVTX range, and is
    waited for, so a profiled step is slower than a plain one.
    """
    path = None if path is None else local_path(path)
    _native.start_profiler()
    try:
        yield
    finally:
        events = _native.stop_profiler()
        print(_table(events))
        if path is not None:
            with open(path, "w", encoding="utf-8") as file:
                json.dump({"traceEvents": [_trace_event(event) for event in events]}, file)


def _table(events: list[_native.ProfilerEvent]) -> str:
    by_op = defaultdict(list)
    for event in events:
        by_op[event.name].append(event.duration_ns)
    whole = max(sum(event.duration_ns for event in events), 1)
    lines = [f"{'op':40}{'calls':>8}{'total ms':>12}{'mean us':>12}{'share':>8}"]
    for name, times in sorted(by_op.items(), key=lambda item: -sum(item[1])):
        total = sum(times)
        lines.append(
            f"{name:40}{len(times):8}{total / 1e6:12.2f}{total / len(times) / 1e3:12.1f}"
            f"{total / whole:8.1%}"
        )
    return "\n".join(lines)


def _trace_event(event: _native.ProfilerEvent) -> dict[str, object]:
    return {
        "name": event.name,
        "ph": "X",  # A complete event, whose times are in microseconds.
        "ts": event.start_ns / 1e3,
        "dur": event.duration_ns / 1e3,
        "pid": os.getpid(),
        "tid": event.thread,
    }
