"""Indexing a variable, sizes that only a run knows, assignment, and random tensors."""

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import _native, layers
from values import Dense

CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def run(place, fetches, **feed):
    executor = fluid.Executor(place)
    return executor.run(feed=feed, fetch_list=fetches)


def test_a_variable_is_indexed_as_an_array_is(place):
    s = np.s_
    keys = [
        *(s[0], s[-1], s[:], s[...], s[1, 2, -1], s[:, 1], s[..., -2], s[1:, ..., :-1], s[:, 9:]),
        *(s[::-1], s[:, ::2, 3:0:-2], s[0, ::-1], s[:, 2:-1:-1], s[..., -2::-1], s[np.int64(1)]),
        *(s[None], s[:, None, 0], s[..., None], s[0, 0, 0, None], s[None, 1, 1, 1, None]),
        *(s[[1, 1, 0]], s[:, [-1, 0]], s[..., [[0], [3]], None], s[:, [True, False, True]], s[[]]),
    ]
    x = fluid.data("x", [-1, 3, 4])
    for key, got in zip(keys, run(place, [x[key] for key in keys], x=CUBE), strict=True):
        np.testing.assert_array_equal(got, np.atleast_1d(CUBE[key]), str(key), strict=True)


@pytest.mark.parametrize("at", [0, 1, -1, -2])
def test_an_index_or_a_bound_may_be_a_variable(place, at):
    x, i = fluid.data("x", [-1, 3, 4]), fluid.data("i", [1], "int64")
    rows, mask = fluid.data("rows", [-1, 2], "int32"), fluid.data("mask", [-1], "bool")
    arrays = {"rows": np.int32([[2, 0], [2, 1]]), "mask": np.array([False, True])}
    results = x[i], x[:, i:], x[..., :i:2], x[:, rows], x[mask]
    expected = CUBE[at], CUBE[:, at:], CUBE[..., :at:2], CUBE[:, arrays["rows"]], CUBE[1:]
    got = run(place, results, x=CUBE, i=np.array([at]), **arrays)
    for ours, theirs in zip(got, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x[:, 3], IndexError, "has size 3, so no index 3"),
        (lambda x: x[0, 0, 0, 0], IndexError, "got 4 indices"),
        (lambda x: x[..., 0, ...], IndexError, "only one"),
        (lambda x: x[[0], [0]], IndexError, "gather_nd"),
        (lambda x: x[0, [True]], IndexError, "mask has 1 entries"),
        (lambda x: x[:, [3]], IndexError, "has size 3, so no index 3"),
        (lambda x: x[0.5], TypeError, "cannot be indexed by 0.5"),
        (lambda x: x[:, ::0], fluid.Error, "cannot be 0"),
        (list, TypeError, "cannot iterate"),
        (lambda x: layers.zeros([x, 2], "int64"), fluid.Error, "must be int64"),
        (lambda x: layers.one_hot(x, 2), fluid.Error, "must be int64"),
        (lambda x: layers.unstack(x), ValueError, "positive num"),
        (lambda x: layers.slice(x, 1, 0, 2), TypeError, r"axes must be a list, such as \[1\]"),
        (lambda x: layers.assign([1.0]), TypeError, "not list"),
        (lambda x: layers.range(0, 1, 0, "int64"), ValueError, "cannot be 0"),
        (lambda x: layers.crop_tensor(x, [1, 3, 1], [0, 1, 0]), ValueError, "does not lie in"),
    ],
)
def test_a_bad_call_raises_at_once_and_adds_nothing(call, error, message):
    x = fluid.data("x", [-1, 3, 4])
    with pytest.raises(error, match=message):
        call(x)
    assert not fluid.default_main_program().global_block().ops


