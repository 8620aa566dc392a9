"""A loop whose length only a run knows must do what the unrolled one does, which Paddle checks."""

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import layers
from values import Dense

STEPS = 4


def two_memories(steps):
    """Its step reads ids, a table and a value of the batch, and stops a gradient."""
    rows = layers.fc(fluid.data("x", [steps, -1, 2], "float64"), 6, num_flatten_dims=2)
    ids = fluid.data("ids", [steps, -1, 1], "int64")
    context = layers.fc(fluid.data("context", [-1, 1], "float64"), 2)
    rnn = layers.StaticRNN()
    with rnn.step():
        row, id = rnn.step_input(rows), rnn.step_input(ids)
        state, last = rnn.memory(context), rnn.memory(shape=[-1, 2], batch_ref=row, init_value=0.5)
        last.stop_gradient = True
        looked_up = layers.embedding(id, [5, 2], is_sparse=True, dtype="float64")
        new = layers.gru_unit(row, state * last + looked_up * context, 6)[0]
        rnn.update_memory(state, new)
        rnn.update_memory(last, state)
        rnn.output(new, last, id)
    return rnn()


def feed_of(steps, samples):
    random = np.random.default_rng(0)
    return {
        "x": random.normal(size=(steps, samples, 2)),
        "ids": random.integers(5, size=(steps, samples, 1)),
        "context": random.normal(size=(samples, 1)),
    }


def trained(place, steps):
    """Returns the outputs and the parameters after two steps."""
    main, startup, exe = fluid.Program(), fluid.Program(), fluid.Executor(place)
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        outputs = two_memories(steps)
        fluid.optimizer.SGD(0.5).minimize(layers.mean(layers.square(outputs[0] + outputs[1])))
    main = fluid.Program.parse_from_string(main.serialize_to_string())
    assert ("recurrent" in [op.type for op in main.global_block().ops]) == (steps == -1)
    exe.run(startup)
    fetches = [it.name for it in (*outputs, *main.all_parameters())]
    return [exe.run(main, feed_of(STEPS, 3), fetches) for _ in range(2)][-1]


def test_a_loop_learns_what_its_unrolled_steps_do(place):
    for looped, unrolled in zip(trained(place, -1), trained(place, STEPS), strict=True):
        np.testing.assert_allclose(looped, unrolled, 1e-12, strict=True)


def test_a_loop_takes_any_number_of_steps_and_samples(place):
    states = two_memories(-1)[0]
    fluid.optimizer.SGD(0.5).minimize(layers.mean(states))
    exe = fluid.Executor(place)
    exe.run(fluid.default_startup_program())
    for sizes in [(1, 2), (0, 2), (3, 0)]:
        assert exe.run(feed=feed_of(*sizes), fetch_list=[states])[0].shape == (*sizes, 2)
    with pytest.raises(fluid.Error, match=r"recurrent: lookup_table: .* is 5"):
        exe.run(feed=feed_of(2, 1) | {"ids": np.array([[[0]], [[5]]])})


@pytest.mark.parametrize("steps", [STEPS, -1])
def test_it_is_saved_served_and_exported(steps, tmp_path):
    run_onnx = pytest.importorskip("onnx_models").run_onnx
    states, feed = two_memories(steps)[0], feed_of(STEPS, 3)
    exe = fluid.Executor(fluid.CPUPlace())
    exe.run(fluid.default_startup_program())
    [expected] = exe.run(feed=feed, fetch_list=[states])

    fluid.io.save_inference_model(tmp_path / "saved", list(feed), [states], exe)
    assert __file__.encode().hex().encode() not in (tmp_path / "saved/__model__").read_bytes()
    program, _, targets = fluid.io.load_inference_model(tmp_path / "saved", exe)
    np.testing.assert_array_equal(exe.run(program, feed, targets)[0], expected)
    fluid.onnx.export(tmp_path / "onnx", list(feed), [states])
    [theirs] = run_onnx(tmp_path / "onnx", {k: Dense(v) for k, v in feed.items()}, [states.name])
    np.testing.assert_allclose(theirs.values, expected, 1e-12)


def mapped(steps, function):
    rnn = layers.StaticRNN()
    with rnn.step():
        rnn.step_output(function(rnn.step_input(fluid.data("x", [steps, -1, 64]))))
    return rnn()


def test_each_step_has_its_own_dropout():
    dropped = mapped(2, lambda x: layers.dropout(x, 0.5))
    exe = fluid.Executor(fluid.CPUPlace())
    exe.run(fluid.default_startup_program())
    feed = {"x": np.ones((2, 1, 64), np.float32)}
    first, second = (exe.run(feed=feed, fetch_list=[dropped])[0] for _ in range(2))
    assert len({mask.tobytes() for mask in (*first, *second)}) == 4
    test = fluid.default_main_program().clone(for_test=True)
    assert (exe.run(test, feed, [dropped])[0] == 0.5).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: layers.dropout(x, 0.5),
        layers.batch_norm,
        lambda x: layers.sparse_embedding(layers.cast(x, "int64"), 2),
    ],
)
def test_a_loop_of_unknown_length_refuses_state(function):
    with pytest.raises(ValueError, match="declare the number of steps"):
        mapped(-1, function)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda rnn, row: rnn.memory(shape=[-1, 2], batch_ref=row), "an update for each memory"),
        (lambda rnn, row: rnn.memory(shape=[-1, 2]), "both shape and batch_ref"),
        (lambda rnn, row: rnn.update_memory(rnn.memory(row), row), "differs between steps"),
        (lambda rnn, row: rnn.update_memory(row, row), "is not a memory"),
        (lambda rnn, row: rnn.update_memory(rnn.memory(row), layers.fc(row, 3)), "must be alike"),
        (lambda rnn, row: rnn.step_input(fluid.data("y", [4, 1])), "numbers of steps"),
        (lambda rnn, row: rnn(), "after the block"),
    ],
)
def test_a_mistake_raises_and_leaves_the_program_as_it_was(mistake, message):
    x, rnn = fluid.data("x", [3, -1, 2]), layers.StaticRNN()
    before = str(fluid.default_main_program())
    with pytest.raises(ValueError, match=message), rnn.step():  # noqa: PT012
        row = rnn.step_input(x)
        rnn.step_output(layers.fc(row, 2))
        mistake(rnn, row)
    assert str(fluid.default_main_program()) == before
