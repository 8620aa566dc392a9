"""Sends a module's lookups to its tables, whether those are whole or sharded."""

import contextlib
from collections.abc import Callable, Sequence

import torch

from .._lookups import Request, device_of, look_up
from .._parameter import is_table
from .._programs import Runner
from ._lookups import look_up_sharded
from ._routing import Router
from ._shards import Shards, shards_of

Requests = Callable[[], Sequence[Request]]


class Dispatcher:
    """`tables` are all those that the module could look up, and `make` checks its arguments."""

    def __init__(self) -> None:
        self._runner, self._router = Runner(ends_steps=False), Router()

    def look_up(self, tables: Sequence[object], make: Requests) -> list[torch.Tensor]:
        shards = _shards_among(tables)
        if shards is None:
            requests = make()
            return look_up(self._runner, requests) if requests else []
        with lookups_in(tables):
            requests = make()
            return look_up_sharded(shards, self._router, requests) if requests else []

    def prefetch(self, tables: Sequence[object], make: Requests) -> None:
        shards = _shards_among(tables)
        if shards is None and not any(is_table(t) and t.spec.memory_limit for t in tables):
            return
        try:
            requests = make()
            device_of(requests)
        except (KeyError, TypeError, ValueError):
            return  # The call itself will raise, and can tell the other ranks.
        for request in requests:
            request.table.prefetch(request.batch.keys)
        if shards:
            self._router.start(requests, shards.size)


def lookups_in(tables: Sequence[object]) -> contextlib.AbstractContextManager[None]:
    shards = _shards_among(tables)
    return shards.lookups("a lookup outside the model") if shards else contextlib.nullcontext()


def _shards_among(tables: Sequence[object]) -> Shards | None:
    found = set(map(shards_of, tables))
    if len(found) > 1:
        raise RuntimeError(
            "only some of a collection's tables are sharded. Wrap the model in "
            "DistributedModelParallel again after adding one"
        )
    return found.pop() if found else None
