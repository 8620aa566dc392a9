"""Keeps what a server's workers report together: their Prometheus metrics, and any damage.

The counters are in memory that forks share, so import this before the workers are forked.
"""

import bisect
import itertools
import mmap
from types import SimpleNamespace

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from sparsefluid._runtime._data import SharedCounters, Version

_BUCKETS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0)
_STATUSES = 600
_ROWS, _IDS, _UNKNOWN_IDS, _NANOSECONDS = range(4)

_by_status, _by_time = SharedCounters(_STATUSES), SharedCounters(len(_BUCKETS) + 1)
_totals = SharedCounters(_NANOSECONDS + 1)


def count_request(status: int, seconds: float) -> None:
    _by_status.add(status, 1)
    _by_time.add(bisect.bisect_left(_BUCKETS, seconds), 1)
    _totals.add(_NANOSECONDS, int(seconds * 1e9))


def count_rows(rows: int, ids: int, unknown_ids: int) -> None:
    _totals.add(_ROWS, rows)
    _totals.add(_IDS, ids)
    _totals.add(_UNKNOWN_IDS, unknown_ids)


def metrics_page(version: int, has_problem: bool) -> bytes:
    rows, ids, unknown_ids, nanoseconds = _totals.values()
    about = "Requests for scores or items."
    requests = CounterMetricFamily("sparsefluid_requests", about, labels=["status"])
    for status, count in enumerate(_by_status.values()):
        if count or status == 200:
            requests.add_metric([str(status)], count)
    times = HistogramMetricFamily("sparsefluid_request_seconds", "Their time.")
    bounds, counts = [*map(str, _BUCKETS), "+Inf"], itertools.accumulate(_by_time.values())
    times.add_metric([], list(zip(bounds, counts, strict=True)), nanoseconds / 1e9)
    metrics: list[Metric] = [requests, times]
    for name, about, total in [
        ("rows", "Rows scored.", rows),
        ("ids", "Ids in those rows.", ids),
        ("unknown_ids", "Ids that had no row.", unknown_ids),
    ]:
        metrics.append(CounterMetricFamily(f"sparsefluid_{name}", about, total))
    for name, about, value in [
        (
            "unknown_id_share",
            "The share of all ids so far that had no row.",
            unknown_ids / (ids or 1),
        ),
        ("model_version", "The version in use.", version),
        ("model_problem", "1 if it is damaged, or a newer one cannot be used.", has_problem),
    ]:
        metrics.append(GaugeMetricFamily(f"sparsefluid_{name}", about, value))
    return generate_latest(SimpleNamespace(collect=lambda: metrics))


class Damage:
    """The error of the last damaged block that any worker met. Make it before they are forked."""

    def __init__(self) -> None:
        self._shared = mmap.mmap(-1, mmap.PAGESIZE)

    def note(self, version: Version, message: str) -> None:
        record = f"{version.base_id}\n{message}".encode(errors="replace")[: len(self._shared)]
        self._shared[:] = record.ljust(len(self._shared), b"\0")

    def of(self, version: Version) -> str | None:
        """Returns the error, if it was in that version's base."""
        base, _, message = self._shared[:].rstrip(b"\0").decode(errors="replace").partition("\n")
        return message if message and base == version.base_id else None
