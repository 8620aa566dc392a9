"""The parameter that stands for a table among a model's others."""

import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, TypeGuard

import torch

from .. import _native
from .._launchers import HOW_TO_TRAIN_APART, processes_sharing_a_model
from .._runtime._process_group import ProcessGroup
from ._callers import warn
from ._devices import on_current_stream
from ._gradients import ZERO_GRAD, UnreadGradient, merged_rows, prepare_to_add, was_read_as_diverged
from ._rowless import Rowless
from ._sharding._gradients import ShardedGradient
from ._storage import (
    Spec,
    State,
    converted_table,
    new_table,
    set_initializer,
    state_of,
    table_from,
    updates_in,
)

NEEDS_AN_OPTIMIZER = (
    "Give sparsefluid.torch.table_parameters(model) to an optimizer such as "
    "sparsefluid.torch.Adagrad and call its step(), or freeze the table with requires_grad_(False)"
)
IS_ONLY_A_SHARD = (
    "this rank has only a shard of each table, so a state_dict, copy or pickle would lose the "
    "others' rows. Call sparsefluid.torch.save_checkpoint on every rank. load_checkpoint then "
    "fills a model on any number of ranks, or in one process"
)
SHARD_THEM = (
    "Wrap the whole model in sparsefluid.torch.DistributedModelParallel alone, which divides its "
    "tables among the processes"
)
_TOO_MANY_PASSES = 4096

# By `id`, the tables that have had a gradient but no step.
never_stepped: "weakref.WeakValueDictionary[int, TableParameter]" = weakref.WeakValueDictionary()


