"""Keeps what a server's workers report together: their Prometheus metrics, and any damage.

The workers add their metrics up through the folder in PROMETHEUS_MULTIPROC_DIR.
"""

import mmap
from types import SimpleNamespace

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from sparsefluid._runtime._data import Version

_BUCKETS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1)

_requests = Counter("sparsefluid_requests", "Requests for scores or items.", ["status"])
_answered = _requests.labels(200)
_seconds = Histogram("sparsefluid_request_seconds", "Their time.", buckets=_BUCKETS)
_rows = Counter("sparsefluid_rows", "Rows scored.")
_ids = Counter("sparsefluid_ids", "Ids in those rows.")
_unknown_ids = Counter("sparsefluid_unknown_ids", "Ids that had no row.")


def count_request(status: int, seconds: float) -> None:
    (_answered if status == 200 else _requests.labels(status)).inc()
    _seconds.observe(seconds)


def count_rows(rows: int, ids: int, unknown_ids: int) -> None:
    _rows.inc(rows)
    _ids.inc(ids)
    _unknown_ids.inc(unknown_ids)


def metrics_page(version: int, has_problem: bool) -> bytes:
    metrics = list(MultiProcessCollector(CollectorRegistry()).collect())  # type: ignore[no-untyped-call]
    totals = {sample.name: sample.value for metric in metrics for sample in metric.samples}
    share = totals["sparsefluid_unknown_ids_total"] / (totals["sparsefluid_ids_total"] or 1)
    for name, about, value in [
        ("unknown_id_share", "The share of all ids so far that had no row.", share),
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
