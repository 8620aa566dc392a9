"""A model's sharded tables, and the collectives that keep its ranks in step.

Ranks need not make the same lookups. Each pull serves whichever ranks have one, and a rank that has
finished its forward pass goes on answering until all have. A backward pass ends with one push.
"""

import contextlib
import itertools
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge

from ... import _native
from ...distributed import _torch_transport
from .._devices import borrowed, on_current_stream, one_device
from .._parameter import TableParameter
from .._recomputation import is_in_backward
from .._storage import current_head
from .._table_set import Call, PulledSet, Request, calls_of
from ._edits import require_same_edits
from ._routing import Router, tallies_uses

NOT_AVERAGED_OVER_RANKS = (
    "a wrapped model, or a method or part of it, was called directly, so its dense gradients would "
    "not be averaged over the ranks. Call the DistributedModelParallel, or turn gradients off"
)

# What `_native.pull` and `_native.push` take for each call.
_Asking = tuple[_native.RoutedLookups, int, bool, int, bool]
_CallGradients = tuple[
    int, tuple[_native.RoutedLookups, _native.Reply], list[_native.Tensor | None]
]


class Shards(PulledSet):
    """Its lock is held through a pass, and comes before those of the tables."""

    def __init__(self, torch_group: Any) -> None:
        native = _native.ProcessGroup()
        native.join(_torch_transport.beside(torch_group))
        super().__init__(native)
        self.torch_group = torch_group
        self.tables: list[TableParameter] = []
        self.replicated: list[torch.Tensor] = []  # The dense parameters that DDP averages.
        self.has_wrapped_pass = False  # Whether the wrapper has run since the last push.
        self._has_bare_lookup = False  # Whether a lookup has been made outside it since then.
        self._lock, self._router = threading.RLock(), Router(self.size)
        self._intent: str | None = None  # Of the pass that is under way.
        self._memory = _native.PullMemory()
        self._remembers = False  # Whether owners keep the keys of that pass's pulls.
        self._gradients: list[_CallGradients] | None = None  # If a push is due.
        self._pushes = itertools.count()

    def divide(self, tables: Sequence[TableParameter]) -> None:
        """If that fails on any rank, all of them keep their tables as they were."""
        with self.together("\n".join(["sharding a model's tables", *map(_described, tables)])):
            device, shards = _device_of([*self.tables, *tables]), []
            for table in tables:
                if table.gradient.exists:
                    raise RuntimeError(
                        "a table has a gradient; call zero_grad() before sharding it"
                    )
                with on_current_stream(device):
                    shards.append(_native.divide(self.native, table.table))
            counts = self.all_gather("dividing tables", [table.updates for table in tables])
        for table, shard, *updates in zip(tables, shards, *counts, strict=True):
            table.table.become(shard)
            table.updates, table.last_saved = next(filter(None, updates), Counter()), None
            table.spec = table.spec.drawing_as(current_head(shard, table.updates))
            table.group, table.number = self, len(self.tables)
            self.tables.append(table)

    @contextlib.contextmanager
    def lookups(self, intent: str = "a lookup outside the model") -> Iterator[None]:
        """The outermost such block ends on all ranks together, or raises on all."""
        if is_in_backward():  # Checkpointed code is being repeated.
            yield
            return
        with self._lock:
            if self._intent is not None:
                yield
                return
            with_gradients = "with" if torch.is_grad_enabled() else "without"
            self._intent = f"{intent}, {with_gradients} gradients"
            self._remembers = torch.is_grad_enabled()
            self._has_bare_lookup |= torch.is_grad_enabled() and not self.has_wrapped_pass
            self._gradients = None  # A backward pass that failed may have left some.
            try:
                for table in self.tables:  # Another rank's lookup may be the next to reach it.
                    table.take_back_failed_step()
                require_same_edits(self, self.tables)
                yield
                self._answer_until_all_finish()
            except Exception as error:
                self.fail(error)
            finally:
                self._intent, self._remembers = None, False

    @property
    def is_in_a_pass(self) -> bool:
        return self._intent is not None or is_in_backward()

    def prefetch(self, caller: torch.nn.Module, requests: Sequence[Request]) -> None:
        super().prefetch(caller, requests)
        self._router.start(caller, requests)

    def fetch(self, caller: torch.nn.Module, requests: Sequence[Request]) -> list[Call]:
        calls, routes = calls_of(requests, tallies_uses), self._router.routes(caller, requests)
        replies = self._pull(list(map(self._asking, calls, routes))) or []
        for call, routed, reply in zip(calls, routes, replies, strict=True):
            call.pulled = routed, reply
        return calls

    def read(self, calls: Sequence[Call]) -> list[_native.Tensor]:
        return _native.pool_pulled([call.pulled for call in calls if call.pulled])

    def _asking(self, call: Call, routed: _native.RoutedLookups) -> _Asking:
        order = min(call.batches) if tallies_uses(call) else 0
        return routed, call.table.number, call.grows, order, call.masks_missing

    def _pull(self, requests: Sequence[_Asking]) -> list[_native.Reply] | None:
        intent = self._intent or "a lookup in a backward pass"
        with on_current_stream(_device_of(self.tables)):
            return _native.pull(
                self.native, self._variables(), intent, requests, self._memory, self._remembers
            )

    def push_after_backward(self, *_: Any) -> None:
        """Called in a backward pass. The first call is in the outermost one, if they nest."""
        if self._gradients is None:
            self._gradients = []
            torch.autograd.Variable._execution_engine.queue_callback(self._push)

    def add_gradients(self, call: Call, gradients: Sequence[torch.Tensor | None]) -> None:
        if self._has_bare_lookup and not self.has_wrapped_pass and self._trains_replicas():
            raise RuntimeError(NOT_AVERAGED_OVER_RANKS)
        self.push_after_backward()
        assert self._gradients is not None
        assert call.pulled
        with on_current_stream(call.table.home):
            given = [None if rows is None else borrowed(rows) for rows in gradients]
            self._gradients.append((call.table.number, call.pulled, given))

    def _trains_replicas(self) -> bool:
        """Returns whether the backward pass that is under way reaches a replicated parameter."""
        with torch.enable_grad():
            leaves = [get_gradient_edge(p).node for p in self.replicated if p.requires_grad]
        return self.size > 1 and any(map(torch._C._will_engine_execute_node, leaves))

    def _push(self) -> None:
        self.has_wrapped_pass = self._has_bare_lookup = False
        gradients, self._gradients = self._gradients or [], None
        try:
            if self._intent is not None:  # The forward pass itself has called backward().
                self._answer_until_all_finish()
            with on_current_stream(_device_of(self.tables)):
                received = _native.push(self.native, self._variables(), gradients, self._memory)
                backward_pass = next(self._pushes)
                for number, keys, rows, slots, layout in received:
                    self.tables[number].accumulate(keys, rows, backward_pass, slots, layout)
        except Exception as error:
            self.fail(error)

    def _answer_until_all_finish(self) -> None:
        while self.tables and self._pull([]) is not None:
            pass

    def _variables(self) -> list[_native.Variable]:
        return [table.table for table in self.tables]


def shards_of(table: object) -> Shards | None:
    group = getattr(table, "group", None)
    return group if isinstance(group, Shards) else None


def _device_of(tables: Sequence[TableParameter]) -> torch.device:
    return one_device((table.home for table in tables), "a model's sharded tables")


def _described(table: TableParameter) -> str:
    """Returns what every rank's table must have in common."""
    names = "width", "min_count", "max_waiting", "ttl_steps", "max_keys", "eviction"
    settings = ", ".join(f"{name}={getattr(table.spec, name)}" for name in names)
    return f"a table of {table.dtype} on {table.home.type}, with {settings}"