class TableParameter(Rowless, torch.nn.Parameter):
    """As a tensor it has no rows, and gives only the table's width, type and device.

    Its `grad` has a row for each distinct key, so clipping and `GradScaler` work as ever.
    """

    spec: Spec
    table: _native.Variable
    gradient: _native.TableGradient  # With all else that changes in every step.
    home: torch.device  # Its `device`, which is slow to ask a subclass of tensor for.

    group: ProcessGroup | None = None  # If it is set, the table is this rank's shard.
    number = 0  # Among the group's tables.
    is_edited = False  # Whether a handle has changed the shard since the ranks last compared that.
    has_optimizer = False
    padding_keys: frozenset[int] = frozenset()  # Those of the modules that share it.
    is_renumbered = False  # Whether `from_pretrained` gave some row i another key than i.
    last_saved: "tuple[str, weakref.ref[torch.Tensor]] | None" = None  # The prefix and the head.

    @staticmethod
    def of(spec: Spec, like: torch.Tensor, state: State | None = None) -> "TableParameter":
        self = TableParameter(like.new_empty(0, spec.width), like.requires_grad)
        spec = spec.storing(like.dtype)
        self.table, self.spec = (
            table_from(state, spec, like.device) if state else (new_table(spec, like.device), spec)
        )
        self.gradient, self.home = _native.TableGradient(self.table), like.device
        self.updates = updates_in(state) if state else Counter()
        return self

    @property
    def owner(self) -> "TableParameter":
        return self

    @property
    def updates(self) -> Counter[str]:
        """A copy of how many each kind of optimizer has made, to go with its state."""
        return Counter(self.gradient.updates)

    @updates.setter
    def updates(self, counts: Counter[str]) -> None:
        self.gradient.updates = counts

    @property
    def is_as_loaded(self) -> bool:
        """Whether it has been loaded whole, and has not trained since."""
        return self.gradient.is_as_loaded

    @is_as_loaded.setter
    def is_as_loaded(self, value: bool) -> None:
        self.gradient.is_as_loaded = value

    def key_count(self) -> int:
        return _native.TableHandle(self.table).size()

    def take_back_failed_step(self) -> None:
        """Undoes a failed step's lookups. The step itself does not, since it may be retried.

        A `GradScaler` never calls the step that would fail, so that one is known by its gradient.
        """
        gradient = self.gradient
        was_skipped = gradient.awaits_step and (
            gradient.diverged_on_some_rank if self.group else was_read_as_diverged(gradient)
        )
        gradient.awaits_step = False
        if gradient.has_failed_step or was_skipped:
            with on_current_stream(self.home):
                _native.TableHandle(self.table).take_back_step()
            gradient.has_failed_step, self.last_saved = False, None

    def state(self) -> State:
        self.take_back_failed_step()
        if _native.TableHandle(self.table).cache_stats().spilled:
            warn(
                "a state_dict or pickle holds all of a table in memory, even the rows "
                "that its memory_limit keeps out. Use sparsefluid.torch.save_checkpoint, which "
                "writes it in pieces"
            )
        return state_of(self.table, self.updates, self.device)

    def load(self, state: State) -> None:
        """All or nothing."""
        updates = updates_in(state)
        table, self.spec = table_from(state, self.spec, self.home)
        if self.group:
            with on_current_stream(self.home):
                _native.keep_own_keys(self.group.native, table)
        self.table.become(table)
        self.updates, self.last_saved, self.is_as_loaded = updates, None, True

    def drop_optimizer_state(self) -> None:
        with on_current_stream(self.home):
            _native.TableHandle(self.table).drop_optimizer_state()
        self.updates, self.last_saved = Counter(), None

    def convert(self, change: Callable[[torch.Tensor], torch.Tensor]) -> None:
        like = change(self._plain())
        if like.is_cpu and like.is_shared() and self.requires_grad:
            raise RuntimeError(
                "share_memory() cannot share a sparsefluid table: each process would get a copy, "
                "and see only its own training. Train from threads of one process, or use "
                "sparsefluid.distributed. Freeze the table first if no process trains it"
            )
        if (like.dtype, like.device) == (self.dtype, self.device):
            return
        self.take_back_failed_step()
        rows = merged_rows(self.gradient, self.home)
        spec = self.spec.storing(like.dtype)
        _native.TableHandle(self.table).empty_cache()  # The copy has the same memory limit.
        self.table.become(converted_table(self.table, spec, like.device))
        self.spec, self.last_saved, self.home = spec, None, like.device
        with torch._C.DisableTorchFunctionSubclass():
            self.data = like
        if rows is not None:
            self.gradient.shown = rows.to(like.device, self.spec.computed_in)

    def draw_new_rows(self, **initializer: Any) -> None:
        """Takes new values for some of the spec's `min`, `max`, `normal` and `seed`."""
        if count := self.key_count():
            raise RuntimeError(
                f"an initializer decides only new rows, but the table has {count:,} keys already. "
                "To keep their rows, skip this module, or initialize it before you give it rows. "
                "To start afresh, first call module.table.erase(list(module.table))"
            )
        self.draw_as(replace(self.spec, **initializer))

    def draw_as(self, spec: Spec) -> None:
        set_initializer(self.table, spec)
        self.spec, self.last_saved = spec, None

    def require_whole(self) -> None:
        if self.group and self.group.size > 1:
            raise RuntimeError(IS_ONLY_A_SHARD)

    def require_shared_by_the_job(self) -> None:
        """Raises if each process of a job has this table to itself, and so learns other rows."""
        if self.group is None and (processes := processes_sharing_a_model()) > 1:
            raise RuntimeError(
                f"a sparsefluid table is not sharded, so each of the job's {processes} processes "
                "has only the rows that it has learnt itself; DistributedDataParallel and FSDP do "
                f"not keep them in step. {SHARD_THEM}. {HOW_TO_TRAIN_APART}"
            )

    def __reduce_ex__(self, protocol: Any) -> Any:
        self.require_whole()
        like = self._plain().requires_grad_(self.requires_grad)
        return TableParameter.of, (self.spec, like, self.state())

    def __deepcopy__(self, memo: dict[int, Any]) -> "TableParameter":
        self.require_whole()
        self.take_back_failed_step()
        twin = TableParameter.of(self.spec, self)
        twin.table.become(converted_table(self.table, self.spec, self.home))
        twin.updates, twin.is_as_loaded = self.updates, self.is_as_loaded
        return twin

    def __repr__(self, **_: Any) -> str:
        return f"TableParameter({self.key_count()} keys, {self.spec.width} wide)"

    @property
    def grad(self) -> Any:
        gradient = self.gradient
        if not gradient.exists:
            return None
        is_for_zeroing = sys._getframe(1).f_code is ZERO_GRAD
        if is_for_zeroing and gradient.may_have_failed:
            self.take_back_failed_step()  # Once it is zeroed, no gradient shows that it diverged.
        if (rows := gradient.shown) is None:
            if is_for_zeroing:
                return UnreadGradient(gradient)
            rows = merged_rows(gradient, self.home)
        if self.group is None or rows is None:
            return rows
        return ShardedGradient.of(rows, gradient, self.group)

    @grad.setter
    def grad(self, rows: torch.Tensor | None) -> None:
        gradient = self.gradient
        if rows is None:
            if gradient.may_have_failed:
                self.take_back_failed_step()
            gradient.clear()
        elif (present := self.grad) is not None and present.shape == rows.shape:
            rows = (rows.as_subclass(torch.Tensor) if self.group else rows).resolve_neg()
            is_16_bit = rows.dtype in (torch.float16, torch.bfloat16)
            gradient.shown = rows.to(self.spec.computed_in) if is_16_bit else rows
        else:
            raise ValueError(
                "a table's gradient can only be replaced by None, or by one of its shape"
            )

    def accumulate(
        self,
        keys: _native.Tensor,
        rows: _native.Tensor,
        backward_pass: int,
        slots: _native.Tensor | None = None,
        layout: int = 0,
    ) -> None:
        """Adds a row for each key, with no copy. The slots spare the step a search in that layout.

        Call it under `on_current_stream`.
        """
        prepare_to_add([self.gradient])
        is_first = self.gradient.add(keys, rows, backward_pass, slots, layout)
        note_gradients([self], [0] if is_first else [])

    def _plain(self) -> torch.Tensor:
        return torch.empty(0, self.spec.width, dtype=self.dtype, device=self.device)


gradient_of = attrgetter("gradient")
_passes_of = attrgetter("gradient.passes")


def note_gradients(tables: Sequence[TableParameter], firsts: Sequence[int]) -> None:
    """Call it after a backward pass. `firsts` are the positions of tables with no earlier one."""
    for i in firsts:
        never_stepped[id(tables[i])] = tables[i]
    if max(map(_passes_of, tables)) < _TOO_MANY_PASSES:
        return
    for table in tables:
        if table.gradient.passes >= _TOO_MANY_PASSES and not table.has_optimizer:
            raise RuntimeError(
                f"a sparsefluid table has had {table.gradient.passes:,} gradients and no step. "
                f"{NEEDS_AN_OPTIMIZER}"
            )


def is_table(value: object) -> TypeGuard[TableParameter]:
    """In PyTorch 2.4, `isinstance` says so of any parameter that wraps a subclass of tensor."""
    return type(value) is TableParameter


def table_parameters(model: torch.nn.Module) -> Iterator[torch.nn.Parameter]:
    """Those of the model's parameters that need one of this package's optimizers."""
    return (p for p in model.parameters() if is_table(p))


def dense_parameters(model: torch.nn.Module) -> Iterator[torch.nn.Parameter]:
    """All the others, for PyTorch's optimizers."""
    return (p for p in model.parameters() if not is_table(p))
