from itertools import pairwise

import numpy as np

import sparsefluid as fluid
from values import Dense

from ..case import OpCase, floats

ACTIVATIONS = {
    "identity": lambda x: x,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
}


def scanned(Input, initial, is_reverse, step):
    """The first state after each row. `step` takes a row and the states, and returns new ones."""
    out = np.zeros((len(Input.values), initial[0].shape[1]))
    for sequence, bounds in enumerate(pairwise(Input.lod[-1])):
        states = [start[sequence] for start in initial]
        for row in range(*bounds)[:: -1 if is_reverse else 1]:
            states = step(Input.values[row], *states)
            out[row] = states[0]
    return Dense(out, Input.lod)


def starts(Input, width, *given):
    return [it.values if it else np.zeros((len(Input.lod[-1]), width)) for it in given]


def gru_step(x, h, Weight, Bias, activation="tanh", gate_activation="sigmoid", origin_mode=False):
    width = len(Weight.values)
    of_gates, of_candidate = (
        w.reshape(width, -1) for w in np.split(Weight.values.ravel(), [2 * width**2])
    )
    x = x + (Bias.values[0] if Bias else 0)
    u, r = np.split(ACTIVATIONS[gate_activation](x[..., : 2 * width] + h @ of_gates), 2, -1)
    c = ACTIVATIONS[activation](x[..., 2 * width :] + (r * h) @ of_candidate)
    return u * h + (1 - u) * c if origin_mode else (1 - u) * h + u * c


def gru(Input, Weight, Bias=None, H0=None, is_reverse=False, **attrs):
    initial = starts(Input, len(Weight.values), H0)
    return scanned(Input, initial, is_reverse, lambda x, h: [gru_step(x, h, Weight, Bias, **attrs)])


def gru_unit(Input, HiddenPrev, Weight, Bias=None, origin_mode=False, **codes):
    names = {attr: [*ACTIVATIONS][code] for attr, code in codes.items()}
    state = gru_step(
        Input.values, HiddenPrev.values, Weight, Bias, origin_mode=origin_mode, **names
    )
    return Dense(state, Input.lod)


def lstm(Input, Weight, Bias, H0=None, C0=None, use_peepholes=True, is_reverse=False, **names):
    width = len(Weight.values)
    gate, candidate, squash = (
        ACTIVATIONS[names.get(f"{of}_activation", default)]
        for of, default in [("gate", "sigmoid"), ("candidate", "tanh"), ("cell", "tanh")]
    )
    bias = Bias.values.reshape(-1, width)
    peepholes = bias[4:] if use_peepholes else np.zeros(3)

    def step(x, h, cell):
        c, i, f, o = (x + h @ Weight.values).reshape(4, width) + bias[:4]
        cell = candidate(c) * gate(i + peepholes[0] * cell) + cell * gate(f + peepholes[1] * cell)
        return gate(o + peepholes[2] * cell) * squash(cell), cell

    return scanned(Input, starts(Input, width, H0, C0), is_reverse, step)


def step_of_a_loop():
    """The attribute for a step that gives state = state * weight + x, and the old state."""
    with fluid.program_guard(main := fluid.Program(), fluid.Program()), fluid.unique_name.guard():
        rnn = fluid.layers.StaticRNN()
        with rnn.step():
            x = rnn.step_input(fluid.data("x", [-1, -1, 2]))
            state = rnn.memory(fluid.data("start", [-1, 2]))
            new = state * fluid.data("weight", [2]) + x
            rnn.update_memory(state, new)
            rnn.output(new, state)
        rnn()
    return main.global_block().ops[-1].attr("step")


def loop(inputs, initial_states, parameters, **_):
    states = [initial_states[0].values]
    for x in inputs[0].values:
        states.append(states[-1] * parameters[0].values + x)
    return [np.stack(states)[1:], np.stack(states)[:-1]]


def looping(steps, samples, **others):
    given = {"inputs": [floats(steps, samples, 2)], "initial_states": [floats(samples, 2)]}
    return given | {"parameters": [floats(2)], "step": step_of_a_loop(), "Out": 2} | others


LOD = [[0, 2, 2, 6, 7]]


def sample(gates, width, biases=0, lod=LOD, **others):
    given = {
        "Input": Dense(floats(lod[-1][-1] if lod else 4, gates * width), lod),
        "Weight": floats(width, gates * width) / 2 ** (width // 8),
    }
    return given | ({"Bias": floats(1, biases * width)} if biases else {}) | others


CASES = [
    OpCase(
        "recurrent",
        [looping(3, 2), looping(1, 0), looping(0, 2)],
        loop,
        wrt=("inputs", "initial_states", "parameters"),
        errors=[
            (looping(3, 2, step="no"), "not in hexadecimal"),
            (looping(3, 2, step="abcd"), "not a serialized program"),
            (looping(3, 2, initial_states=[floats(1, 2)]), "but its update is"),
            (looping(3, 2, inputs=[floats(3, 2, 2), floats(2, 2, 2)]), "with the steps of"),
        ],
    ),
    OpCase(
        "gru",
        [
            sample(3, 19, 3, H0=floats(4, 19)),
            sample(3, 1, is_reverse=True, origin_mode=True, H0=floats(4, 1)),
            sample(3, 2, 3, [[0, 1, 4], *LOD], activation="relu", gate_activation="tanh"),
            sample(3, 2, 3, [[0, 0, 0]], H0=floats(2, 2)),
            sample(3, 2, 3, [[0]]),
        ],
        gru,
        wrt=("Input", "H0", "Weight", "Bias"),
        errors=[
            (sample(3, 2, lod=[]), "has no LoD"),
            (sample(3, 2, H0=floats(3, 2)), r"must have \[4, 2\]"),
            (sample(3, 2, Weight=floats(3, 6)), r"must be \[width, 3 \* width\]"),
            (sample(3, 2, Weight=floats(3, 9)), "need 9 columns"),
            (sample(3, 2, activation="gelu"), "tanh or relu"),
        ],
    ),
    OpCase(
        "gru_unit",
        [
            sample(3, 19, 3, [], HiddenPrev=floats(4, 19)),
            sample(3, 2, HiddenPrev=floats(7, 2), activation=0, origin_mode=True),
            sample(3, 2, 3, Input=floats(0, 6), HiddenPrev=floats(0, 2)),
        ],
        gru_unit,
        wrt=("Input", "HiddenPrev", "Weight", "Bias"),
        errors=[
            (sample(3, 2, HiddenPrev=floats(3, 2)), r"must have \[7, 2\]"),
            (sample(3, 2, HiddenPrev=floats(7, 2), activation=4), "from 0 to 3"),
        ],
    ),
    OpCase(
        "lstm",
        [
            sample(4, 19, 7, H0=floats(4, 19), C0=floats(4, 19)),
            sample(4, 1, 4, use_peepholes=False, is_reverse=True, C0=floats(4, 1)),
            sample(4, 2, 7, cell_activation="identity", candidate_activation="relu"),
            sample(4, 2, 7, [[0, 0, 0]], H0=floats(2, 2)),
        ],
        lstm,
        wrt=("Input", "H0", "C0", "Weight", "Bias"),
        errors=[(sample(4, 2, 4), r"must have \[1, 14\]")],
    ),
]
