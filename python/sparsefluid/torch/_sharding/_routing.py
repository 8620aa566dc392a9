"""Finds the distinct keys of some lookups and their owners, perhaps ahead of time."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from weakref import WeakKeyDictionary

import torch

from ... import _native
from .._devices import on_current_stream
from .._table_set import Call, Request, calls_of

_BATCHES_AHEAD = 4

_Ahead = deque[tuple[Sequence[Request], Future[list[_native.RoutedLookups]]]]


def tallies_uses(lookup: Request | Call) -> bool:
    """What a bounded table admits and evicts depends on the order of the lookups."""
    spec = lookup.table.spec
    return lookup.grows and (spec.min_count > 1 or spec.max_keys > 0 or spec.eviction == "lfu")


class Router:
    """Routes keys among that many ranks, and keeps each module's routes until it needs them."""

    def __init__(self, ranks: int) -> None:
        self._ranks, self._lock = ranks, threading.Lock()
        self._ahead: WeakKeyDictionary[torch.nn.Module, _Ahead] = WeakKeyDictionary()

    def start(self, caller: torch.nn.Module, requests: Sequence[Request]) -> None:
        device, stream = requests[0].batch.keys.device, None
        if device.type == "cuda":
            stream = torch.cuda.Stream(device)
            stream.wait_stream(torch.cuda.current_stream(device))

        def route() -> list[_native.RoutedLookups]:
            if stream is None:
                return self._route(requests)
            torch.cuda.set_device(device)  # A new thread starts on GPU 0, and would open it.
            with torch.cuda.stream(stream):
                return self._route(requests)

        worker = ThreadPoolExecutor(1, "sparsefluid-routing")
        with self._lock:
            ahead = self._ahead.setdefault(caller, deque(maxlen=_BATCHES_AHEAD))
            ahead.append((requests, worker.submit(route)))
        worker.shutdown(wait=False)

    def routes(
        self, caller: torch.nn.Module, requests: Sequence[Request]
    ) -> list[_native.RoutedLookups]:
        """Returns one for each of `calls_of(requests, tallies_uses)`."""
        with self._lock:
            for i, (announced, routed) in enumerate(self._ahead.get(caller, ())):
                if len(announced) == len(requests) and all(map(_are_alike, announced, requests)):
                    del self._ahead[caller][i]
                    return routed.result()
        return self._route(requests)

    def _route(self, requests: Sequence[Request]) -> list[_native.RoutedLookups]:
        with on_current_stream(requests[0].batch.keys.device):
            calls = calls_of(requests, tallies_uses)
            return _native.route(
                [(call.native(), tallies_uses(call)) for call in calls], self._ranks
            )


def _are_alike(announced: Request, made: Request) -> bool:
    """Compares values, since the caller may have changed its tensors meanwhile."""
    return (
        announced.table is made.table
        and announced.grows == made.grows
        and announced.batch.equals(made.batch)
    )
