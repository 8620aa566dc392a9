"""What `batch_norm` keeps between steps, and convolutions of more than one part of a batch."""

import numpy as np
import pytest

import sparsefluid as fluid
from sparsefluid import layers
from values import Dense

ROWS = np.array([[1, 10], [3, 30]], np.float32)


def statistics():
    return [np.array(fluid.global_scope().var(it).get_tensor()).tolist() for it in ("mean", "var")]


def normalized(x):
    names = {"moving_mean_name": "mean", "moving_variance_name": "var"}
    return layers.batch_norm(x, momentum=0.5, epsilon=0, **names)


def started(place):
    exe = fluid.Executor(place)
    exe.run(fluid.default_startup_program())
    return exe


def test_only_a_step_that_succeeds_on_some_rows_moves_the_statistics(place):
    x, ids = fluid.data("x", [-1, 2]), fluid.data("ids", [-1, 1], "int64")
    both = normalized(x) + normalized(x)  # The first update must wait though the second follows.
    fluid.optimizer.SGD(0.1).minimize(layers.mean(both * layers.embedding(ids, [3, 2])))
    exe = started(place)
    with pytest.raises(fluid.Error, match="lookup_table"):
        exe.run(feed={"x": ROWS, "ids": [[0], [3]]})
    with pytest.raises(fluid.Error, match='would put nan in "mean"'):
        exe.run(feed={"x": ROWS * np.nan, "ids": [[0], [1]]})
    exe.run(fluid.default_main_program().clone(for_test=True), {"x": ROWS}, [both])
    assert statistics() == [[0, 0], [1, 1]]
    exe.run(feed={"x": ROWS, "ids": [[0], [1]]})
    assert statistics() == [[1.5, 15], [1, 75.25]]


def test_an_empty_batch_leaves_the_statistics(place):
    fluid.optimizer.SGD(0.1).minimize(layers.mean(layers.batch_norm(fluid.data("x", [-1, 2]))))
    variance = fluid.default_main_program().global_block().var("batch_norm_0.w_2")
    assert started(place).run(feed={"x": ROWS[:0]}, fetch_list=[variance])[0].tolist() == [1, 1]


def test_every_copy_of_a_model_uses_the_running_statistics(tmp_path):
    run_onnx = pytest.importorskip("onnx_models").run_onnx
    y, exe = normalized(fluid.data("x", [-1, 2])), started(fluid.CPUPlace())
    np.testing.assert_array_equal(exe.run(feed={"x": ROWS}, fetch_list=[y])[0], [[-1, -1], [1, 1]])
    feed, test = {"x": ROWS[1:]}, fluid.default_main_program().clone(for_test=True)
    fluid.io.save_checkpoint(exe, tmp_path / "run")
    fluid.io.save_inference_model(tmp_path / "saved", ["x"], [y], exe)
    fluid.io.Publisher(tmp_path / "live", ["x"], [y]).publish()
    fluid.onnx.export(tmp_path / "onnx", ["x"], [y])

    results = [
        *exe.run(test, feed, [y]),
        *fluid.io.load_compact_model(tmp_path / "live").run(feed),
        run_onnx(tmp_path / "onnx", {"x": Dense(feed["x"])}, [y.name])[0].values,
    ]
    with fluid.scope_guard(fluid.Scope()):
        fluid.io.load_checkpoint(exe, tmp_path / "run")
        results += exe.run(test, feed, [y])
    with fluid.scope_guard(fluid.Scope()):
        program, _, targets = fluid.io.load_inference_model(tmp_path / "saved", exe)
        results += exe.run(program, feed, targets)
    for result in results:
        np.testing.assert_allclose(result, [[2, 20 / 50.5**0.5]], 1e-6)


def test_a_large_batch_is_convolved_as_its_samples_are():
    """The windows of two of these images fill a part."""
    x = fluid.data("x", [-1, 2, 72, 72], "float64")
    x.stop_gradient = False
    y = layers.conv2d(x, 2, 9, groups=2, param_attr="w")
    fluid.append_backward(layers.reduce_sum(layers.square(y)))
    exe, images = started(fluid.CPUPlace()), np.random.default_rng(0).normal(size=(3, 2, 72, 72))
    whole, *samples = (
        exe.run(feed={"x": part}, fetch_list=[y, "x@GRAD", "w@GRAD"])
        for part in (images, *images[:, None])
    )
    ys, x_grads, w_grads = zip(*samples, strict=True)
    expected = [np.concatenate(ys), np.concatenate(x_grads), sum(w_grads)]
    for ours, theirs in zip(whole, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-9, 1e-9)


def test_more_windows_than_can_be_counted_are_refused_even_in_an_empty_batch(place):
    out = layers.conv2d(fluid.data("x", [None, 1, 2, 2]), 1, 1, padding=2**31 - 1)
    with pytest.raises(fluid.Error, match="too many elements"):
        started(place).run(feed={"x": np.ones((0, 1, 2, 2), np.float32)}, fetch_list=[out])
