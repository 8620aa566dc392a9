"""Recurrent layers."""

LENGTHS = [[2, 4, 1]]


def gru(fluid, case):
    rows = fluid.layers.fc(case.floats(7, 2, lengths=LENGTHS), 6)
    other = fluid.layers.dynamic_gru(
        rows,
        2,
        is_reverse=True,
        gate_activation="tanh",
        candidate_activation="relu",
        h_0=fluid.layers.fc(case.floats(3, 1), 2),
        origin_mode=True,
    )
    return case.train(fluid.layers.dynamic_gru(rows, 2), other)


def gru_unit(fluid, case):
    rows, state = fluid.layers.fc(case.floats(3, 1), 6), fluid.layers.fc(case.floats(3, 1), 2)
    state, reset, gates = fluid.layers.gru_unit(rows, state, 6)
    last = fluid.layers.gru_unit(rows, state, 6, origin_mode=True)[0]
    return [*case.train(last), reset, gates]


def lstm(fluid, case):
    rows = fluid.layers.fc(case.floats(7, 1, lengths=LENGTHS), 8)
    h_0, c_0 = (fluid.layers.fc(case.floats(3, 1), 2) for _ in range(2))
    first, cells = fluid.layers.dynamic_lstm(rows, 8, h_0, c_0)
    second, _ = fluid.layers.dynamic_lstm(
        rows, 8, use_peepholes=False, is_reverse=True, cell_activation="identity", name="back"
    )
    return [*case.train(first, second), cells]


def lstm_unit(fluid, case):
    x, state = case.floats(3, 1), case.floats(3, 2)
    return case.train(*fluid.layers.lstm_unit(x, state, fluid.layers.fc(x, 2), forget_bias=1.0))


def _two_layers(fluid, words, start):
    layers = fluid.layers
    rnn = layers.StaticRNN()
    with rnn.step():
        word = rnn.step_input(words)
        lower = rnn.memory(shape=[-1, 2], batch_ref=word, init_value=0.5)
        upper = rnn.memory(start)
        new_lower = layers.fc([word, lower], 2, act="tanh")
        new_upper = layers.gru_unit(layers.concat([new_lower] * 3, 1), upper, 6)[0]
        rnn.update_memory(lower, new_lower)
        rnn.update_memory(upper, new_upper)
        rnn.output(new_lower, new_upper)
    return rnn()


def static_rnn(fluid, case):
    words = fluid.layers.transpose(fluid.layers.fc(case.floats(2, 3, 1), 2, 2), [1, 0, 2])
    return case.train(*_two_layers(fluid, words, fluid.layers.fc(case.floats(2, 1), 2)))


def static_rnn_of_any_length(fluid, case):
    values = case.feed(lambda: case.rng.uniform(-1, 1, (3, 2, 1)), shape=[-1, -1, 1])
    words = fluid.layers.fc(values, 2, 2)
    return case.train(*_two_layers(fluid, words, fluid.layers.fc(case.floats(2, 1), 2)))
