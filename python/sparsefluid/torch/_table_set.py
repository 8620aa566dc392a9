"""Tables that are looked up together: where their rows come from, and where gradients go."""

import abc
import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch

from .. import _native
from .._runtime._process_group import ALONE, ProcessGroup
from ._batches import Batch
from ._devices import borrowed, on_current_stream
from ._parameter import TableParameter, is_table


@dataclass
class Request:
    """One lookup, as a module asks for it."""

    table: TableParameter
    grows: bool
    batch: Batch
    finish: Callable[[torch.Tensor], torch.Tensor]  # From the rows or bags to the module's result.
    samples: int | None  # The size of the result's first axis, unless it is nested or one row.
    feature: int = 0  # Its number in its collection.
    masks_missing: bool = False  # Whether the keys that read as zeros must be told from the others.

    def result_from(self, rows: torch.Tensor) -> torch.Tensor:
        result = self.finish(rows)
        return result.to(self.table.dtype) if self.table.spec.stored_as else result

    def may_miss_keys_that_come_later(self) -> bool:
        return (self.table.spec.min_count > 1 or not self.grows) and self.table.requires_grad


@dataclass
class Call:
    """Lookups in one table that are made together. It holds no tensor of PyTorch's graph."""

    table: TableParameter
    grows: bool
    masks_missing: bool
    batches: dict[int, Batch]  # By feature. All have one padding.
    pulled: tuple[_native.RoutedLookups, _native.Reply] | None = None  # From a sharded table.

    def native(self) -> _native.Lookups:
        batches = list(self.batches.values())
        return _native.Lookups(
            self.table.table, self.grows, list(map(Batch.native, batches)), batches[0].padding
        )

    def without_rows(self) -> "Call":
        """Returns what the backward pass needs."""
        pulled = self.pulled and (self.pulled[0], self.pulled[1].without_rows())
        return Call(self.table, self.grows, self.masks_missing, self.batches, pulled)


def calls_of(requests: Sequence[Request], goes_alone: Callable[[Request], bool]) -> list[Call]:
    """A table's lookups share a call for as long as they are alike, and so keep their order."""
    calls: list[Call] = []
    latest: dict[int, tuple[object, Call]] = {}
    for request in requests:
        kind = object() if goes_alone(request) else (request.grows, request.batch.padding)
        latest_kind, call = latest.get(id(request.table), (None, None))
        if call is None or kind != latest_kind:
            calls.append(call := Call(request.table, request.grows, request.masks_missing, {}))
            latest[id(request.table)] = kind, call
        call.batches[request.feature] = request.batch
    return calls


class TableSet(ProcessGroup):
    """Whole tables, whose group is this one process. `_lookups` reads them in place."""

    def lookups(self) -> contextlib.AbstractContextManager[None]:
        """Returns the block in which a module checks its arguments and looks them up."""
        return contextlib.nullcontext()

    def prefetch(self, caller: torch.nn.Module, requests: Sequence[Request]) -> None:
        for request in requests:
            if request.table.spec.memory_limit:
                with on_current_stream(request.table.home):
                    _native.TableHandle(request.table.table).prefetch(borrowed(request.batch.keys))


class PulledSet(TableSet, abc.ABC):
    """The tables of a larger group, whose rows are fetched from their owners. See `Shards`."""

    @abc.abstractmethod
    def fetch(self, caller: torch.nn.Module, requests: Sequence[Request]) -> list[Call]:
        """Returns calls that are ready to be read."""

    @abc.abstractmethod
    def read(self, calls: Sequence[Call]) -> list[_native.Tensor]:
        """Returns each batch's rows or bags. Reading the calls again adds and counts no key."""

    @abc.abstractmethod
    def add_gradients(self, call: Call, gradients: Sequence[torch.Tensor | None]) -> None:
        """Takes the gradient of each of the call's results, or None if the loss did not use it."""


WHOLE_TABLES = TableSet(ALONE.native)


def set_of(weights: Iterable[object]) -> TableSet:
    """Takes all the tables that a module could look up."""
    found = {table.group or WHOLE_TABLES for table in weights if is_table(table)}
    if len(found) > 1:
        raise RuntimeError(
            "only some of a collection's tables are sharded. Wrap the model in "
            "DistributedModelParallel again after adding one"
        )
    tables = found.pop() if found else WHOLE_TABLES
    assert isinstance(tables, TableSet)
    return tables
