"""The parameter that stands for a table among a model's others."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from .. import _native
from . import _programs
from ._batches import Batch, Gradient, variable_of
from ._devices import as_torch, borrowed, on_current_stream
from ._storage import Spec, State, new_table, state_of, table_from, updates_in

_TOO_MANY_GRADIENTS = 4096


class TableParameter(torch.nn.Parameter):
    """As a tensor it has no rows, and gives only the table's width, type and device.

    Its `grad` has a row for each distinct key, so clipping and `GradScaler` work as ever.
    Those rows are worked out only if someone asks; otherwise a step takes the lookups' gradients as
    they came.
    """

    spec: Spec
    table: _native.Variable
    updates: Counter[str]  # How many each kind of optimizer has made, to go with its state.
    _gradients: list[Gradient]
    _merged: Gradient | None
    _runner: _programs.Runner

    @staticmethod
    def of(spec: Spec, like: torch.Tensor, state: State | None = None) -> "TableParameter":
        self = TableParameter(like.new_empty(0, spec.width), like.requires_grad)
        spec, self._runner = spec.storing(like.dtype), _programs.Runner(ends_steps=True)
        self.table, self.spec = (
            table_from(state, spec, like.device) if state else (new_table(spec, like.device), spec)
        )
        self.grad, self.updates = None, updates_in(state) if state else Counter()
        return self

    def state(self) -> State:
        return state_of(self.table, self.updates, self.device)

    def load(self, state: State, like: torch.Tensor) -> None:
        """All or nothing. The table takes the type and device of `like`."""
        updates = updates_in(state)
        table, self.spec = table_from(state, self.spec.storing(like.dtype), like.device)
        self.table.become(table)
        self.data, self.updates = like, updates

    def convert(self, change: Callable[[torch.Tensor], torch.Tensor]) -> None:
        like = change(self.data)
        if (like.dtype, like.device) == (self.dtype, self.device):
            return
        rows = self.grad
        self.load(self.state(), like)
        if self._merged and rows is not None:
            batch = replace(self._merged.batch, keys=self._merged.batch.keys.to(like.device))
            self._keep_merged(batch, rows.to(like.device, self.spec.computed_in))

    def __reduce_ex__(self, protocol: Any) -> Any:
        like = self.data.clone().requires_grad_(self.requires_grad)
        return TableParameter.of, (self.spec, like, self.state())

    def __deepcopy__(self, memo: dict[int, Any]) -> "TableParameter":
        return TableParameter.of(self.spec, self, self.state())

    def __repr__(self, **_: Any) -> str:
        return (
            f"TableParameter({_native.TableHandle(self.table).size()} keys, {self.spec.width} wide)"
        )

    @property
    def grad(self) -> torch.Tensor | None:
        if not self._gradients:
            return None
        if len(self._gradients) > 1 or self._gradients[0] is not self._merged:
            self._merge()
        return self._gradients[0].rows

    @grad.setter
    def grad(self, rows: torch.Tensor | None) -> None:
        if rows is None:
            self._gradients, self._merged = [], None
        elif (present := self.grad) is not None and present.shape == rows.shape:
            self._keep_merged(self._gradients[0].batch, rows)
        else:
            raise ValueError(
                "a table's gradient can only be replaced by None, or by one of its shape"
            )

    def accumulate(self, gradient: Gradient) -> None:
        # `zero_grad(set_to_none=False)` leaves keys behind, which Adam would go on moving.
        if self._merged and len(self._gradients) == 1 and not self._merged.rows.any():
            self.grad = None
        self._gradients.append(gradient)
        if len(self._gradients) == _TOO_MANY_GRADIENTS:
            warnings.warn(
                "a table's gradients are piling up; does it have an optimizer?", stacklevel=1
            )

    def has_gradient(self) -> bool:
        return bool(self._gradients)

    def update(
        self, op: str, scalars: Mapping[str, float], attributes: Mapping[str, float]
    ) -> None:
        forms = tuple(gradient.batch.form for gradient in self._gradients)
        program = _programs.update(self.spec, forms, op, tuple(scalars), tuple(attributes.items()))
        feeds: dict[str, Any] = {
            name: np.full(1, v, self.spec.dtype) for name, v in scalars.items()
        }
        for i, gradient in enumerate(self._gradients):
            feeds |= gradient.batch.feeds(i) | {f"gradient{i}": variable_of(gradient.rows)}
        self._runner.run(program, self.device, [self.table], feeds)
        self.updates[op] += 1

    def _merge(self) -> None:
        keys, rows = map(torch.cat, zip(*map(Gradient.by_key, self._gradients), strict=True))
        if len(keys) == 0:  # Some norms refuse an empty tensor, so it gets a row of padding.
            self._keep_merged(Batch(keys.new_zeros(1), 0), rows.new_zeros(1, self.spec.width))
            return
        fed = _native.Variable()
        fed.set_rows(borrowed(keys))
        fed.set_values(borrowed(rows))
        program = _programs.merge(self.spec.width, self.spec.dtype)
        with on_current_stream(self.device):
            [merged] = self._runner.run(program, self.device, [], {"rows": fed}, ["merged"])
            self._keep_merged(Batch(as_torch(merged.rows())), as_torch(merged.values()))

    def _keep_merged(self, batch: Batch, rows: torch.Tensor) -> None:
        self._merged = Gradient(batch, rows)
        self._gradients = [self._merged]


def table_parameters(model: torch.nn.Module) -> Iterator[torch.nn.Parameter]:
    """Those of the model's parameters that need one of this package's optimizers."""
    return (p for p in model.parameters() if isinstance(p, TableParameter))


def dense_parameters(model: torch.nn.Module) -> Iterator[torch.nn.Parameter]:
    """All the others, for PyTorch's optimizers."""
    return (p for p in model.parameters() if not isinstance(p, TableParameter))
