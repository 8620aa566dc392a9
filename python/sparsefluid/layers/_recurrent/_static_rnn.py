"""`StaticRNN` records the ops of one time step, and then repeats them."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ... import _native, unique_name
from ..._calls import suggests_keywords
from ..._graph._program import Program, Variable, all_or_nothing, default_main_program
from .._building import layer, outputs_of
from .._shapes import stack, unstack
from .._tensors import fill_constant_batch_size_like

_Slots: TypeAlias = dict[str, list[str]]


@dataclass
class _Step:
    """One time step. Its inputs and memories are variables that no op writes."""

    inputs: dict[str, Variable] = field(default_factory=dict)  # By name, the sequence of each.
    memories: dict[str, Variable] = field(default_factory=dict)  # By name, the first value.
    updates: dict[str, str] = field(default_factory=dict)  # By memory, the name of its next value.
    outputs: list[str] = field(default_factory=list)
    ops: list[_native.OpDesc] = field(default_factory=list)  # Those that differ between steps.
    own: set[str] = field(default_factory=set)  # The variables that each step has anew.


class StaticRNN:
    """A loop over the first axis of padded sequences, whose step is written with other layers.

        rnn = StaticRNN()
        with rnn.step():
            word = rnn.step_input(words)  # words is [steps, batch, width]
            state = rnn.memory(shape=[-1, 8], batch_ref=word)
            new = fc([word, state], 8, act="tanh")
            rnn.update_memory(state, new)
            rnn.step_output(new)
        states = rnn()  # [steps, batch, 8]

    If the shape of an input gives the number of steps, the loop is unrolled. If it is -1, the step
    cannot hold a layer that draws numbers or keeps state, as dropout and a growing table do.
    """

    @suggests_keywords
    def __init__(self, name: str | None = None) -> None:
        self._name = name or unique_name.generate("static_rnn")
        self._open: _Step | None = None
        self._recorded: _Step | None = None
        self._results: list[Variable] = []

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        """The layers in this block make the step. All steps share their parameters."""
        if self._open is not None or self._recorded is not None:
            raise ValueError("a StaticRNN has only one step()")
        main = default_main_program()
        mark, self._open = main._native.mark(), _Step()
        try:
            with all_or_nothing():
                yield
                _take_ops(main, mark, self._open)
            self._recorded = self._open
        finally:
            self._open = None

    @layer
    def step_input(self, x: Variable) -> Variable:
        """Returns the current step's entry of `x`, which is [steps, ...]."""
        step = self._step("step_input")
        if len(x.shape) < 2 or x.lod_level:
            raise ValueError(f"a step's input must be [steps, ...], with no LoD, not {x}")
        if len(counts := _step_counts([*step.inputs.values(), x])) > 1:
            raise ValueError(f"the inputs differ in their numbers of steps: {sorted(counts)}")
        entry = self._placeholder(x, x.shape[1:])
        step.inputs[entry.name] = x
        return entry

    @layer
    def memory(
        self,
        init: Variable | None = None,
        shape: Sequence[int] | None = None,
        batch_ref: Variable | None = None,
        init_value: float = 0.0,
        init_batch_dim_idx: int = 0,
        ref_batch_dim_idx: int = 1,
    ) -> Variable:
        """Returns a value that the previous step left, and that `update_memory` must replace.

        It starts as `init`, or as `init_value` in that `shape`. The shape's batch size is then
        that of `batch_ref`, where a step's input stands for its whole sequence.
        """
        step = self._step("memory")
        if init is None:
            if shape is None or batch_ref is None:
                raise ValueError("a memory needs init, or both shape and batch_ref")
            whole = step.inputs.get(batch_ref.name, batch_ref)
            init = fill_constant_batch_size_like(
                whole, shape, whole.dtype, init_value, ref_batch_dim_idx, init_batch_dim_idx
            )
        memory = self._placeholder(init, init.shape)
        step.memories[memory.name] = init
        return memory

    @layer
    def update_memory(self, mem: Variable, var: Variable) -> None:
        """Makes `var` the next step's value of the memory `mem`."""
        step = self._step("update_memory")
        if mem.name not in step.memories:
            raise ValueError(f'"{mem.name}" is not a memory of this StaticRNN')
        sizes_fit = all(
            -1 in pair or pair[0] == pair[1] for pair in zip(mem.shape, var.shape, strict=False)
        )
        if not sizes_fit or (mem.dtype, len(mem.shape)) != (var.dtype, len(var.shape)):
            raise ValueError(f"a memory and its update must be alike, but they are {mem} and {var}")
        step.updates[mem.name] = var.name

    @layer
    def step_output(self, o: Variable) -> None:
        """Makes every step's `o` a result."""
        self._step("step_output").outputs.append(o.name)

    def output(self, *outputs: Variable) -> None:
        """Calls `step_output` on each."""
        for each in outputs:
            self.step_output(each)

    @layer
    def __call__(self) -> Variable | list[Variable]:
        """Returns the output as [steps, ...], or a list if there are several."""
        if (step := self._recorded) is None:
            raise ValueError("call a StaticRNN after the block of its step()")
        if not self._results:
            counts = _step_counts([*step.inputs.values()])
            self._results = _unroll(step, *counts) if counts else _loop(step, self._name)
        return self._results[0] if len(self._results) == 1 else list(self._results)

    def _step(self, method: str) -> _Step:
        if self._open is None:
            raise ValueError(f"call {method} in the block of step()")
        return self._open

    def _placeholder(self, like: Variable, shape: Sequence[int]) -> Variable:
        main = default_main_program()
        return main.global_block().create_var(
            main._fresh_name(f"{self._name}.step"), shape, like.dtype
        )


