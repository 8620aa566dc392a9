"""Finds the distinct keys of some lookups and their owners, perhaps ahead of time."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch

from ... import _native
from .._batches import Batch
from .._devices import borrowed, on_current_stream
from .._lookups import Request

_BATCHES_AHEAD = 4


def groups_of(requests: Sequence[Request]) -> list[list[int]]:
    """The numbers of the requests whose keys travel together."""
    groups: dict[Any, list[int]] = {}
    for i, request in enumerate(requests):
        alike = id(request.table), request.grows, request.batch.padding
        groups.setdefault(i if tallies_uses(request) else alike, []).append(i)
    return list(groups.values())


def tallies_uses(request: Request) -> bool:
    """What a bounded table admits and evicts depends on the order of the lookups."""
    spec = request.table.spec
    return request.grows and (spec.min_count > 1 or spec.max_keys > 0 or spec.eviction == "lfu")


class Router:
    """Each module has one. A copy of it has routed nothing."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ahead: deque[tuple[Sequence[Request], Future[list[_native.RoutedLookups]]]] = deque(
            maxlen=_BATCHES_AHEAD
        )

    def __reduce__(self) -> tuple[type["Router"], tuple[()]]:
        return Router, ()

    def start(self, requests: Sequence[Request], ranks: int) -> None:
        device, stream = requests[0].batch.keys.device, None
        if device.type == "cuda":
            stream = torch.cuda.Stream(device)
            stream.wait_stream(torch.cuda.current_stream(device))

        def route() -> list[_native.RoutedLookups]:
            if stream is None:
                return _route(requests, ranks)
            torch.cuda.set_device(device)  # A new thread starts on GPU 0, and would open it.
            with torch.cuda.stream(stream):
                return _route(requests, ranks)

        worker = ThreadPoolExecutor(1, "sparsefluid-routing")
        with self._lock:
            self._ahead.append((requests, worker.submit(route)))
        worker.shutdown(wait=False)

    def routes(self, requests: Sequence[Request], ranks: int) -> list[_native.RoutedLookups]:
        """One for each of `groups_of(requests)`."""
        with self._lock:
            for i, (announced, routed) in enumerate(self._ahead):
                if len(announced) == len(requests) and all(map(_are_alike, announced, requests)):
                    del self._ahead[i]
                    return routed.result()
        return _route(requests, ranks)


def _route(requests: Sequence[Request], ranks: int) -> list[_native.RoutedLookups]:
    with on_current_stream(requests[0].batch.keys.device):
        return [
            _native.RoutedLookups(
                [_native_batch(requests[i].batch) for i in group],
                requests[group[0]].batch.padding,
                ranks,
                tallies_uses(requests[group[0]]),
            )
            for group in groups_of(requests)
        ]


def _native_batch(batch: Batch) -> tuple[_native.Variable, int, _native.Tensor | None]:
    weights = None if batch.weights is None else borrowed(batch.weights)
    return batch.fed_keys(), int(batch.pooling), weights


def _are_alike(announced: Request, made: Request) -> bool:
    """By their values, since the caller may have changed its tensors meanwhile."""
    return (
        announced.table is made.table
        and announced.grows == made.grows
        and announced.batch.equals(made.batch)
    )
