"""Looks any number of batches up, as one node of PyTorch's graph."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, Protocol

import torch

from .. import _native
from ._devices import as_torch, on_current_stream, one_device
from ._gradients import prepare_to_add
from ._jagged import Window
from ._parameter import TableParameter, gradient_of, is_table, note_gradients
from ._recomputation import Regions, is_in_backward, refuse_unknown_repeat
from ._table_set import WHOLE_TABLES, Call, PulledSet, Request, TableSet, set_of

# What `_native.ModuleLookups` must know of a module: its table's gradient, whether the table trains
# and whether it grows, its padding, its pooling, and whether offsets include the last bag's end.
Settings = tuple[_native.TableGradient, bool, bool, int | None, int, bool]

_requires_grad, _dtype_of = attrgetter("requires_grad"), attrgetter("dtype")


def look_up_as_given(
    tables: Sequence[TableParameter],
    settings: Sequence[Settings],
    arguments: list[Any],
    windows: Sequence[Window] | None = None,
    joined: bool = False,
) -> Sequence[torch.Tensor] | None:
    """Looks whole tables up, in one native call, and returns each result.

    If `joined`, and they are matrices of one type, it returns one that has all their columns.
    Each entry of `arguments` is the keys, or a tuple of the keys, offsets and weights. It returns
    None, having looked nothing up, if any must first be converted or refused.
    """
    if torch._C._is_tracing() or torch._C._are_functorch_transforms_active():
        return None
    device = tables[0].home
    with on_current_stream(device):
        lookups = _native.ModuleLookups.of(settings, arguments, windows)
        if lookups is None or (joined and not lookups.have_one_height):
            return None
        joined = joined and lookups.can_join
        if joined and lookups.has_halves:
            joined = len(set(map(_dtype_of, tables))) == 1
        results = _read_whole(lookups, tables, joined)
    if not lookups.has_halves:
        return results
    return [rows.to(table.dtype) for rows, table in zip(results, tables, strict=False)]


def look_up(
    tables: TableSet, caller: torch.nn.Module, requests: Sequence[Request]
) -> list[torch.Tensor]:
    """A key that reads as zeros here takes no gradient, and reads so again if this is repeated.

    Call it inside `tables.lookups()`.
    """
    if not requests:
        return []
    device = _device_of(requests)
    rows = (
        _pull_requests(tables, caller, requests, device)
        if isinstance(tables, PulledSet)
        else _read_requests(requests, device)
    )
    return [request.result_from(its) for request, its in zip(requests, rows, strict=True)]


def prefetch(
    weights: Sequence[object], caller: torch.nn.Module, make: Callable[[], Sequence[Request]]
) -> None:
    """`weights` are all the tables that the caller could look up, and `make` checks its input."""
    tables = set_of(weights)
    if tables is WHOLE_TABLES and not any(is_table(t) and t.spec.memory_limit for t in weights):
        return
    try:
        requests = make()
        _device_of(requests)
    except (KeyError, TypeError, ValueError):
        return  # The call itself will raise, and can tell the other ranks.
    if requests:
        tables.prefetch(caller, requests)


def _device_of(requests: Sequence[Request]) -> torch.device:
    devices = (device for r in requests for device in (r.table.home, r.batch.keys.device))
    return one_device(devices, "tables and keys")


def _read_requests(requests: Sequence[Request], device: torch.device) -> Sequence[torch.Tensor]:
    settings: list[Settings] = []
    arguments: list[Any] = []
    for request in requests:
        table, (keys, padding, pooling, ends, weights) = request.table, request.batch
        settings.append(
            (table.gradient, table.requires_grad, request.grows, padding, pooling, True)
        )
        keys = keys.as_subclass(torch.Tensor)
        if ends is None:
            arguments.append(keys)
        else:
            weights = None if weights is None else weights.as_subclass(torch.Tensor).to(device)
            arguments.append((keys, torch.from_numpy(ends).to(device), weights))
    with on_current_stream(device):
        lookups = _native.ModuleLookups.of(settings, arguments, None, has_taken_back=True)
        if lookups is None:
            raise TypeError("keys and weights must be tensors whose numbers are in memory")
        return _read_whole(lookups, [request.table for request in requests], is_joined=False)


def _read_whole(
    lookups: _native.ModuleLookups, tables: Sequence[TableParameter], is_joined: bool
) -> Sequence[torch.Tensor]:
    def fetch(_will_repeat: bool) -> _native.ModuleLookups:
        if is_in_backward():
            _require_repeatable(tables)
            lookups.stop_growing()
        return lookups

    if lookups.may_miss_keys:
        found = Regions().recall(lookups, _have_same_keys, fetch)
    else:
        found = fetch(False)
    reading = _WholeReading(found, tables, is_joined)
    return _apply(reading, *tables) if torch.is_grad_enabled() else reading.read()


def _pull_requests(
    tables: PulledSet, caller: torch.nn.Module, requests: Sequence[Request], device: torch.device
) -> list[torch.Tensor]:
    """The other ranks may not be repeating anything, so a repeat must use the earlier rows."""

    def fetch(will_repeat: bool) -> list[Call]:
        trains, is_repeated = will_repeat or torch.is_grad_enabled(), is_in_backward()
        if is_repeated:
            _require_repeatable([request.table for request in requests])
        for request in requests:
            request.grows &= not is_repeated
            request.masks_missing = trains and request.may_miss_keys_that_come_later()
        return tables.fetch(caller, requests)

    asked = [(id(request.table), request.batch.keys) for request in requests]
    calls = Regions().recall(asked, _have_same_keys, fetch)
    outputs = _apply(_PulledReading(tables, calls, device), *(call.table for call in calls))
    rows = dict(zip((feature for call in calls for feature in call.batches), outputs, strict=True))
    return [rows[request.feature] for request in requests]


def _require_repeatable(tables: Sequence[TableParameter]) -> None:
    if any(table.spec.min_count > 1 and table.requires_grad for table in tables):
        refuse_unknown_repeat()


def _have_same_keys(first: Any, second: Any) -> bool:
    """Takes native lookups, or lists of each lookup's table, by `id`, and its keys."""
    if type(first) is not type(second):
        return False
    if isinstance(first, _native.ModuleLookups):
        return first.has_keys_of(second)
    return len(first) == len(second) and all(
        table == other and keys.device == others.device and keys.equal(others)
        for (table, keys), (other, others) in zip(first, second, strict=True)
    )


