"""The parameter that stands for a table among a model's others."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeGuard

import torch

from .. import _native
from . import _programs
from ._batches import Gradient
from ._gradients import AccumulatedGradient
from ._rowless import Rowless
from ._storage import Spec, State, new_table, state_of, table_from, updates_in, with_initializer
from ._warnings import warn

NEEDS_AN_OPTIMIZER = (
    "Give sparsefluid.torch.table_parameters(model) to an optimizer such as "
    "sparsefluid.torch.Adagrad and call its step(), or freeze the table with requires_grad_(False)"
)
_TOO_MANY_PASSES = 4096

# By `id`, the tables that have had a gradient but no step, and have not been reported for it.
never_stepped: "weakref.WeakValueDictionary[int, TableParameter]" = weakref.WeakValueDictionary()


class TableParameter(Rowless, torch.nn.Parameter):
    """As a tensor it has no rows, and gives only the table's width, type and device.

    Its `grad` has a row for each distinct key, so clipping and `GradScaler` work as ever.
    """

    spec: Spec
    table: _native.Variable
    updates: Counter[str]  # How many each kind of optimizer has made, to go with its state.
    gradient: AccumulatedGradient
    runner: _programs.Runner  # For steps.

    has_optimizer = False
    steps_missed = 0  # By other optimizers, while it had a gradient and before its own first.
    is_renumbered = False  # Whether `from_pretrained` gave some row i another key than i.
    last_saved: "tuple[str, weakref.ref[torch.Tensor]] | None" = None  # The prefix and the head.
    _has_had_gradient = False

    @staticmethod
    def of(spec: Spec, like: torch.Tensor, state: State | None = None) -> "TableParameter":
        self = TableParameter(like.new_empty(0, spec.width), like.requires_grad)
        spec, self.runner = spec.storing(like.dtype), _programs.Runner(ends_steps=True)
        self.table, self.spec = (
            table_from(state, spec, like.device) if state else (new_table(spec, like.device), spec)
        )
        self.gradient = AccumulatedGradient(self.runner)
        self.updates = updates_in(state) if state else Counter()
        return self

    @property
    def owner(self) -> "TableParameter":
        return self

    def key_count(self) -> int:
        return _native.TableHandle(self.table).size()

    def state(self) -> State:
        return state_of(self.table, self.updates, self.device)

    def load(self, state: State, like: torch.Tensor | None = None) -> None:
        """All or nothing. The table takes the type and device of `like`."""
        like = self._plain() if like is None else like
        updates = updates_in(state)
        table, self.spec = table_from(state, self.spec.storing(like.dtype), like.device)
        self.table.become(table)
        self.updates, self.last_saved = updates, None
        with torch._C.DisableTorchFunctionSubclass():
            self.data = like

    def convert(self, change: Callable[[torch.Tensor], torch.Tensor]) -> None:
        like = change(self._plain())
        if like.is_cpu and like.is_shared() and self.requires_grad:
            warn(
                "share_memory() cannot share a sparsefluid table: each process gets a copy, and "
                "sees only its own training. Train from threads of one process, or use "
                "sparsefluid.distributed. Freeze the table first if no process trains it"
            )
        if (like.dtype, like.device) == (self.dtype, self.device):
            return
        rows = self.grad
        self.load(self.state(), like)
        if rows is not None:
            self.gradient.replace_rows(rows.to(like.device, self.spec.computed_in))

    def draw_new_rows(self, **initializer: Any) -> None:
        """Takes new values for some of the spec's `min`, `max`, `normal` and `seed`."""
        self.load(with_initializer(self.state(), replace(self.spec, **initializer)))
        if count := self.key_count():
            warn(
                f"an initializer decides only new rows, so the table's {count:,} present keys keep "
                "theirs. To start them afresh, call module.table.erase(list(module.table))"
            )

    def __reduce_ex__(self, protocol: Any) -> Any:
        like = self._plain().requires_grad_(self.requires_grad)
        return TableParameter.of, (self.spec, like, self.state())

    def __deepcopy__(self, memo: dict[int, Any]) -> "TableParameter":
        return TableParameter.of(self.spec, self, self.state())

    def __repr__(self, **_: Any) -> str:
        return f"TableParameter({self.key_count()} keys, {self.spec.width} wide)"

    @property
    def grad(self) -> torch.Tensor | None:
        return self.gradient.merged().rows if self.gradient.parts else None

    @grad.setter
    def grad(self, rows: torch.Tensor | None) -> None:
        if rows is None:
            self.gradient.clear()
        elif (present := self.grad) is not None and present.shape == rows.shape:
            self.gradient.replace_rows(rows)
        else:
            raise ValueError(
                "a table's gradient can only be replaced by None, or by one of its shape"
            )

    def accumulate(self, gradient: Gradient) -> None:
        """Called in a backward pass."""
        self.gradient.add(gradient, torch._C._current_graph_task_id())
        if not self._has_had_gradient:
            self._has_had_gradient, never_stepped[id(self)] = True, self
        if self.gradient.passes == _TOO_MANY_PASSES and not self.has_optimizer:
            warn(f"a sparsefluid table's gradients are piling up. {NEEDS_AN_OPTIMIZER}")

    def _plain(self) -> torch.Tensor:
        return torch.empty(0, self.spec.width, dtype=self.dtype, device=self.device)


def is_table(value: object) -> TypeGuard[TableParameter]:
    """In PyTorch 2.4, `isinstance` says so of any parameter that wraps a subclass of tensor."""
    return type(value) is TableParameter


def table_parameters(model: torch.nn.Module) -> Iterator[torch.nn.Parameter]:
    """Those of the model's parameters that need one of this package's optimizers."""
    return (p for p in model.parameters() if is_table(p))


def dense_parameters(model: torch.nn.Module) -> Iterator[torch.nn.Parameter]:
    """All the others, for PyTorch's optimizers."""
    return (p for p in model.parameters() if not is_table(p))