def sized_by_a_feed():
    """Returns results whose shapes depend on the values of `n`, and their reference."""
    x, n = fluid.data("x", [-1, 6]), fluid.data("n", [1], "int32")
    rows, width = layers.shape(x)
    cut = layers.tanh(x[:, :n])
    results = [
        layers.reduce_sum(cut, 1),
        layers.tanh(layers.reshape(x, [rows, n, 6 // n])),
        layers.expand(cut, [1, n]) + layers.fill_constant([rows, n * n], "float32", width),
        layers.topk(x, n)[0],
        layers.split(x, [-1, n], 1)[0],
        layers.sequence_mask(layers.range(0, rows, 1, "int64"), n),
    ]

    def reference(x, n):
        cut = np.tanh(x[:, :n])
        return [
            cut.sum(1),
            np.tanh(x.reshape(len(x), n, 6 // n)),
            np.tile(cut, [1, n]) + 6,
            -np.sort(-x)[:, :n],
            x[:, : 6 - n],
            np.arange(n) < np.arange(len(x))[:, None],
        ]

    return [result.name for result in results], reference


def check_each_size(score, reference, batches=(2, 2, 2, 1, 2, 0)):
    for rows, n in zip(batches, (2, 2, 3, 3, 1, 2), strict=False):
        x = np.random.default_rng(n).normal(size=(rows, 6)).astype(np.float32)
        for ours, expected in zip(score(x, np.int32([n])), reference(x, n), strict=True):
            assert ours.shape == expected.shape
            np.testing.assert_allclose(ours, expected, atol=1e-6)


def test_sizes_are_read_in_each_run_of_a_saved_model(place, tmp_path):
    names, reference = sized_by_a_feed()
    executor, block = fluid.Executor(place), fluid.default_main_program().global_block()
    fluid.io.save_inference_model(tmp_path, ["x", "n"], list(map(block.var, names)), executor)
    program, _, targets = fluid.io.load_inference_model(tmp_path, executor)
    check_each_size(lambda x, n: executor.run(program, {"x": x, "n": n}, targets), reference)


def test_a_tape_never_replays_an_old_size():
    names, reference = sized_by_a_feed()
    program, scope = fluid.default_main_program(), fluid.Scope()
    served = _native.ServedProgram(program._native, ["x", "n"], names, scope._scope)
    check_each_size(lambda x, n: served.run([x, n]), reference)


def test_onnx_reads_sizes_in_each_run(tmp_path):
    pytest.importorskip("onnxruntime")
    from onnx_models import run_onnx

    names, reference = sized_by_a_feed()
    fluid.onnx.export(tmp_path / "m", ["x", "n"], names)

    def score(x, n):
        return [it.values for it in run_onnx(tmp_path / "m", {"x": Dense(x), "n": Dense(n)}, names)]

    check_each_size(score, reference, batches=(2, 2, 2, 1, 2))


def test_an_array_is_assigned_exactly(place):
    arrays = [
        np.array([[np.pi, -0.0]]),
        np.float32([1e-40, np.inf, 0.1]),
        np.uint64([2**64 - 1]),
        np.int32([[1, 2], [3, 4]]).T,
        np.array([True, False]),
    ]
    names = [layers.assign(array).name for array in arrays]
    program = fluid.Program.parse_from_string(fluid.default_main_program().serialize_to_string())
    for got, array in zip(fluid.Executor(place).run(program, {}, names), arrays, strict=True):
        assert (got.dtype, got.shape, got.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_a_step_that_fails_takes_back_what_it_assigned(place):
    total = layers.create_global_var([1], 0.0, "float32", persistable=True)
    layers.assign(total + 1, total)
    picked = layers.gather(total * 1, fluid.data("row", [1], "int64"))
    fluid.Executor(place).run(fluid.default_startup_program())
    assert run(place, [picked], row=np.array([0])) == [1]
    with pytest.raises(fluid.Error, match="has 1 rows"):
        run(place, [picked], row=np.array([5]))
    assert run(place, [picked], row=np.array([0])) == [2]


def test_a_gradient_uses_the_state_that_the_step_read(place):
    state = layers.create_global_var([1], 2.0, "float32", persistable=True)
    weight = layers.create_parameter(
        [1], "float32", default_initializer=fluid.initializer.Constant(3)
    )
    product = weight * state
    layers.assign(product, state)
    [(_, gradient)] = fluid.append_backward(product)
    fluid.Executor(place).run(fluid.default_startup_program())
    assert [run(place, [gradient])[0].item() for _ in range(3)] == [2, 6, 18]


def test_random_layers_draw_anew_on_each_step_and_alike_in_each_rerun(place):
    x = fluid.data("x", [-1, 3, 4])
    draws = [
        layers.uniform_random([2000], min=2, max=4),
        layers.uniform_random([2000], min=2, max=4),
        layers.gaussian_random_batch_size_like(x, [1000, -1], 0, 1, mean=3, std=0.5),
    ]

    def two_steps():
        fluid.Executor(place).run(fluid.default_startup_program())
        return np.array([[it.ravel() for it in run(place, draws, x=CUBE)] for _ in range(2)])

    first = two_steps()
    np.testing.assert_array_equal(first, two_steps())
    np.testing.assert_allclose(first.mean(-1), 3, atol=0.05)
    np.testing.assert_allclose(first.std(-1), [[3**-0.5, 3**-0.5, 0.5]] * 2, atol=0.03)
    np.testing.assert_allclose(np.corrcoef(first.reshape(6, -1)), np.eye(6), atol=0.1)