class _Reading(Protocol):
    """Lookups that are ready to be read. It holds no tensor of PyTorch's graph."""

    tables: Sequence[TableParameter]

    def read(self) -> tuple[torch.Tensor, ...]: ...

    def add_gradients(self, gradients: tuple[Any, ...], is_wanted: list[bool]) -> None:
        """Takes each result's gradient or None, and whether each table is to get its own."""


class _WholeReading:
    __slots__ = ("_is_joined", "_lookups", "tables")

    def __init__(
        self, lookups: _native.ModuleLookups, tables: Sequence[TableParameter], is_joined: bool
    ) -> None:
        self._lookups, self.tables, self._is_joined = lookups, tables, is_joined

    def read(self) -> tuple[torch.Tensor, ...]:
        """Call it under `on_current_stream`."""
        return self._lookups.read(self._is_joined, self._empty)

    def _empty(self, shape: list[int], is_float64: bool) -> torch.Tensor:
        dtype = torch.float64 if is_float64 else torch.float32
        return torch.empty(shape, dtype=dtype, device=self.tables[0].home)

    def add_gradients(self, gradients: tuple[Any, ...], is_wanted: list[bool]) -> None:
        held = list(map(gradient_of, self.tables))
        if any(map(attrgetter("is_shown"), held)):
            of_tables = gradients * len(held) if self._is_joined else gradients
            pairs = zip(held, is_wanted, of_tables, strict=True)
            prepare_to_add(its for its, wanted, rows in pairs if wanted and rows is not None)
        with on_current_stream(self.tables[0].home):
            firsts = self._lookups.add_gradients(
                gradients, self._is_joined, is_wanted, torch._C._current_graph_task_id()
            )
        note_gradients(self.tables, firsts)


class _PulledReading:
    def __init__(self, shards: PulledSet, calls: list[Call], device: torch.device) -> None:
        self._shards, self._calls, self._device = shards, calls, device
        self.tables: Sequence[TableParameter] = [call.table for call in calls]

    def read(self) -> tuple[torch.Tensor, ...]:
        with on_current_stream(self._device):
            results = tuple(map(as_torch, self._shards.read(self._calls)))
        self._calls = [call.without_rows() for call in self._calls]
        return results

    def add_gradients(self, gradients: tuple[Any, ...], is_wanted: list[bool]) -> None:
        remaining = iter(gradients)
        for call, wanted in zip(self._calls, is_wanted, strict=True):
            own = [next(remaining) for _ in call.batches]
            if wanted and any(rows is not None for rows in own):
                self._shards.add_gradients(call, own)


class _LookUp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, reading: _Reading, *_: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.reading = reading
        return reading.read()

    @staticmethod
    @torch.compiler.disable
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[None, ...]:
        tables = ctx.reading.tables
        with torch._C.DisableTorchFunctionSubclass():
            trains = list(map(_requires_grad, tables))
        is_wanted = list(map(bool.__and__, trains, ctx.needs_input_grad[1:]))
        # That holds only in a pass that fills every `grad`, as a plain `backward()` does.
        if not torch.autograd._is_checkpoint_valid():
            pairs = zip(is_wanted, ctx.next_functions, strict=True)
            is_wanted = [wanted and _accumulates_into(leaf) for wanted, (leaf, _) in pairs]
        ctx.reading.add_gradients(gradients, is_wanted)
        return (None,) * (1 + len(tables))


# `Function.apply` would first ask each table whether `torch.func` has wrapped it, in Python.
_apply: Callable[..., tuple[torch.Tensor, ...]] = super(torch.autograd.Function, _LookUp).apply


def _accumulates_into(leaf: torch.autograd.graph.Node | None) -> bool:
    """Whether this backward pass would add to the `grad` of an ordinary parameter."""
    try:
        return leaf is not None and torch._C._will_engine_execute_node(leaf)
    except RuntimeError:  # Its answer for a parameter whose gradient `autograd.grad` is to return.
        raise RuntimeError(
            "torch.autograd.grad cannot return the gradient of a sparsefluid table. Ask it for "
            "dense_parameters(model) or for the looked-up rows, or call backward() and read "
            "weight.grad"
        ) from None
