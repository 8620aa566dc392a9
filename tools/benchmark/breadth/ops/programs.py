"""Turns a line of the ops' tables into cases: a program that runs the op, beside PyTorch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

import sparsefluid as fluid
from sparsefluid import _native, layers

from ..case import Call, Case, Draw, Match
from .inputs import Inputs

Form = Callable[[Any], Any]

# A run costs a few microseconds whatever it holds, and no model is one op. So at the small size a
# forward program holds its op this many times. The case "Executor.run" times a run of one.
OPS_IN_A_SMALL_RUN = 8
_SMALL = Case.small


@dataclass(frozen=True)
class Op:
    """`ours` and each of PyTorch's forms take the `Inputs`, and return a result or several.

    With no form, the op is set beside a copy of its inputs.
    """

    name: str
    ours: Form
    forms: Form | tuple[Form, ...] = ()
    is_random: bool = False
    large: int = Case.large

    def cases(self, family: str) -> Iterator[Case]:
        for suffix, learns in (("", False), (" +grad", True)):
            name = f"op {family} {self.name}{suffix}"
            yield Case(name, partial(self._match, learns), large=self.large)

    def types(self, draw: Draw) -> set[str]:
        """Returns the types of the ops that it runs."""
        return {op.type for op in _Program(self.ours, Inputs(draw), 1).block.ops}

    def _match(self, learns: bool, draw: Draw) -> Match | None:
        inputs = Inputs(draw)
        repeats = OPS_IN_A_SMALL_RUN if draw.size <= _SMALL and not learns else 1
        program = _Program(self.ours, inputs, repeats)
        upstream = program.add_backward() if learns else None
        if learns and upstream is None:
            return None
        forms = self.forms if isinstance(self.forms, tuple) else (self.forms,)
        peers = {
            "torch" + "'" * at: _peer(form, _Tensors(inputs, program.learnt), upstream, repeats)
            for at, form in enumerate(forms)
        }
        return Match(
            program.run,
            peers,
            None if self.is_random else _as_arrays,
            copied_bytes=program.fed_bytes * repeats,
            repeats=repeats,
        )


class _Program:
    """Stands in for the `Inputs`, and gives a fed variable for each tensor that is named."""

    def __init__(self, ours: Form, inputs: Inputs, repeats: int) -> None:
        self._inputs, self._feed = inputs, dict[str, Any]()
        self._programs = fluid.Program(), fluid.Program()
        self._executor, self._scope = fluid.Executor(fluid.CPUPlace()), fluid.Scope()
        self.block = self._programs[0].global_block()
        self.learnt: list[str] = []
        self.fed_bytes = 0
        with fluid.program_guard(*self._programs), fluid.unique_name.guard():
            self._results = [result for _ in range(repeats) for result in _listed(ours(self))]
        self._fetches = [result.name for result in self._results]
        self._executor.run(self._programs[1], scope=self._scope)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._inputs, name)
        if isinstance(value, torch.Tensor):
            value = self._fed_rows(name, value) if value.is_sparse else self._fed(name, value)
        setattr(self, name, value)
        return value

    def _fed(self, name: str, tensor: Any) -> fluid.Variable:
        array, lod = tensor.numpy(), [self._inputs.lengths.tolist()] * name.startswith("ragged")
        self._feed[name] = fluid.create_lod_tensor(array, lod, fluid.CPUPlace())
        self.fed_bytes += array.nbytes
        shape = [-1, *array.shape[1:]] if name.startswith(("ragged", "any")) else array.shape
        variable = fluid.data(name, shape, array.dtype, len(lod))
        variable.stop_gradient = not tensor.is_floating_point() or name.startswith("given")
        return variable

    def _fed_rows(self, name: str, tensor: Any) -> fluid.Variable:
        self._feed[name] = rows = fluid.core.SelectedRows(tensor._indices()[0].numpy(), len(tensor))
        rows.get_tensor().set(tensor._values().numpy(), fluid.CPUPlace())
        self.fed_bytes += tensor._values().nbytes
        kind = fluid.core.VarDesc.VarType.SELECTED_ROWS
        return self.block.create_var(name, tensor.shape, type=kind, stop_gradient=True)

    def add_backward(self) -> Any:
        """Returns the gradient that the first result is given, or None if no input gets one."""
        out = self._results[0]
        has_gradient = _native.schema(self.block.ops[-1].type).has_gradient
        learnt = [name for name in self._feed if not self.block.var(name).stop_gradient]
        is_dense = out.type == fluid.core.VarDesc.VarType.LOD_TENSOR and out.dtype.kind == "f"
        if out.stop_gradient or not (is_dense and has_gradient):
            return None
        value = self.run()[0]
        with fluid.program_guard(*self._programs), fluid.unique_name.guard():
            learnt += [parameter.name for parameter in self._programs[0].all_parameters()]
            if not learnt:
                return None
            fluid.append_backward(layers.mean(out))
        upstream = self._inputs.normal(*value.shape()).to(getattr(torch, out.dtype.name))
        lod = value.recursive_sequence_lengths()
        self._feed[f"{out.name}@GRAD"] = fluid.create_lod_tensor(
            upstream.numpy(), lod, fluid.CPUPlace()
        )
        self.learnt = [name for name in learnt if self.block.has_var(f"{name}@GRAD")]
        self._fetches = [out.name, *(f"{name}@GRAD" for name in self.learnt)]
        return upstream if self.learnt else None

    def run(self) -> list[Any]:
        return self._executor.run(
            self._programs[0], self._feed, self._fetches, scope=self._scope, return_numpy=False
        )


class _Tensors:
    """Stands in for the `Inputs`, with the tensors named in `learnt` requiring a gradient."""

    def __init__(self, inputs: Inputs, learnt: list[str]) -> None:
        self._inputs, self.learnt = inputs, learnt

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._inputs, name)
        setattr(self, name, value.detach().requires_grad_() if name in self.learnt else value)
        return getattr(self, name)


def _peer(form: Form, tensors: _Tensors, upstream: Any, repeats: int) -> Call:
    if upstream is None:
        return lambda: [form(tensors) for _ in range(repeats)]
    learnt = [getattr(tensors, name) for name in tensors.learnt]
    shaped = upstream.view_as(_listed(form(tensors))[0])

    def step() -> list[Any]:
        out = _listed(form(tensors))[0]
        # The gradient of a sum is a view that repeats it, and ours is written out.
        return [
            out,
            [
                grad.contiguous() if grad.layout == torch.strided else grad
                for grad in torch.autograd.grad(out, learnt, shaped)
            ],
        ]

    return step


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def _as_arrays(results: Any) -> Any:
    if isinstance(results, list | tuple):
        return [_as_arrays(result) for result in results]
    if isinstance(results, fluid.core.SelectedRows):
        rows = torch.from_numpy(np.array(results.get_tensor()))
        dense = rows.new_zeros(results.height(), rows.shape[1])
        return dense.index_add_(0, torch.tensor(results.rows(), dtype=torch.int64), rows)
    return results.to_dense() if isinstance(results, torch.Tensor) else results