def _step_counts(sequences: Sequence[Variable]) -> set[int]:
    return {sequence.shape[0] for sequence in sequences} - {-1}


def _take_ops(main: Program, mark: tuple[int, int], step: _Step) -> None:
    """Moves the ops since `mark` into `step`, except those that would give the same at each."""
    if not step.inputs or not step.outputs or step.updates.keys() != step.memories.keys():
        raise ValueError("a step needs an input, an output, and an update for each memory")
    ops = main._native.ops_from(mark[1])
    new = {var.name for var in main._native.vars()[mark[0] :] if not var.persistable}
    main._roll_back((main._native.mark()[0], mark[1]))
    forward = [op for op in ops if op.role == _native.OpRole.FORWARD]
    varying = {*step.inputs, *step.memories}
    varying |= {name for op in forward for name in _names_in(op.outputs)} - new
    for op in ops:
        if _draws(op) or not varying.isdisjoint(_names_in(op.inputs) + _names_in(op.outputs)):
            step.ops.append(op)
            varying.update(_names_in(op.outputs))
        else:
            main._native.append_op(op)
    step.own = varying & new
    for start in (*step.inputs.values(), *step.memories.values()):
        if start.name in step.own:
            raise ValueError(
                f'"{start.name}" differs between steps, so it cannot be an input or start a memory'
            )


def _unroll(step: _Step, count: int) -> list[Variable]:
    main = default_main_program()
    entries = {name: unstack(sequence, 0, count) for name, sequence in step.inputs.items()}
    memories = {name: start.name for name, start in step.memories.items()}
    outputs = []
    for time in range(count):
        given = memories | {name: entry[time].name for name, entry in entries.items()}
        names = {name: f"{name}@{time}" for name in sorted(step.own)}
        for name, own_name in names.items():
            _declare_result(main._native, own_name, main._native.var(name))
        for name, source in given.items():
            main._append("assign", {"X": source, "Out": names[name]})
        for op in step.ops:
            attrs: dict[str, Any] = op.attrs
            if _draws(op):
                attrs["seed"] = (attrs["seed"] + time * 0x9E3779B1) % 2**31
            slots = _renamed(op.inputs, names), _renamed(op.outputs, names)
            main._native.append_op(_native.OpDesc(op.type, *slots, attrs, op.role, op.origin))
        memories = {name: names.get(update, update) for name, update in step.updates.items()}
        outputs.append([Variable(main, names.get(name, name)) for name in step.outputs])
    return [stack(list(by_time)) for by_time in zip(*outputs, strict=True)]


def _loop(step: _Step, prefix: str) -> list[Variable]:
    """Adds a `recurrent` op, whose step is a program with the ports that the op expects."""
    main, body = default_main_program()._native, Program()
    for op in step.ops:
        reads_table = any(
            main.var(it).kind != _native.VarKind.LOD_TENSOR for it in _names_in(op.inputs)
        )
        if _draws(op) or reads_table or not step.own.issuperset(_names_in(op.outputs)):
            raise ValueError(
                f"the step's {op.type} draws numbers or keeps state, so declare the number of "
                "steps in the shape of the step's input"
            )
    results = {"states": [step.updates[name] for name in step.memories], "outputs": step.outputs}
    read = [name for op in step.ops for name in _names_in(op.inputs)] + _names_in(results)
    parameters = [name for name in dict.fromkeys(read) if name not in step.own]

    def append(type: str, inputs: _Slots, outputs: _Slots, attrs: Mapping[str, Any]) -> None:
        for name in _names_in(outputs):
            if name in step.own and not body._native.has_var(name):
                _declare_result(body._native, name, main.var(name))
        # An origin would put its author's paths in a saved model.
        body._native.append_op(
            _native.OpDesc(type, inputs, outputs, attrs, _native.OpRole.FORWARD, "")
        )

    given = {"inputs": step.inputs, "initial_states": step.memories, "parameters": parameters}
    ports = {name: f"@{slot}@{i}" for slot, names in given.items() for i, name in enumerate(names)}
    for name, port in ports.items():
        var = main.var(name)
        body.global_block().create_var(port, var.shape, var.dtype, var.lod_level)
        append("assign", {"X": [port]}, {"Out": [name]}, {})
    for op in step.ops:
        append(op.type, op.inputs, op.outputs, op.attrs)
    for slot, names in results.items():
        for i, name in enumerate(names):
            append("assign", {"X": [name]}, {"Out": [f"@{slot}@{i}"]}, {})
    return outputs_of(
        "recurrent",
        ["outputs"] * len(step.outputs),
        prefix,
        inputs=[*step.inputs.values()],
        initial_states=[*step.memories.values()],
        parameters=parameters,
        step=body.serialize_to_string().hex(),
    )


def _draws(op: _native.OpDesc) -> bool:
    """Whether it draws other numbers in each run, and so should at each time step."""
    return "Step" in op.inputs and "seed" in op.attrs


def _declare_result(program: _native.Program, name: str, like: _native.VarDesc) -> None:
    """Leaves the shape to the op that writes it."""
    program.add_var(
        _native.VarDesc(name, like.kind, like.dtype, [], stop_gradient=like.stop_gradient)
    )


def _names_in(slots: _Slots) -> list[str]:
    return [name for names in slots.values() for name in names]


def _renamed(slots: _Slots, new_names: Mapping[str, str]) -> _Slots:
    return {slot: [new_names.get(it, it) for it in names] for slot, names in slots.items()}
