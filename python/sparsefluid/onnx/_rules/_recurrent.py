"""Rules for the recurrent ops. ONNX's own GRU and LSTM run only in float32, so these use Scan."""

from collections.abc import Callable, Sequence

from .._graph import Value
from .._ragged import Ragged, after_a_zero_row
from ._call import Call, Held, rule

_ACTIVATIONS = {"identity": "Identity", "sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu"}


@rule("gru")
def _gru(c: Call) -> Value:
    step = _gru_step(c)
    return _over_sequences(c, _biased(c), ["H0"], lambda x, state: [step(x, state)["Hidden"]])[0]


@rule("gru_unit")
def _gru_unit(c: Call) -> dict[str, Value]:
    return _gru_step(c)(_biased(c), c["HiddenPrev"])


@rule("lstm")
def _lstm(c: Call) -> dict[str, Value]:
    width, bias = c.shape("Hidden")[1], c["Bias"]

    def step(x: Value, state: Value, cell: Value) -> list[Value]:
        sums = x + state.op("MatMul", c["Weight"])

        def gate(number: int, seen: Value) -> Value:
            total = _block(sums, number, width)
            if c.attrs["use_peepholes"]:
                total += seen * _block(bias, 3 + number, width)
            return _activated(c, "gate_activation", total)

        candidate = _activated(c, "candidate_activation", _block(sums, 0, width))
        cell = candidate * gate(1, cell) + cell * gate(2, cell)
        return [gate(3, cell) * _activated(c, "cell_activation", cell), cell]

    rows = c["Input"] + bias.slice(0, 4 * width, axis=1)
    return dict(zip(["Hidden", "Cell"], _over_sequences(c, rows, ["H0", "C0"], step), strict=True))


@rule("recurrent")
def _recurrent(c: Call) -> list[Value]:
    def ports(slot: str, count: int) -> list[str]:
        return [f"@{slot}@{i}" for i in range(count)]

    def step(states: list[Value], inputs: list[Value]) -> tuple[list[Value], list[Value]]:
        parameters = [c.held("parameters", i) for i in range(c.count("parameters"))]
        names = ports("inputs", len(inputs)) + ports("initial_states", len(states))
        names += ports("parameters", len(parameters))
        given: dict[str, Held] = dict(zip(names, [*inputs, *states, *parameters], strict=True))
        targets = ports("states", len(states)) + ports("outputs", c.count("outputs"))
        results = c.translate(bytes.fromhex(c.attrs["step"]), given, targets).values()
        rows = [it.rows if isinstance(it, Ragged) else it for it in results]
        return rows[: len(states)], rows[len(states) :]

    states = c.all("initial_states") if "initial_states" in c else []
    ranks = [c.rank("initial_states", i) for i in range(len(states))]
    ranks += [c.rank("outputs", i) - 1 for i in range(c.count("outputs"))]
    return c.graph.scan(step, states, c.all("inputs"), ranks)


def _gru_step(c: Call) -> Callable[[Value, Value], dict[str, Value]]:
    width, weights = c.shape("Hidden")[1], c["Weight"].reshape(-1)
    of_gates = weights.slice(0, 2 * width * width).reshape(width, 2 * width)
    of_candidate = weights.slice(2 * width * width).reshape(width, width)

    def step(x: Value, state: Value) -> dict[str, Value]:
        sums = x.slice(0, 2 * width, axis=1) + state.op("MatMul", of_gates)
        gates = _activated(c, "gate_activation", sums)
        reset = _block(gates, 1, width) * state
        sums = _block(x, 2, width) + reset.op("MatMul", of_candidate)
        candidate = _activated(c, "activation", sums)
        start, end = (candidate, state) if c.attrs["origin_mode"] else (state, candidate)
        return {
            "Hidden": start + _block(gates, 0, width) * (end - start),
            "Gate": c.graph.concat([gates, candidate], 1),
            "ResetHiddenPrev": reset,
        }

    return step


def _over_sequences(
    c: Call, rows: Value, initial_slots: Sequence[str], step: Callable[..., list[Value]]
) -> list[Value]:
    """Pads the sequences, and returns the states that `step(x, *states)` gives after each row."""
    graph, level = c.graph, c.lod("Input")[-1]
    longest = graph.vector(0, level.lengths).op("ReduceMax", keepdims=0)
    times = graph.op("Range", 0, longest, 1).unsqueeze(1)
    if c.attrs["is_reverse"]:
        from_one, own_times = level.ends - times, level.spread(level.ends) - level.positions - 1
    else:
        from_one, own_times = level.starts + times + 1, level.positions - level.spread(level.starts)
    from_one = from_one.replaced(times.op("GreaterOrEqual", level.lengths), 0)

    count, width = level.lengths.sizes(), c.shape("Hidden")[1]
    zeros = graph.full([count, width], 0, rows.dtype)
    padded = graph.scan(
        lambda states, inputs: (new := step(*inputs, *states), new),
        [c[slot] if slot in c else zeros for slot in initial_slots],  # noqa: SIM401
        [after_a_zero_row(rows).op("Gather", from_one)],
        ranks=[2, 2] * len(initial_slots),
    )
    places = own_times * count + level.owners
    return [states.reshape(-1, width).op("Gather", places) for states in padded]


def _biased(c: Call) -> Value:
    return c["Input"] + c["Bias"] if "Bias" in c else c["Input"]


def _block(x: Value, number: int, width: int) -> Value:
    return x.slice(number * width, (number + 1) * width, axis=1)


def _activated(c: Call, attr: str, x: Value) -> Value:
    name = c.attrs[attr]  # gru_unit gives its position instead.
    return x.op(_ACTIVATIONS[name] if isinstance(name, str) else [*_ACTIVATIONS.values()][name])
